"""Proofs that no allowed eviction would make room, so that a hopeless gang is refused with no search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.policy import VictimPolicy
from gangline.engine.placement.bounds import Unplaced, most_that_fit, targets_for, viable_nodes
from gangline.engine.placement.domains import domains_of, required_of_all
from gangline.engine.placement.fit import allowed_room, big_enough, filter_results, room_under
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.preemption.possible import PossibleVictims, Span, possible_victims
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import Entries, VictimTable
from gangline.engine.tables.arrays import PLENTY, Floats, Ints, Mask, room_where
from gangline.engine.tables.capacity import free_after
from gangline.engine.tables.nodes import NodeTable
from gangline.model.gpus import without_model
from gangline.model.reasons import CapKind, CauseKind
from gangline.model.resources import is_device

_MAX_DOMAINS = 32  # that are judged one by one

Rooms = dict[PodSet, Ints]  # the most members of each set that each node could be made to take


class Shortfall(NamedTuple):
    """A refusal in which only a node's own pods, or a reservation, could keep a member from that node."""

    policy: VictimPolicy
    pod_sets: Sequence[PodSet]
    lacking: tuple[PodSet, ...]  # these have too little room, wherever the others go
    deepest: int  # as in `VictimSet`


class Precheck:
    """The bounds for one search, from the cheapest. They leave the victims and the nodes that are worth pricing."""

    possible: PossibleVictims

    def __init__(self, victims: VictimSet, table: VictimTable, pod_sets: Sequence[PodSet]) -> None:
        self._victims, self._table, self._pod_sets = victims, table, pod_sets
        self._context, self._later = victims.context, victims.context.cluster.later
        self._excesses = list(victims.request.limits_exceeded())
        self._for_reserves = {x.resource: x.excess for x in self._excesses if x.kind is CapKind.RESERVE}
        # Victims are in the way only on members' nodes, or of a reserve.
        self._is_local = len(self._for_reserves) == len(self._excesses)
        self._is_blockable = dict.fromkeys(pod_sets, False)  # a pod can be in its way, whatever the resources
        self._is_by_node = not self._excesses and not any(each.shape.depends_on_pods for each in pod_sets)
        key = required_of_all(pod_sets)
        # What goes for a reserve may be anywhere.
        domains = domains_of(self._context.nodes, (key,)).of if key and not self._for_reserves else None
        self._span = Span(count_of(pod_sets), domains)
        self._lacking: set[PodSet] = set()
        self._unresolvable = {each: list(self._lasting_results(each)) for each in pod_sets}

    def rooms(self) -> Rooms | None:
        """Where each set could go, by sums over the possible victims. None if the gang cannot."""
        nodes = self._context.nodes
        rooms = {
            each: room_under(results, room_where(big_enough(nodes, each.shape), each.count))
            for each, results in self._unresolvable.items()
        }
        return self._within(rooms)

    def shortfall(self) -> Shortfall | None:
        """What its refusal rests on, if that is of a kind that `refusals` can follow."""
        lacking = tuple(each for each in self._pod_sets if each in self._lacking)
        is_by_node = self._is_local and self._is_by_node
        return (
            Shortfall(self._victims.policy, self._pod_sets, lacking, self._victims.deepest)
            if is_by_node and lacking
            else None
        )

    def narrow(self, rooms: Rooms) -> Rooms | None:
        """The rooms, judged again with just the victims that are left, and each topology domain on its own."""
        main, nodes = self._pod_sets[0], self._context.nodes
        key = next((each.required for each in main.shape.topology_constraints if each.required), "")
        if key and self._is_local:
            domains = domains_of(nodes, (key,)).of
            numbers = np.unique(domains[rooms[main] > 0]).tolist()
            if 1 < len(numbers) <= _MAX_DOMAINS:
                left = [n for n in numbers if self._within(rooms | {main: rooms[main] * (domains == n)})]
                rooms = rooms | {main: rooms[main] * np.isin(domains, left)}
        while (fewer := self._within(rooms)) and any((fewer[each] < rooms[each]).any() for each in rooms):
            rooms = fewer
        return fewer

    def viable_without_victims(self, rooms: Rooms) -> Rooms | None:
        """Where each set could go by every filter, if all the possible victims were gone. None if the gang cannot."""
        victims, context, transaction = self._victims, self._context, self._context.transaction
        evictable = [victim for victim in set(self.possible.entries.victims()) if not victims.denial_of(victim)]
        # Taking everyone away could also close nodes, by removing pods that members have affinity for, and we need not.
        affinity = {each: [x for x in _results(transaction, each) if x.joins is not None] for each in rooms}
        with transaction.savepoint():
            context.remove_from_views({each.pod.key: each for v in evictable for each in v.assignments}.values())
            unplaced = {}
            for each, room in rooms.items():
                results = [result for result in _results(transaction, each) if not result.can_be_eased] + affinity[each]
                unplaced[each] = Unplaced(
                    each.shape, each.count, np.minimum(allowed_room(context.nodes, each.shape), room), results
                )
            viable = viable_nodes(self._later, list(unplaced.values()), targets_for(unplaced, count_of(rooms)))
        if viable is None:
            # Devices can come free on a node whose pods stay as they are, which `refusals` would not see.
            self._is_by_node &= not any(x.blocking and x.blocking.opens for u in unplaced.values() for x in u.results)
            self._lacking.update(rooms)
            return None
        return {pod_set: rooms[pod_set] * viable[each] for pod_set, each in unplaced.items()}

    def _within(self, rooms: Rooms) -> Rooms | None:
        rooms, span = dict(rooms), self._span if self._is_local else None
        contested = self._contested(rooms) if self._is_local else np.ones(self._context.nodes.size, bool)
        self.possible = possible_victims(self._victims, self._table, contested, span, self._for_reserves)
        if not self.possible.entries and not self._excesses:
            lacking = (each for each, room in rooms.items() if not self._fits_free_room(each, room))
            self._is_by_node &= (first := next(lacking, None)) is not None
            self._lacking.update([first] if first else ())
            return None
        freeable = cache(self._freeable)
        for pod_set, room in rooms.items():
            # Devices are the likeliest to be lacking, and then the sums for the other resources are not needed.
            for resource, amount in sorted(pod_set.shape.requests, key=lambda request: not is_device(request[0])):
                if (self._later.free(resource) // amount < room).any():
                    room = np.minimum(room, freeable(resource) // amount)
                    if room.sum() < pod_set.count:
                        self._lacking.add(pod_set)
                        return None
            room = rooms[pod_set] = self._in_one_domain(pod_set, self._within_the_loss_budget(pod_set, room))
            if most_that_fit(room, self._unresolvable[pod_set]) < pod_set.count:
                self._lacking.add(pod_set)
                return None
        if self._excesses and not self._caps_could_be_kept:
            return None
        on_usable = self.possible.where(self._contested(rooms)[self.possible.entries.row])
        if self._is_local:
            self.possible = on_usable
        return rooms if self._enough_may_go(on_usable, rooms) else None

    def _fits_free_room(self, pod_set: PodSet, room: Ints) -> bool:
        free_room = np.minimum(room, pod_set.shape.resources.room(self._later))
        return could_take(self._context.nodes, pod_set, pod_set.count, free_room)

    @cached_property
    def anywhere(self) -> PossibleVictims:
        """Those on all nodes, which could bring the gang under a cap."""
        if not self._is_local:
            return self.possible
        return possible_victims(self._victims, self._table, np.ones(self._context.nodes.size, bool), None, {})

    def _lasting_results(self, pod_set: PodSet) -> Iterator[FilterResult]:
        """What limits a set whoever is evicted, and wherever its fellow members go."""
        for result in _results(self._context.transaction, pod_set):
            others = (other for other in self._pod_sets if other is not pod_set)
            is_eased = result.eased_by and any(result.is_eased_by(other.shape.footprint.tags) for other in others)
            self._is_blockable[pod_set] |= result.blocking is not None and bool(
                result.blocking.tags or result.blocking.pool
            )
            self._is_by_node &= result.blocking is not None or _is_fixed_or_reserved(result)
            if result.blocking is None and not is_eased and result.holds_for_every_pod:
                yield replace(result, room=room_where(result.room > 0))
            elif result.blocking and result.blocking.domains is not None:
                self._is_local = False
            elif result.exclusive and pod_set.count > 1:
                yield replace(result, room=np.where(result.room < PLENTY, 1, PLENTY))

    def _contested(self, rooms: Rooms) -> Mask:
        """The nodes where a victim could be in the way. A launcher that fits almost anywhere adds few."""
        contested = _any_room(rooms)
        if len(rooms) == 1:
            return contested
        is_short = np.zeros(len(contested), bool)
        asked: dict[str, Floats] = {}
        for each, room in rooms.items():
            for resource, amount in each.shape.requests:
                asked[resource] = asked.get(resource, 0) + room * float(amount)
        for resource, amounts in asked.items():
            is_short |= self._later.free(resource) < amounts
        for each, blockable in self._is_blockable.items():
            is_short |= (rooms[each] > 0) & blockable
        return contested & is_short

    @cached_property
    def _caps_could_be_kept(self) -> bool:
        """Whether the victims below each cap that the gang exceeds add up to the excess."""
        possible, entries = self.anywhere, self.anywhere.entries
        for excess in self._excesses:
            amounts = entries.charged(excess.resource) * possible.counts_toward(excess)
            amounts = amounts * entries.is_outermost / entries.columns.spread_over
            for queues in (entries.leaf, possible.branch):
                most = _capped_sums(queues, amounts, possible.most_lost_with(excess.resource, queues))
                if round(most.sum()) < excess.excess:
                    return False
        return True

    def _freeable(self, resource: str) -> Ints:
        """How much of a resource each node could have free."""
        possible, entries = self.possible, self.possible.entries
        amounts = entries.requested(resource) * entries.is_outermost
        freed = entries.by_node(amounts)
        on_model = self._victims.request.on_one_model(resource)
        for queues in (entries.leaf, possible.branch) if possible.decides_alone(resource, on_model) else ():
            most = possible.most_lost_with(resource, queues, on_model)
            if (most < freed[entries.row]).any():
                pairs, pair_of = np.unique(entries.row * self._table.queues.size + queues, return_inverse=True)
                capped = _capped_sums(pair_of, amounts, most)
                freed = np.minimum(freed, np.bincount(pairs // self._table.queues.size, capped, len(freed)))
        return free_after(self._later, resource, freed)

    def _in_one_domain(self, pod_set: PodSet, room: Ints) -> Ints:
        for constraint in pod_set.shape.topology_constraints:
            if constraint.required:
                domains = domains_of(self._context.nodes, (constraint.required,))
                room = room * (domains.total(room) >= pod_set.count)[domains.of]
        return room

    def _within_the_loss_budget(self, pod_set: PodSet, room: Ints) -> Ints:
        """The room without the nodes whose victims would lose too much; or none, if those of enough nodes would."""
        possible, policy, entries = self.possible, self._victims.policy, self.possible.entries
        losses = entries.work_lost * (possible.loss_is_limited & (room[entries.row] > 0))
        device = next((request for request in pod_set.shape.requests if is_device(request[0])), None)
        if device is None or losses.sum() <= policy.loss_budget:
            return room
        lack = np.where(room > 0, device[1] - self._later.free(device[0]), 0)
        least = _least_loss(entries, losses, entries.requested(device[0]), lack)
        is_too_dear, excesses = least > policy.loss_budget, least - policy.loss_budget
        excess = float(excesses.min(where=is_too_dear, initial=math.inf))
        room = room * ~is_too_dear
        if pod_set.count > 1:
            # A victim that frees several of the members' nodes loses its work only once.
            shares = np.floor(losses / np.minimum(entries.columns.spread_over, pod_set.count))
            least = _least_loss(entries, shares, entries.requested(device[0]), lack)
            if (over := np.sort(np.repeat(least, room))[: pod_set.count].sum() - policy.loss_budget) > 0:
                room, excess = room * 0, min(excess, over)
        if excess < math.inf:
            policy.wait.note_too_much_loss(excess / policy.gpus if policy.gpus else math.inf)
        return room

    def _enough_may_go(self, possible: PossibleVictims, rooms: Rooms) -> bool:
        """Whether the most that the queues may lose makes up what the members lack on the emptiest nodes."""
        entries = possible.entries
        for resource in {without_model(compared[0]) for compared in possible.compared.values()}:
            if not possible.decides_alone(resource, on_model := self._victims.request.on_one_model(resource)):
                continue
            asking = {each: room for each, room in rooms.items() if resource in each.shape.amounts}
            if (members := count_of(asking)) <= 1:
                continue
            free = np.sort(self._later.free(resource)[_any_room(asking)])[-members:].sum(dtype=float)
            lack = sum(each.shape.amounts[resource] * each.count for each in asking) - free
            amounts = entries.requested(resource) * entries.is_outermost
            for queues in (entries.leaf, possible.branch):
                if _capped_sums(queues, amounts, possible.most_lost_with(resource, queues, on_model)).sum() < lack:
                    self._lacking.update(asking)
                    return False
        return True


def could_take(nodes: NodeTable, pod_set: PodSet, count: int, room: Ints) -> bool:
    """Whether this room holds so many of a set's members, in one domain of each key that they require."""
    keys = (constraint.required for constraint in pod_set.shape.topology_constraints if constraint.required)
    return bool(room.sum() >= count) and all(domains_of(nodes, (key,)).total(room).max() >= count for key in keys)


def _results(transaction: Transaction, pod_set: PodSet) -> list[FilterResult]:
    return filter_results(transaction, pod_set.shape, AssignmentKind.NOMINATE)


def _is_fixed_or_reserved(result: FilterResult) -> bool:
    kind = result.cause.kind
    return kind in (CauseKind.MISSING_LABEL, CauseKind.RESERVED) or (
        kind is CauseKind.TOPOLOGY and result.first_pod_only
    )


def _any_room(rooms: Rooms) -> Mask:
    return reduce(np.maximum, rooms.values()) > 0


def _capped_sums(groups: Ints, amounts: Floats, caps: Floats) -> Floats:
    """The sum of each group's amounts, up to the highest of its caps."""
    sums = np.bincount(groups, amounts).astype(float)
    highest = np.zeros(len(sums))
    np.maximum.at(highest, groups, caps)
    capped: Floats = np.minimum(sums, highest)
    return capped


def _least_loss(entries: Entries, losses: Floats, amounts: Floats, lack: Ints) -> Floats:
    """For each node, what making up its lack would lose if victims could go in part, the cheapest first."""
    useful = np.flatnonzero((amounts > 0) & (lack[entries.row] > 0))
    rows, losses, amounts = entries.row[useful], losses[useful], amounts[useful]
    order = np.lexsort((amounts, losses / amounts, rows))
    rows, losses, amounts = rows[order], losses[order], amounts[order]
    totals = np.bincount(rows, amounts, len(lack))
    before = amounts.cumsum() - amounts - (totals.cumsum() - totals)[rows]
    parts = np.clip((lack[rows] - before) / amounts, 0, 1)
    return np.bincount(rows, np.floor(losses * parts), len(lack)).astype(float)
