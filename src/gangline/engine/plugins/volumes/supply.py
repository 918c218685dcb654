"""What storage offers to claims that have no volume yet, and what each node can attach."""

from collections import Counter
from typing import Any

from gangline.model.volumes import StorageCapacity, StorageClass, StorageDriver, StorageObject, Volume, VolumeLimits


class Supply:
    """The storage objects that belong to no claim. Filters find it through `NodeTable.offer`."""

    def __init__(self) -> None:
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, StorageDriver] = {}
        self.limits: dict[str, VolumeLimits] = {}  # by node
        self.limited: Counter[str] = Counter()  # on how many nodes each driver has a limit
        self.free_volumes: dict[str, dict[str, Volume]] = {}  # by class
        self.capacities: dict[str, dict[str, StorageCapacity]] = {}  # by class

    def limited_drivers(self) -> set[str]:
        return {*+self.limited}

    def set_object(self, old: StorageObject | None, new: StorageObject | None) -> bool:
        """Replaces one value of an object by another, and tells whether either is part of the supply."""
        removed = old is not None and self._remove(old)
        added = new is not None and self._add(new)
        return removed or added

    def _add(self, item: StorageObject) -> bool:
        if (table := self._table_of(item)) is None:
            return False
        table[item.key] = item
        if isinstance(item, VolumeLimits):
            self.limited.update(item.limits.keys())
        return True

    def _remove(self, item: StorageObject) -> bool:
        if (table := self._table_of(item)) is None:
            return False
        del table[item.key]
        if isinstance(item, VolumeLimits):
            self.limited.subtract(item.limits.keys())
        elif isinstance(item, Volume) and not table:
            del self.free_volumes[item.storage_class]
        elif isinstance(item, StorageCapacity) and not table:
            del self.capacities[item.storage_class]
        return True

    def _table_of(self, item: StorageObject) -> dict[str, Any] | None:
        """The table that the object belongs in, or None if it is no part of the supply."""
        match item:
            case StorageClass():
                return self.classes
            case StorageDriver():
                return self.drivers
            case VolumeLimits() if item.limits or item.drivers:
                return self.limits
            case Volume(claim="", is_available=True, is_deleted=False):
                return self.free_volumes.setdefault(item.storage_class, {})
            case StorageCapacity():
                return self.capacities.setdefault(item.storage_class, {})
        return None
