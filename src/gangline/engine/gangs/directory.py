"""The objects that pods link to, found by whatever names them."""

from collections.abc import Iterable
from typing import TypeVar

from gangline.model.owners import Job, PodGroup, PriorityClass, Workload
from gangline.model.topologies import Levels

Listed = Job | Workload | PodGroup | PriorityClass | Levels
Name = tuple[type, str]
Item = TypeVar("Item", bound=Listed)

DEFAULT_CLASS = "the default class"


class Directory:
    def __init__(self) -> None:
        self._by_name: dict[Name, dict[str, Listed]] = {}

    def count(self, item: Listed, sign: int) -> list[Name]:
        """Adds an object or, with a negative sign, takes it away. Returns the names that it goes by."""
        names: list[Name] = [(type(item), name) for name in {*_names(item)}]
        for name in names:
            if sign > 0:
                self._by_name.setdefault(name, {})[item.key] = item
            elif len(self._by_name[name]) > 1:
                del self._by_name[name][item.key]
            else:
                del self._by_name[name]
        return names

    def find(self, kind: type[Item], name: str) -> Item | None:
        found = self._by_name.get((kind, name))
        item = found[min(found)] if found else None
        return item if isinstance(item, kind) else None


class Lookups:
    """Notes what it is asked for, found or not: a change to any of that outdates the answer."""

    def __init__(self, directory: Directory) -> None:
        self.asked: set[Name] = set()
        self._directory = directory

    def find(self, kind: type[Item], name: str) -> Item | None:
        if not name:
            return None
        self.asked.add((kind, name))
        return self._directory.find(kind, name)


def _names(item: Listed) -> Iterable[str]:
    match item:
        case Job():
            return item.uid, item.key
        case Workload():
            return item.uid, item.alias
        case PriorityClass(is_default=True):
            return item.key, DEFAULT_CLASS
    return [item.key]
