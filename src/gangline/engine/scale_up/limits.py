"""Which waiting pods the limits of their queues leave room for, once the work ahead of them has started.

Waiting gangs use up the limits in order: first all minimums, then the elastic pods. For work that is not preemptible
the quota is a limit too. Gangs that ask the same of the same limits stand in one *line*, and once one of them does not
fit, neither does any behind it. So the work grows with the lines and with what fits, and not with the backlog.
A gang that takes several GPU models is counted on the first for which the limits have room.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.cluster.request import count_of, models_in_use
from gangline.engine.context.context import PassContext
from gangline.engine.pending.classes import ClassKey, EquivalenceClasses
from gangline.engine.placement.pod_sets import selections
from gangline.engine.placement.variants import least_charge, variants_of
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.model.gangs import Gang, GangOrder, order_of
from gangline.model.pods import GangId, Protection
from gangline.model.queues import Amounts
from gangline.model.reasons import CapKind, OverLimit


class _Cap(NamedTuple):
    """One queue's bound on one resource."""

    kind: CapKind
    queue: QuotaNode
    resource: str
    user: str = ""

    @property
    def size(self) -> int:
        if self.user:
            return self.queue.user_limit[self.resource]
        return (self.queue.spec.limit if self.kind is CapKind.LIMIT else self.queue.quota).get(self.resource, 0)

    @property
    def unused(self) -> int:
        use = self.queue.use if self.kind is CapKind.LIMIT else self.queue.protected_use
        use = self.queue.use_by_user.get(self.user, {}) if self.user else use
        return self.size - use.get(self.resource, 0)


_OnOneModel = tuple[tuple[_Cap, int], ...]
_Asked = tuple[_OnOneModel, ...]  # of which one counts; none if some model is under no cap


class _Need(NamedTuple):
    """What one gang asks of the caps."""

    top: QuotaNode
    minimum: _Asked
    members: int  # of its minimum
    each_elastic: _Asked
    elastic: int


@dataclass(slots=True)
class _Lines:
    """The lines under one top-level queue, and what came of them when they last changed."""

    minimums: dict[_Asked, list[GangOrder]] = field(default_factory=dict)
    elastic: dict[_Asked, list[GangOrder]] = field(default_factory=dict)
    total: Counter[_Cap] = field(default_factory=Counter)  # of all in the lines, each on its first model
    gangs: set[GangId] = field(default_factory=set)
    # None if the caps hold all. Else the minimums that fit, as 0, and how many elastic pods do:
    within: dict[GangId, int] | None = None
    left: dict[_Cap, int] = field(default_factory=dict)
    short: frozenset[_Cap] = frozenset()  # the caps that do not hold all


