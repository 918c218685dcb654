"""A bounded store for work that is done once per signature."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

# Entries hold an array or a few, so fewer are kept the more nodes there are.
_MAX_CELLS = 2_000_000
_MIN_ENTRIES, _MAX_ENTRIES = 32, 1024


class Memo:
    """A cache that forgets what was used longest ago. Switched off it keeps nothing, as `--no-batching` asks."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable) -> Any:
        self._entries.move_to_end(key)
        return self._entries[key]

    def put(self, key: Hashable, value: Any, rows: int) -> None:
        if not self._enabled:
            return
        self._entries[key] = value
        if len(self._entries) > _MIN_ENTRIES and len(self._entries) > min(_MAX_ENTRIES, _MAX_CELLS // max(rows, 1)):
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()
