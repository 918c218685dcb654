"""The record of a gang that is evicted as out of time. It tells a later leader which new pods must not start."""

from msgspec import Struct


class EnforcedEnd(Struct, frozen=True):
    """The members, running or waiting, that one gang had when its time was up."""

    name: str
    time: float  # when the server stored it, so before any member was replaced
    scheduler: str
    owners: dict[str, str]  # by the UID of each member, that of its topmost owner, or ""

    @property
    def key(self) -> str:
        return self.name
