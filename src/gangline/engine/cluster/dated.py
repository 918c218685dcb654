"""The dated reservations that have not ended: their nodes, who holds them, and what they mean for each pod.

A waiting pod is signed with what the time and its runtime leave open to it, and a running one with whether it is
charged. When either changes the pod is signed again, so no cache above the shapes needs to know of dates.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from gangline.engine.cluster.dated_nodes import NodeChoice, Residents
from gangline.engine.plugins.dated import Dated, LastChoice, ReservedNodes, reserved_nodes
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.dated import Bearing, DatedReservation
from gangline.model.queues import Queue, at_or_below

_MAX_KNOWN_TERMS = 10_000

Terms = tuple[Hashable, ...]  # facts for a pod's `Subject`


class SetAside(NamedTuple):
    """One reservation at one time."""

    reservation: DatedReservation
    nodes: frozenset[str]
    holders: frozenset[str]  # its queues, and all below them
    is_active: bool
    is_near: bool  # it starts within `reserveHorizon`
    has_others_on_it: bool  # it is active, and pods of ours in other queues still run there


class DatedReservations:
    """The Reservations as they were put, and as they stood at the last `advance`."""

    def __init__(self, nodes: NodeTable, horizon: float) -> None:
        self.declared: dict[str, DatedReservation] = {}
        self.current: dict[str, SetAside] = {}  # by name
        self.holders_on: dict[str, frozenset[str]] = {}  # by node, for the active ones; maintenance has none
        self._nodes, self._horizon = nodes, horizon
        self._inputs: Hashable = None  # of the choice of nodes
        self._terms: dict[tuple[str, float], Terms] = {}  # by queue and runtime
        self._now, self._terms_end = -math.inf, math.inf  # they hold from the first time to the second

    def set(self, name: str, reservation: DatedReservation | None) -> None:
        self.declared.pop(name, None)
        if reservation:
            self.declared[name] = reservation

    def advance(self, now: float, version: int, queues: Mapping[str, Queue], residents: Residents) -> bool:
        """Moves the clock. Tells whether any reservation stands otherwise. `version` is that of the objects."""
        phases = {
            name: (each.start <= now, each.start - self._horizon <= now)
            for name, each in sorted(self.declared.items())
            if now < each.end
        }
        inputs, before = (version, self._nodes.version, tuple(phases.items())), self.current
        if inputs == self._inputs:
            return False
        self.current = {}
        holders = {name: at_or_below(self.declared[name].queues, queues.values()) for name in phases}
        chosen = NodeChoice(self._nodes, residents, now, holders).for_all([self.declared[name] for name in phases])
        for name, (is_active, is_near) in phases.items():
            has_others = is_active and bool(holders[name]) and residents.any_of_others(chosen[name], holders[name])
            self.current[name] = SetAside(
                self.declared[name], chosen[name], holders[name], is_active, is_near, has_others
            )
        if is_changed := self.current != before:
            self._publish()
        self._inputs = version, self._nodes.version, inputs[-1]
        return is_changed

    def terms_have_lapsed(self, now: float) -> bool:
        """Whether some waiting pod may have other terms at this time. If so, ask `terms_for` each of them again."""
        have_lapsed, self._now = not self._now <= now <= self._terms_end, now
        if have_lapsed:
            self._terms, self._terms_end = {}, math.inf
        return have_lapsed

    def terms_for(self, queue: str, runtime: float) -> Terms:
        """What a waiting pod of this queue, with this declared runtime, is signed with."""
        if (queue, runtime) not in self._terms:
            if len(self._terms) >= _MAX_KNOWN_TERMS:
                self._terms.clear()
            self._terms[queue, runtime] = self._work_out(queue, runtime)
        return self._terms[queue, runtime]

    def next_change(self, now: float) -> float | None:
        """When the time alone next opens or closes a node to some pod."""
        reservations = (each.reservation for each in self.current.values())
        times = [time for each in reservations for time in (each.start - self._horizon, each.start, each.end)]
        return min((time for time in (*times, self._terms_end + 1) if now < time < math.inf), default=None)

    def closes_at(self, queue: str, runtime: float, nodes: Iterable[str]) -> float:
        """The last time at which such a pod may start on all these nodes, which are open to it now."""
        return min((each.closes_at for each in self.closures(queue, runtime, nodes)), default=math.inf)

    def closures(self, queue: str, runtime: float, nodes: Iterable[str]) -> Iterator[Bearing]:
        """The reservations that keep such a pod off some of these nodes, or will."""
        wanted = {node for node in nodes if runtime < math.inf or not self.is_reserved_for(queue, node)}
        lead = self._horizon if runtime == math.inf else runtime
        for each in self.current.values():
            if queue not in each.holders and (theirs := each.nodes & wanted):
                yield Bearing(each.reservation, len(theirs), each.reservation.start - lead)

    def is_reserved_for(self, queue: str, node: str) -> bool:
        return queue in self.holders_on.get(node, ())

    def active_nodes(self) -> Mask:
        """The nodes that are set aside now. They are no part of what the queues share."""
        return reserved_nodes(self._nodes, tuple(name for name, each in self.current.items() if each.is_active))

    def _publish(self) -> None:
        self._nodes.offer(ReservedNodes).of = {name: each.nodes for name, each in self.current.items()}
        self._nodes.forget()
        self.holders_on, self._terms_end = {}, -math.inf
        for each in sorted(self.current.values(), key=lambda each: bool(each.holders)):
            self.holders_on |= dict.fromkeys(each.nodes if each.is_active else (), each.holders)

    def _work_out(self, queue: str, runtime: float) -> Terms:
        own = {
            name: each.reservation for name, each in self.current.items() if each.is_active and queue in each.holders
        }
        active, soon, last = list[str](), list[tuple[str, tuple[str, ...]]](), list[str]()
        for name, each in self.current.items():
            start = each.reservation.start
            if queue in each.holders or not each.nodes:
                continue
            if each.is_active:
                active.append(name)
            elif runtime == math.inf and each.is_near:
                soon.append((name, tuple(its for its in own if own[its].end <= start)))
            elif runtime == math.inf:
                last.append(name)
            elif self._now <= start - runtime:
                self._terms_end = min(self._terms_end, start - runtime)
            else:
                soon.append((name, ()))
        closed = [Dated(tuple(active), tuple(soon), tuple(own))] if active or soon or own else []
        return (*closed, LastChoice(tuple(last))) if last else tuple(closed)
