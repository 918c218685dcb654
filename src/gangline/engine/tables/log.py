"""An append-only list of changes that several readers follow, each at its own pace."""

from collections.abc import Sequence
from typing import Generic, TypeVar

Change = TypeVar("Change")


class ChangeLog(list[Change]):
    """The changes so far. Its length serves as a version number."""

    def reader(self, from_the_start: bool = False) -> "LogReader[Change]":
        return LogReader(self, 0 if from_the_start else len(self))


class LogReader(Generic[Change]):
    """One reader's position in a log."""

    def __init__(self, log: ChangeLog[Change], position: int) -> None:
        self._log, self._position = log, position

    def take(self) -> Sequence[Change]:
        """The changes since the last call."""
        start, self._position = self._position, len(self._log)
        return self._log[start:]
