"""Which nodes each dated reservation has.

The choice depends only on the objects and on which reservations have begun. Once its status records a reservation's
nodes it keeps them, and replaces only those that fail or that come to hold work which cannot be evicted.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.running import RunningPods
from gangline.engine.plugins.packing import installed_gpus
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.capacity import schedulable
from gangline.engine.tables.nodes import NodeTable
from gangline.model.dated import DatedReservation
from gangline.model.nodes import Effect

_LOOKS_AT_BUDGETS = 4  # those are read pod by pod, and so only on the nodes that have been picked


@dataclass
class Residents:
    """What is on the nodes, as far as the choice reads it. It is good until an object changes."""

    nodes: NodeTable
    running: Callable[[], RunningPods]
    nominees: Sequence[tuple[str, str]]  # the queue and the node of each of ours
    kept_by_budgets: Callable[[int], Iterable[tuple[str, float]]] | None  # by row: each such pod's queue and end

    def in_queues(self, queues: frozenset[str]) -> Mask:
        """By slot."""
        running = self.running()
        is_theirs, columns = np.array([name in queues for name in running.queues]), running.columns
        theirs: Mask = is_theirs[columns["queue"]] & columns["used"]
        return theirs

    def any_of_others(self, nodes: frozenset[str], queues: frozenset[str]) -> bool:
        columns = self.running().columns
        is_ours = columns["used"] & (columns["queue"] > 0)
        return bool((is_ours & ~self.in_queues(queues) & self.nodes.named(nodes)[columns["row"]]).any())

    @cached_property
    def gpus(self) -> Floats:
        """By slot."""
        running = self.running()
        amounts = (running.requests[resource] for resource in self.nodes.gpu_resources if resource in running.requests)
        return sum(amounts, np.zeros(len(running.footprints)))

    def by_node(self, values: Floats | Mask) -> Floats:
        return np.bincount(self.running().columns["row"], values, self.nodes.size).astype(float, copy=False)


class _Prospect(NamedTuple):
    """What one reservation would find on each node at its start."""

    in_use: Mask  # by its own work, once it has begun
    is_blocked: Mask  # by work that cannot be evicted, or by maintenance
    staying: Floats  # others' GPUs
    starts: Floats  # of those, added up; the higher, the less is lost


class NodeChoice:
    """Chooses the nodes of all the reservations at one time. Maintenance goes first, and then the oldest."""

    def __init__(
        self, nodes: NodeTable, residents: Residents, now: float, holders: Mapping[str, frozenset[str]]
    ) -> None:
        self._nodes, self._residents, self._now, self._holders = nodes, residents, now, holders
        self._chosen: list[tuple[DatedReservation, Mask]] = []

    def for_all(self, reservations: Sequence[DatedReservation]) -> dict[str, frozenset[str]]:
        nodes, found = self._nodes, {}
        ordered = sorted(reservations, key=lambda each: (not each.is_maintenance, each.created, each.name))
        for position, reservation in enumerate(ordered):
            among = selected_by(nodes, reservation) & ~self._taken(reservation, by_maintenance=False)
            rows = among if reservation.gpus is None else self._choose(reservation, among, ordered[position + 1 :])
            self._chosen.append((reservation, rows))
            found[reservation.name] = frozenset(map(nodes.names.__getitem__, np.flatnonzero(rows).tolist()))
        return found

    def _taken(self, reservation: DatedReservation, by_maintenance: bool) -> Mask:
        taken = np.zeros(self._nodes.size, bool)
        for other, rows in self._chosen:
            if other.is_maintenance == by_maintenance and other.overlaps(reservation):
                taken |= rows
        return taken

    def _choose(self, reservation: DatedReservation, among: Mask, later: Sequence[DatedReservation]) -> Mask:
        nodes, gpus, asked = self._nodes, installed_gpus(self._nodes), reservation.gpus or 0
        recorded = nodes.named(reservation.nodes) & among
        if reservation.is_maintenance and reservation.start <= self._now and recorded.any():
            return recorded  # they are meant to be down, and may show no GPUs meanwhile
        usable = among & (gpus > 0) & (reservation.is_maintenance or schedulable(nodes))
        prospect, chosen = self._prospect(reservation), recorded & usable
        for _ in range(_LOOKS_AT_BUDGETS):
            is_sound = not (chosen & prospect.is_blocked).any() and (chosen <= recorded).all()
            total = gpus[chosen].sum()
            if not (is_sound and asked <= total < asked + gpus[chosen].min(initial=1)):
                chosen = self._pick(reservation, usable, recorded, prospect, later)
            if not self._note_budgets(reservation, chosen, prospect):
                break
        # Its work on a node that has been cordoned goes on, and must not come to be reclaimed for that.
        kept: Mask = chosen | (recorded & ~usable & prospect.in_use)
        return kept

    def _prospect(self, reservation: DatedReservation) -> _Prospect:
        residents, holders, is_active = self._residents, self._holders[reservation.name], reservation.start <= self._now
        columns, is_own = residents.running().columns, residents.in_queues(holders)
        stays = columns["used"] & ~is_own & (residents.gpus > 0)
        if not is_active:
            stays &= columns["started"] + columns["runtime"] > reservation.start
        in_use = residents.by_node(is_own & (residents.gpus > 0) & is_active) > 0
        if is_active:
            in_use |= self._nodes.named(node for queue, node in residents.nominees if queue in holders)
        is_blocked = np.zeros(self._nodes.size, bool)
        if not reservation.is_maintenance:
            is_blocked = (residents.by_node(stays & ~columns["evictable"]) > 0) & ~in_use
            is_blocked |= self._taken(reservation, by_maintenance=True)
        staying, started = residents.gpus * stays, np.clip(columns["started"], 0, reservation.end).round()
        return _Prospect(in_use, is_blocked, residents.by_node(staying), residents.by_node(staying * started))

    def _note_budgets(self, reservation: DatedReservation, chosen: Mask, prospect: _Prospect) -> bool:
        """Marks those of these nodes as blocked where a disruption budget keeps work. Tells whether there were any."""
        kept, holders = self._residents.kept_by_budgets, self._holders[reservation.name]
        if kept is None or reservation.is_maintenance:
            return False
        start = reservation.start if self._now < reservation.start else -math.inf
        doubtful = np.flatnonzero(chosen & (prospect.staying > 0) & ~prospect.is_blocked & ~prospect.in_use).tolist()
        rows = [row for row in doubtful if any(queue not in holders and end > start for queue, end in kept(row))]
        prospect.is_blocked[rows] = True
        return bool(rows)

    def _pick(
        self,
        reservation: DatedReservation,
        usable: Mask,
        recorded: Mask,
        prospect: _Prospect,
        later: Sequence[DatedReservation],
    ) -> Mask:
        """The best nodes, of one GPU model if that can be done: like members of a gang get one."""
        nodes, gpus, models = self._nodes, installed_gpus(self._nodes), self._nodes.models().codes
        is_wanted = self._taken(reservation, by_maintenance=True)
        for other in (each for each in later if each.overlaps(reservation)):
            is_wanted |= selected_by(nodes, other) if other.gpus is None else nodes.named(other.nodes)
        is_tainted = nodes.taints().where(lambda its: any(x.effect is not Effect.PREFER_NO_SCHEDULE for x in its or ()))
        is_unlike = ~np.isin(models, models[recorded])
        costs = [prospect.is_blocked, ~(prospect.in_use & (recorded | ~recorded.any())), ~recorded, is_unlike]
        costs += [is_wanted, is_tainted]
        per_gpu = np.maximum(gpus, 1)
        keys = [*costs, prospect.staying / per_gpu, -prospect.starts / np.maximum(prospect.staying, 1), self._order()]
        order = np.lexsort(keys[::-1])
        order, asked = order[usable[order]], reservation.gpus or 0
        ways = [order[models[order] == code] for code in np.unique(models[order])] if not recorded.any() else []
        picks = [_enough(way, gpus, asked) for way in ways if gpus[way].sum() >= asked] or [_enough(order, gpus, asked)]

        def price(rows: Ints) -> tuple[float, ...]:
            sums = [float((cost[rows] * gpus[rows]).sum() / max(gpus[rows].sum(), 1)) for cost in costs]
            return *sums, float(prospect.staying[rows].sum()), float(keys[-1][rows].min(initial=nodes.size))

        chosen = np.zeros(nodes.size, bool)
        chosen[min(picks, key=price)] = True
        return chosen

    def _order(self) -> Ints:
        """Each node's place by its topology domains, widest first, and by name."""
        nodes = self._nodes

        def compute() -> Ints:
            for key in nodes.topology:
                nodes.label(key)  # once it has been read, a change to this label is a change to the node
            places = [
                [node.labels.get(key, "") for key in nodes.topology[::-1]] if node else [] for node in nodes.nodes
            ]
            return np.array(sorted(range(nodes.size), key=lambda row: (places[row], nodes.names[row]))).argsort()

        return nodes.remember("order for reservations", compute)


def selected_by(nodes: NodeTable, reservation: DatedReservation) -> Mask:
    """The nodes of the pool that it selects."""
    selector = reservation.selector
    return nodes.remember_mask(("selected", selector), lambda: nodes.in_pool() & nodes.matching_any((selector,)))


def _enough(order: Ints, gpus: Ints, asked: int) -> Ints:
    """The first of these nodes that add up to so many GPUs, less those that the others make needless."""
    rows = order[: np.searchsorted(gpus[order].cumsum(), asked) + 1]
    spare, needed = int(gpus[rows].sum()) - asked, np.ones(len(rows), bool)
    for position in np.flatnonzero(gpus[rows] <= spare)[::-1].tolist():
        if (size := int(gpus[rows[position]])) <= spare:
            spare, needed[position] = spare - size, False
    return rows[needed]
