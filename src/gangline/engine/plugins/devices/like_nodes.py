"""Nodes whose devices a claim cannot tell apart, so that it is matched with one of them for all."""

from collections.abc import Hashable, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from gangline.engine.plugins.devices.pools import Group
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.nodes import NodeTable
from gangline.model.devices import Attribute

NO_DEVICES = 0  # the number of the nodes that have none


class NodeDevices(NamedTuple):
    """The devices that reach one node."""

    groups: tuple[Group, ...]
    broken_pool: str = ""  # what is wrong with one, if anything


class AttributesRead(NamedTuple):
    """The attributes that can matter to a claim."""

    by_selectors: tuple[str, ...]
    by_constraints: tuple[str, ...]  # of these it matters only which devices have the same value


class LikeNodes:
    """A number for each node that has devices, equal where they are alike. `update` must be told of each change."""

    def __init__(self, read: AttributesRead, devices: Mapping[str, NodeDevices], batching: bool) -> None:
        self.number_of: dict[str, int] = {}
        self.members: dict[int, dict[str, NodeDevices]] = {}
        self._read, self._batching, self._serials = read, batching, count(NO_DEVICES + 1)
        self._numbers: dict[Hashable, int] = {}
        self._keys: dict[int, Hashable] = {}
        for name, theirs in devices.items():
            self.update(name, theirs)

    def update(self, node: str, devices: NodeDevices | None) -> list[int]:
        """Returns the numbers that have gained their first node or lost their last. None is used twice."""
        changed = []
        if old := self.number_of.pop(node, None):
            del self.members[old][node]
            if not self.members[old]:
                del self.members[old], self._numbers[self._keys.pop(old)]
                changed.append(old)
        if devices:
            key = self._key_of(devices) if self._batching else node
            if (new := self._numbers.get(key)) is None:
                new = self._numbers[key] = next(self._serials)
                self._keys[new], self.members[new] = key, {}
                changed.append(new)
            self.number_of[node], self.members[new][node] = new, devices
        return changed

    def example(self, number: int) -> NodeDevices | None:
        return next(iter(self.members.get(number, {}).values()), None)

    def by_row(self, nodes: NodeTable) -> tuple[list[int], Ints]:
        """The numbers in use, and the position among them of each row's."""

        def compute() -> tuple[list[int], Ints]:
            each = [self.number_of.get(name, NO_DEVICES) for name in nodes.names]
            numbers, positions = np.unique(each, return_inverse=True)
            return numbers.tolist(), positions

        return nodes.remember(self, compute)

    def _key_of(self, devices: NodeDevices) -> Hashable:
        attributes = [each.attributes for group in devices.groups for each in group.devices]
        numbers: dict[Attribute | None, int] = {None: 0}
        compared = [each.get(name) for name in self._read.by_constraints for each in attributes]
        return (
            devices.broken_pool,
            tuple([group.layout for group in devices.groups]),
            tuple([each.get(name) for name in self._read.by_selectors for each in attributes]),
            tuple([numbers.setdefault(each, len(numbers)) for each in compared]),
        )
