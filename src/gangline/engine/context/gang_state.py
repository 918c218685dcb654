"""How far one waiting gang has got in this pass."""

import math
from collections.abc import Container, Hashable
from functools import cached_property

from msgspec.structs import replace

from gangline.engine.cluster.request import (
    GangRequest,
    Members,
    PodSet,
    charge_of,
    count_of,
    group_members,
    models_in_use,
    request_of,
)
from gangline.engine.cluster.running import OverrunRight
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.policy import pause_for
from gangline.engine.placement.pod_sets import selections
from gangline.engine.placement.search import SearchResult
from gangline.engine.placement.variants import least_charge, variants_of
from gangline.model.gangs import Gang, Minimum, SubgroupChoice, order_of
from gangline.model.pods import Pod
from gangline.model.reasons import Denial, DenialKind, OverLimit, WaitingForMembers

_MAX_LOST_ROOM = 2


class GangState:
    """A gang in a pass: its members that are not bound yet, and what came of its last turn."""

    def __init__(self, context: PassContext, gang: Gang) -> None:
        self._context, self.gang, self.order = context, gang, order_of(gang)
        self.leaf = context.quota.leaf_of(gang.queue)
        self.refusal = context.quota.refusal(gang.queue, gang.id.namespace, gang.part_bound)  # keeps it out of the pass
        self.pause = pause_for(context, gang)
        self.result: SearchResult | None = None  # of the last search for its minimum
        self.postponed: Denial | None = None  # set if its last search found victims, but room is about to come
        self.was_displaced = False  # another gang has taken room that it was nominated to
        self.is_skipped = False  # a live pass has had no time for one of its turns, or has withheld its room
        self.lost_room = 0  # how often this pass has called off its evictions, since it could not keep the room
        self.withdrawn_in = -1  # the last round in which some of its binds were withdrawn
        self.overrun_right: OverrunRight | None = None  # set once work that has overrun is all that it waits for
        self.waited_longest_since = math.inf  # set if it has had its turn as the gang that has waited longest
        self.kept_out: OverLimit | None = None  # set if its last turn found its limit reserved for another gang
        self._has_subgroups = any(pod.membership.subgroup for pod in gang.schedulable)
        self._was_running = bool(gang.running)
        self.reset()
        self.depends_on_pods = any(pod_set.shape.depends_on_pods for pod_set in self.members)

    def reset(self) -> None:
        """Forgets its turns, and keeps only the binds that the context still has for it."""
        context, gang = self._context, self.gang
        bound = {key for key, each in context.by_gang.get(gang.id, {}).items() if each.kind is AssignmentKind.BIND}
        unbound = [pod for pod in gang.schedulable if pod.key not in bound] if bound else gang.schedulable
        self.members: Members = {} if self.refusal else group_members(context.cluster, gang, unbound)
        has_started = not gang.missing.total or len(unbound) < len(gang.schedulable)
        self.minimum_is: AssignmentKind | None = AssignmentKind.BIND if has_started else None
        self.grows = False  # its minimum had no room, and may be no more than growth, so its members are elastic
        self.nominated: set[str] = set()  # the members that this pass has nominated
        # What the pass had done when each was last tried. Nothing is tried twice in the same circumstances.
        self.minimum_tried_at: Hashable = None
        self.elastic_tried_at: Hashable = None

    def lose_running_members(self) -> None:
        """Notes that its running members are to be evicted, so those that wait must make the minimum on their own."""
        was = self.gang
        gang = self.gang = replace(was, running=(), missing=was.min_running, counted_as={}, choices=())
        self.reset()
        self.__dict__.pop("least_charges", None)
        is_plain = not any(p.membership.is_essential or p.membership.subgroup for p in was.running + was.schedulable)
        if self.members and not (is_plain and next(selections(self.pod_sets, gang.missing), None) is not None):
            self.refusal = WaitingForMembers(len(gang.schedulable), gang.min_running.total, evicted=True)
            self.members = {}

    def start_again(self) -> None:
        """Notes that all that was planned for it has been withdrawn. Its running members may have been reprieved."""
        context = self._context
        gang = context.cluster.gang_index.gangs[self.gang.id]
        if not gang.running or any(pod.key not in context.evictions for pod in gang.running):
            self.gang, self.refusal = gang, context.quota.refusal(gang.queue, gang.id.namespace, gang.part_bound)
        self.reset()
        self.__dict__.pop("least_charges", None)

    def note_lost_room(self, for_good: bool = False) -> None:
        """Counts that its evictions were called off. After a few times nobody is evicted for it, so the pass ends."""
        self.lost_room += 1
        if for_good or self.lost_room >= _MAX_LOST_ROOM:
            self.pause = Denial(DenialKind.WOULD_LOSE_ROOM)

    def choose(self, choice: SubgroupChoice) -> None:
        """Makes up its minimum, of which nothing is bound yet, from other subgroups."""
        self.gang = replace(self.gang, missing=choice.missing, counted_as=choice.counted_as)
        self.members = group_members(self._context.cluster, self.gang, self.gang.schedulable)
        self.__dict__.pop("least_charges", None)

    @property
    def pod_sets(self) -> tuple[PodSet, ...]:
        return tuple(self.members)

    @property
    def lacks_members(self) -> bool:
        """Whether it stays below its minimum, although the pass has gone on as if that were placed."""
        return bool(self.gang.awaits) or (self.grows and count_of(self.members) > len(self.nominated))

    @property
    def may_evict(self) -> bool:
        return self.gang.policy.may_evict and not self.pause

    @cached_property
    def least_charges(self) -> list[dict[str, int]]:
        """What its minimum is charged on each choice of models, if that is made of the smallest members."""
        if self._context.cluster.charging.varies:
            return list(map(least_charge, variants_of(self._context.cluster, self.request())))
        return [charge_of(next(selections(self.pod_sets, self.gang.missing)))]

    @cached_property
    def is_under_a_budget(self) -> bool:
        """Whether a disruption budget selects any of its waiting members."""
        budgets = self._context.cluster.budgets
        return bool(budgets.allowed) and any(map(budgets.lowered_by, self.gang.schedulable))

    def request(self) -> GangRequest:
        """The request for its minimum, as things stand."""
        context = self._context
        is_assigned = self._was_running or bool(context.by_gang.get(self.gang.id))
        request = request_of(context.cluster, self.gang, self.members, is_assigned, bool(self.pause))
        if not is_assigned or not context.cluster.has_flavors:
            return request
        theirs = context.by_gang.get(self.gang.id, {}).values() if self.minimum_is else ()
        placed = [(each.pod, each.row) for each in theirs if each.planned]
        return replace(request, models_in_use=models_in_use(context.cluster, self.gang, placed, context.evictions))

    def elastic_members(self) -> Members:
        """Those not yet bound or nominated. The sets are in the gang's own order, since none of them needs another."""
        members = without(self.members, self.nominated) if self.nominated else self.members
        if len(members) <= 1:
            return members
        position = {pod.key: index for index, pod in enumerate(self.gang.schedulable)}
        return dict(sorted(members.items(), key=lambda item: position[item[1][0].key]))

    def elastic_singles(self) -> Members:
        """Those of them that are in no subgroup."""
        if not self._has_subgroups:
            return self.elastic_members()
        return without(self.elastic_members(), {pod.key for pod in self.gang.schedulable if pod.membership.subgroup})

    def next_elastic(self) -> Members:
        """The first elastic pod, or else subgroup, that has yet to be bound or nominated."""
        for pod_set, pods in self.elastic_singles().items():
            return {pod_set.of_size(1): pods[:1]}
        return next(iter(self.elastic_subgroups()), {})

    def elastic_subgroups(self) -> list[Members]:
        """The members of each subgroup that has yet to be bound or nominated, in the gang's own order."""
        if not self._has_subgroups:
            return []
        left = {pod.key for pods in self.members.values() for pod in pods} - self.nominated
        evicted = {pod.membership.subgroup for pod in self.gang.running if pod.key in self._context.evictions}
        subgroups: dict[str, list[Pod]] = {}
        for pod in self.gang.schedulable:
            if pod.membership.subgroup and pod.key in left and pod.membership.subgroup not in evicted:
                subgroups.setdefault(pod.membership.subgroup, []).append(pod)
        return [group_members(self._context.cluster, self.gang, pods) for pods in subgroups.values()]

    def request_for(self, subgroup: Members) -> GangRequest:
        """The request for elastic pods that start together, as a subgroup's do.

        They are searched for as a minimum is.
        """
        return replace(self.request(), pod_sets=tuple(subgroup), missing=Minimum(count_of(subgroup)), is_growth=True)

    def wake_when_it_may_evict(self) -> None:
        """Asks for a pass when `evictionDelay` ends for this gang, which could not start."""
        if self.gang.policy.may_evict and self.pause and self.pause.kind is DenialKind.DELAYED:
            self._context.wake_at(self.pause.until)


def without(members: Members, keys: Container[str]) -> Members:
    """The members that are left once these pods are taken away."""
    left = ((pod_set, [pod for pod in pods if pod.key not in keys]) for pod_set, pods in members.items())
    return {pod_set.of_size(len(pods)): pods for pod_set, pods in left if pods}


def waits_since(members: Members) -> float:
    """Since when all these elastic pods have waited."""
    return max(pod.created for pods in members.values() for pod in pods)
