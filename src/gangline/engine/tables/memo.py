"""A bounded store for work that is done once per signature."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")

# Entries hold an array or a few, so fewer are kept the more nodes there are.
_MAX_CELLS = 2_000_000
_MIN_ENTRIES = 32


class Memo:
    """A cache that forgets what was used longest ago. Switched off it keeps nothing, as `--no-batching` asks."""

    def __init__(self, enabled: bool, max_entries: int = 1024) -> None:
        self._enabled, self._max_entries = enabled, max_entries
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> Any:
        """The value that is kept for this key, or None."""
        if (value := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return value

    def remember(self, key: Hashable, compute: Callable[[], Value], rows: int) -> Value:
        """The value that is kept for this key, which is first worked out if there is none."""
        value: Value = self._entries.get(key, self)
        if value is self:
            self.put(key, value := compute(), rows)
        else:
            self._entries.move_to_end(key)
        return value

    def put(self, key: Hashable, value: Any, rows: int) -> None:
        if not self._enabled:
            return
        self._entries[key] = value
        size = len(self._entries)
        if size > self._max_entries or (size * rows > _MAX_CELLS and size > _MIN_ENTRIES):
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()
