"""The objects that pods link to, found by whatever names them."""

from typing import TypeVar

from gangline.model.owners import Job, PodGroup, PriorityClass, Replicated, Workload
from gangline.model.topologies import Levels

Listed = Job | Replicated | Workload | PodGroup | PriorityClass | Levels
Name = tuple[type, str]
Item = TypeVar("Item", bound=Listed)

DEFAULT_CLASS = "the default class"


class Directory:
    """Owners, PodGroups, PriorityClasses and topology levels, by every name that each goes by."""

    def __init__(self) -> None:
        self._by_name: dict[Name, dict[str, Listed]] = {}

    def add(self, item: Listed) -> list[Name]:
        """Adds an object, and returns the names that it goes by."""
        names = _names_of(item)
        for name in names:
            self._by_name.setdefault(name, {})[item.key] = item
        return names

    def remove(self, item: Listed) -> list[Name]:
        """Takes an object away, and returns the names that it went by."""
        names = _names_of(item)
        for name in names:
            del self._by_name[name][item.key]
            if not self._by_name[name]:
                del self._by_name[name]
        return names

    def find(self, kind: type[Item], name: str) -> Item | None:
        """The object of this kind that goes by this name. Of several, it is the one with the first key."""
        found = self._by_name.get((kind, name))
        item = found[min(found)] if found else None
        return item if isinstance(item, kind) else None


class Lookups:
    """A reader of the directory that notes each name asked for, found or not. A change to any outdates the answer."""

    def __init__(self, directory: Directory) -> None:
        self.asked: set[Name] = set()
        self._directory = directory

    def find(self, kind: type[Item], name: str) -> Item | None:
        if not name:
            return None
        self.asked.add((kind, name))
        return self._directory.find(kind, name)


def _names_of(item: Listed) -> list[Name]:
    match item:
        case Job():
            names = {item.uid, item.key}
        case Workload():
            names = {item.uid, item.alias}
        case PriorityClass(is_default=True):
            names = {item.key, DEFAULT_CLASS}
        case _:
            names = {item.key}
    return [(type(item), name) for name in names]