class Limits:
    """The waiting gangs that a cap applies to. It is good until a node or a Queue changes."""

    def __init__(self, classes: EquivalenceClasses) -> None:
        self._classes = classes
        self._lines: dict[QuotaNode, _Lines] = {}
        self._needs: dict[GangId, tuple[GangOrder, _Need]] = {}
        self._stale: set[GangId] | None = None  # None stands for all
        self._stale_queues: set[str] = set()
        self._moved: set[QuotaNode] = set()  # by the last pass, whose charges have been rolled back since

    def follow(self, gangs: Iterable[GangId], queues: Iterable[str]) -> None:
        """Takes note of the waiting gangs that have changed, and of the queues whose running gangs have."""
        if self._stale is not None:
            self._stale.update(gangs)
            self._stale_queues.update(queues)

    def update(self, context: PassContext) -> set[GangId]:
        """Brings it up to the end of a pass. Returns the gangs for which the answer has changed."""
        quota = context.quota
        tops = self._sort_in(context) if quota.is_shared else set()
        if self._lines:
            moved, self._moved = self._moved, set(quota.changes)
            tops.update(each.path[-1] for each in (*moved, *self._moved, *map(quota.leaf_of, self._stale_queues)))
        self._stale, self._stale_queues, changed = set(), set(), set[GangId]()
        for lines in filter(None, map(self._lines.get, tops)):
            before, short = lines.within, lines.short
            self._use_up(context, lines)
            if before is not None and lines.within is not None:
                changed.update(gang for gang, _ in before.items() ^ lines.within.items())
                changed.update(lines.within if lines.short != short else ())
            elif before is not lines.within:
                changed |= lines.gangs
        return changed

    def beyond(self, context: PassContext, gang: GangId) -> tuple[int, OverLimit] | None:
        """How many of the gang's last members are beyond a cap, and which cap. None if none is."""
        _, need = self._needs.get(gang, (None, None))
        if need is None or (within := self._lines[need.top].within) is None:
            return None
        elastic = _unplaced_elastic(context, gang, need)
        if need.minimum and gang not in within and not _is_placed(context, gang, need):
            pods, asked = need.members + elastic, need.minimum
        else:
            pods, asked = elastic - within.get(gang, 0), need.each_elastic
        left = self._lines[need.top].left
        for cap, amount in chain(*asked) if pods else ():
            if amount > left[cap]:
                name, is_behind_others = cap.queue.name, amount <= cap.unused
                excess = OverLimit(
                    cap.kind, name, cap.resource, amount, left[cap], cap.size, is_behind_others, cap.user
                )
                return pods, context.cluster.charging.for_users(excess)
        return None

    def holds_up_others(self, gang: GangId) -> bool:
        """Whether it has a place under a cap that has no room for all the gangs that wait."""
        _, need = self._needs.get(gang, (None, None))
        if need is None or gang not in ((lines := self._lines[need.top]).within or ()):
            return False
        return any(cap in lines.short for cap, _ in chain(*need.minimum))

    def _sort_in(self, context: PassContext) -> set[QuotaNode]:
        """Puts the gangs that have changed in their lines. Returns the top-level queues of those lines."""
        tops, classes, known = set(), self._classes, dict[object, _Need | None]()
        if self._stale is None:
            known = {each: _need_of(context.quota, each.key) for each in classes.by_key.values()}
            self._stale = {gang for each in classes.by_key.values() if known[each] for gang in each.gangs}
        for gang in self._stale:
            if old := self._needs.pop(gang, None):
                self._enter(*old, -1)
                tops.add(old[1].top)
            if alike := classes.of.get(gang):
                if alike not in known:
                    known[alike] = _need_of(context.quota, alike.key)
                if (need := known[alike]) and _could_start(context, alike.gangs[gang]):
                    self._needs[gang] = order_of(alike.gangs[gang]), need
                    self._enter(*self._needs[gang], 1)
                    tops.add(need.top)
        return tops

    def _enter(self, order: GangOrder, need: _Need, sign: int) -> None:
        """Adds a gang to its lines or, with a negative sign, takes it out."""
        lines = self._lines.setdefault(need.top, _Lines())
        (lines.gangs.add if sign > 0 else lines.gangs.remove)(order.id)
        for kind, asked, times in ((lines.minimums, need.minimum, 1), (lines.elastic, need.each_elastic, need.elastic)):
            if asked:
                lines.total.update({cap: 0 for cap, _ in chain(*asked)})
                lines.total.update({cap: sign * times * amount for cap, amount in asked[0]})
                line = kind.setdefault(asked, [])
                if sign > 0:
                    insort(line, order)
                else:
                    del line[bisect_left(line, order)]
                if not line:
                    del kind[asked]
        if not lines.gangs:
            del self._lines[need.top]

    def _use_up(self, context: PassContext, lines: _Lines) -> None:
        left = lines.left = {cap: cap.unused for cap in lines.total}
        lines.short = frozenset(cap for cap, amount in lines.total.items() if amount > max(left[cap], 0))
        if not lines.short:
            lines.within = None
            return
        within = lines.within = {}

        def room_on(model: _OnOneModel) -> int:
            return min(left[cap] // amount for cap, amount in model)

        def room_for(asked: _Asked) -> int:
            return max(map(room_on, asked))

        def take(asked: _Asked, times: int) -> None:
            for cap, amount in next(model for model in asked if room_on(model) >= times):
                left[cap] -= amount * times

        for gang, asked in _in_order(lines.minimums, room_for):
            if not _is_placed(context, gang, self._needs[gang][1]):
                within[gang] = 0
                take(asked, 1)
        for gang, asked in _in_order(lines.elastic, room_for):
            need = self._needs[gang][1]
            if gang in within or not need.minimum or _is_placed(context, gang, need):
                within[gang] = min(_unplaced_elastic(context, gang, need), room_for(asked))
                take(asked, within[gang])


def _in_order(
    lines: dict[_Asked, list[GangOrder]], room_for: Callable[[_Asked], int]
) -> Iterator[tuple[GangId, _Asked]]:
    """The gangs of all the lines. A line ends once the caps have no room for what it asks."""
    heap = [(line[0], 0, asked) for asked, line in lines.items() if room_for(asked) > 0]
    heapq.heapify(heap)
    while heap:
        order, place, asked = heapq.heappop(heap)
        if room_for(asked) > 0:
            yield order.id, asked
            if place + 1 < len(lines[asked]):
                heapq.heappush(heap, (lines[asked][place + 1], place + 1, asked))


def _need_of(quota: QuotaTree, key: ClassKey) -> _Need | None:
    """None if no cap applies to such gangs."""
    request = key.request
    is_protected, leaf = request.protection is Protection.NOT_PREEMPTIBLE, quota.leaf_of(request.queue)
    has_caps = is_protected or request.user or any(each.spec.limit for each in leaf.path)
    if not has_caps or not key.is_schedulable or key.refusal(quota):
        return None

    def on_one_model(charge: Amounts) -> _OnOneModel:
        caps = [_Cap(CapKind.LIMIT, queue, resource) for queue in leaf.path for resource in queue.spec.limit]
        caps += [_Cap(CapKind.USER_LIMIT, leaf, resource, request.user) for resource in leaf.user_limit if request.user]
        for queue in (each for each in leaf.path if is_protected and each.has_quotas):
            caps += [_Cap(CapKind.PROTECTED_QUOTA, queue, r) for r in queue.governed if queue.counts(r, charge)]
        return tuple((cap, charge[cap.resource]) for cap in caps if charge.get(cap.resource))

    def asked(charges: Iterable[Amounts]) -> _Asked:
        models = sorted(dict.fromkeys(map(on_one_model, charges)), key=len)
        return tuple(models) if all(models) else ()

    cluster, minimum = quota.cluster, next(selections(request.pod_sets, request.missing))
    in_use = models_in_use(cluster, cluster.gang_index.gangs[request.own], ()) if request.own else ()
    variants, members = variants_of(cluster, replace(request, models_in_use=in_use)), count_of(minimum)
    largest = next((index for index, each in enumerate(request.pod_sets) if each not in minimum), None)
    elastic = [] if largest is None else [dict(each.pod_sets[largest].shape.charge) for each in variants]
    return _Need(
        leaf.path[-1], asked(map(least_charge, variants)), members, asked(elastic), count_of(request.pod_sets) - members
    )


def _could_start(context: PassContext, gang: Gang) -> bool:
    """False for a gang that asks for no node. It must not keep nodes from being bought for those behind it."""
    is_paused = context.settings.cluster_grows and gang.scale_up and gang.scale_up.is_paused
    return not is_paused and not gang.awaits and not context.cluster.why_blocked(gang.schedulable[0])


def _is_placed(context: PassContext, gang: GangId, need: _Need) -> bool:
    """Whether the pass has given its minimum room, and so has charged it already."""
    return len(context.by_gang.get(gang, ())) >= need.members


def _unplaced_elastic(context: PassContext, gang: GangId, need: _Need) -> int:
    return max(need.elastic - max(len(context.by_gang.get(gang, ())) - need.members, 0), 0)
