"""Nodes on which `Rooms` has the same answers for a pod: their devices suit it alike, and the same are taken."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import count

import numpy as np

from gangline.engine.plugins.devices.candidates import ClaimCandidates
from gangline.engine.plugins.devices.catalog import Catalog
from gangline.engine.plugins.devices.needs import DEVICES, Needs
from gangline.engine.plugins.devices.rooms import Rooms
from gangline.engine.tables.arrays import Ints, Mask
from gangline.engine.tables.memo import Memo
from gangline.engine.tables.nodes import NodeTable

_FEW_ROWS = 3


class _Serials:
    """A number for each value. One that has been forgotten gets another, and none is used twice."""

    def __init__(self) -> None:
        self._known, self._next = Memo(True, 2**14), count().__next__

    def of(self, value: Hashable) -> int:
        """None is like nothing else."""
        return self._next() if value is None else self._known.remember(value, self._next, 0)


def answers_on(rows: Ints, rooms: Rooms, needs: Needs, answer: Callable[[int], int]) -> Ints:
    """The answer for each of these rows. It is asked once for all that are alike."""
    examples, positions = _like_rows(rooms, needs, rows)
    return np.array([answer(row) for row in examples], np.int64)[positions]


def _like_rows(rooms: Rooms, needs: Needs, rows: Ints) -> tuple[list[int], Ints]:
    """One of these rows for all that are alike, and the position among those of each row's."""
    if len(rows) <= _FEW_ROWS or needs.holds or not rooms.view.batching:
        return rows.tolist(), np.arange(len(rows))
    first, positions = np.zeros(1, np.int64), np.zeros(len(rows), np.int64)
    for column in _columns(rooms, needs):
        values = column[rows].astype(np.int64)
        if (values != values[0]).any():
            _, first, positions = np.unique(values * len(first) + positions, return_index=True, return_inverse=True)
    return rows[first].tolist(), positions


def with_devices(nodes: NodeTable) -> Mask:
    return nodes.remember("with devices", lambda: nodes.named(nodes.offer(Catalog).devices))


def _columns(rooms: Rooms, needs: Needs) -> Iterator[Ints | Mask]:
    view, nodes, catalog = rooms.view, rooms.view.nodes, rooms.catalog
    yield with_devices(nodes)
    specs = [spec for each in needs.wants for spec in each.claims]
    for resource, amount in (request for each in needs.wants for request in each.extended):
        specs += filter(None, [catalog.claim_for(resource, amount)])
        yield nodes.remember(("by a device plugin", resource), partial(_by_a_device_plugin, nodes, resource))
    yield from (found.by_row(nodes) for found in map(catalog.candidates, specs) if isinstance(found, ClaimCandidates))
    if DEVICES in view.of_stores or DEVICES in view.pools:
        serials = nodes.offer(_Serials)
        yield view.derive_by_row(("taken", catalog.version), lambda row: serials.of(rooms.taken_by_pods_on(row)))


def _by_a_device_plugin(nodes: NodeTable, resource: str) -> Ints:
    """Equal numbers for the nodes whose device plugins offer as much of a resource."""
    return np.unique([nodes.offer(Catalog).own(name, resource) for name in nodes.names], return_inverse=True)[1]
