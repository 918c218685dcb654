"""What storage offers to claims that have no volume yet, and what each node can attach."""

from collections import Counter
from typing import TypeVar

from gangline.model.volumes import StorageCapacity, StorageClass, StorageDriver, StorageObject, Volume, VolumeLimits

Item = TypeVar("Item", bound=StorageObject)
Classed = TypeVar("Classed", Volume, StorageCapacity)


class Supply:
    def __init__(self) -> None:
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, StorageDriver] = {}
        self.limits: dict[str, VolumeLimits] = {}  # by node
        self.limited: Counter[str] = Counter()  # on how many nodes each driver has a limit
        self.free_volumes: dict[str, dict[str, Volume]] = {}  # by class
        self.capacities: dict[str, dict[str, StorageCapacity]] = {}  # by class

    def count(self, item: StorageObject, sign: int) -> bool:
        """Adds an object or, with a negative sign, takes it away. Tells whether it has any part in the supply."""
        match item:
            case StorageClass():
                _enter(self.classes, item, sign)
            case StorageDriver():
                _enter(self.drivers, item, sign)
            case VolumeLimits() if item.limits:
                _enter(self.limits, item, sign)
                self.limited.update(dict.fromkeys(item.limits, sign))
            case Volume(claim="", is_available=True, is_deleted=False):
                _enter_by_class(self.free_volumes, item, sign)
            case StorageCapacity():
                _enter_by_class(self.capacities, item, sign)
            case _:
                return False
        return True


def _enter(table: dict[str, Item], item: Item, sign: int) -> None:
    if sign > 0:
        table[item.key] = item
    else:
        del table[item.key]


def _enter_by_class(tables: dict[str, dict[str, Classed]], item: Classed, sign: int) -> None:
    _enter(tables.setdefault(item.storage_class, {}), item, sign)
    if not tables[item.storage_class]:
        del tables[item.storage_class]
