"""When each pod in the later view will be out of one gang's way: as declared, by a guess, or by eviction."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from gangline.engine.cluster.forecast import Forecast
from gangline.engine.cluster.running import RunningPods
from gangline.engine.context.context import PassContext
from gangline.engine.context.policy import policy_for
from gangline.engine.placement.fit import results_in
from gangline.engine.quota.freed import NOTHING_FREED, FreedUsage, VictimCharge
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.view import Footprint, PooledTag
from gangline.model.gangs import Gang
from gangline.model.gpus import AT
from gangline.model.resources import is_device

_CAUTIOUS_AFTER, _NO_GUESSES_AFTER = 4, 28  # times `reserveHorizon`


class PlannedPods:
    """Shows this pass's binds and nominees among the running pods, as starting now, until the pass is rolled back."""

    def __init__(self, context: PassContext) -> None:
        self._context = context
        self._rows: dict[str, int] = {}
        context.transaction.on_rollback(lambda: self._show({}) if self._rows else None)

    def with_running(self) -> RunningPods:
        return self._show({key: assignment.row for key, assignment in self._context.assignments.items()})

    def _show(self, rows: dict[str, int]) -> RunningPods:
        cluster, now = self._context.cluster, self._context.now
        running = cluster.running_pods()
        for key in {key for key, _ in rows.items() ^ self._rows.items()}:
            running.set(
                key, cluster.as_running(cluster.pods[key], rows[key])._replace(started=now) if key in rows else None
            )
        self._rows = rows
        return running


def horizon_for(context: PassContext, since: float) -> float:
    """How long a pod that declares no runtime may have run, and still be waited for.

    It doubles as the gang's wait does, or long work that began meanwhile could keep the gang from ever reserving.
    """
    horizon = context.settings.reserve_horizon
    while 0 < horizon <= context.now - since < math.inf:
        horizon *= 2
    context.wake_at(since + horizon)
    return horizon


def ends_in_time(context: PassContext, gang: Gang, start: float, is_known: bool, since: float) -> bool:
    """Whether a gang that began now would have ended by the start of another, which has waited since that time.

    A guess counts only against a guess. Each that is too low puts the start off, so after a long wait a cautious
    one counts. A user can keep even that low with many short runs, so in the end none does.
    """
    runtime, learnt = gang.policy.runtime, context.cluster.learnt
    if not is_known:
        waited, horizon = context.now - since, context.settings.reserve_horizon
        if not gang.policy.protection and waited < _NO_GUESSES_AFTER * horizon:
            is_cautious = waited >= _CAUTIOUS_AFTER * horizon
            runtime = min(runtime, learnt.longest_of(gang) if is_cautious else learnt.runtime_of(gang))
        if context.now + runtime > start:  # a guessed gap grows by a second in each, at most
            context.wake_at(context.now + max(context.now + runtime - start, 1))
    return context.now + runtime <= start


class ExpectedEnds:
    """For each slot of `RunningPods`, when that pod is expected to be gone.

    With no declared runtime, it lasts as long again, or as long as its user's gangs have if that is more.
    """

    def __init__(self, context: PassContext, running: RunningPods, request: QuotaRequest, horizon: float) -> None:
        self._context, self._running, self._request = context, running, request
        columns, now, own = running.columns, context.now, request.gang.own
        gang = context.cluster.gang_index.gangs[own] if own else None
        members = [pod.key for pod in (*gang.running, *gang.waiting())] if gang else []
        self._rows = columns["row"].copy()
        self._counted = columns["used"].copy()
        self._counted[running.slots(chain(members, context.evictions))] = False
        self._started = np.minimum(columns["started"], now)
        self._declared = np.where(self._counted, self._started + columns["runtime"], math.inf)
        self.is_known: Mask = (self._declared >= now) & (self._declared < math.inf)
        so_far = np.maximum(now - self._started, 1)
        self._horizons = np.where(columns["runtime"] < math.inf, context.settings.reserve_horizon, horizon)
        has_a_guess = self._counted & ~columns["endless"] & (so_far <= self._horizons)
        guessed = now + so_far
        if context.cluster.learnt.past.runtimes and len(so_far):
            learnt = self._started + running.guessed_runtimes(context.cluster.learnt)
            guessed = np.where(learnt < math.inf, np.maximum(guessed, learnt), guessed)
        self.times: Floats = np.where(self.is_known, self._declared, np.where(has_a_guess, guessed, math.inf))
        self.has_overruns = False
        # When a pod will next overrun, or one that has will lose the protection of `minRuntime`.
        self.next_overrun = float(self._declared.min(where=self._declared >= now, initial=math.inf)) + 1
        self._blocking = self._pods_with_blocking_tags()

    def next_change_of_guess(self, start: float) -> float:
        """When other pods will be expected gone by this start. A guess moves two seconds in each, and then lapses."""
        is_guess = ~self.is_known & (self.times < math.inf)
        latest = self.times.max(where=is_guess & (self.times <= start), initial=-math.inf)
        overtaken = self.times.min(where=self.is_known & (self.times >= start), initial=math.inf)
        lapses = (self._started + self._horizons).min(where=is_guess, initial=math.inf)
        return float(min(self._context.now + (overtaken - latest) / 2, lapses)) + 1

    def count_evictions(self) -> bool:
        """Brings forward the ends of the pods that the gang could evict, by an estimate.

        Tells whether there are any.
        """
        leaf, gang, now, columns = self._request.leaf, self._request.gang, self._context.now, self._running.columns
        policy = policy_for(self._context, self._request)
        sources = policy.sources
        if not sources.of_governed and not gang.overrun_right:
            return False
        queues, priorities = columns["queue"], columns["priority"]
        leaves = [None if name is None else self._context.quota.leaf_of(name) for name in self._running.queues]
        is_own = np.array([each is leaf for each in leaves])[queues]
        is_evictable = self._counted & columns["evictable"]
        overruns = np.zeros_like(is_own)
        if right := gang.overrun_right:
            covered = right.covers(
                self._started, columns["created"], columns["retried"], is_own, priorities > gang.priority
            )
            overruns = is_evictable & columns["can_overrun"] & (self._declared < now) & covered
        may_go = overruns | (is_own & (priorities < gang.priority) & (leaf in sources.of_governed))
        slots = np.flatnonzero(
            self._counted & np.array([each in sources.of_governed for each in leaves])[queues] & ~is_own
        )
        slots = slots[queues[slots].argsort(kind="stable")]
        for theirs in filter(len, np.split(slots, np.flatnonzero(np.diff(queues[slots])) + 1)):
            borrower = leaves[queues[theirs[0]]]
            assert borrower
            if not policy.limits_loss(borrower, NOTHING_FREED):  # else it may never be able to afford them
                may_go[self._borrowed(theirs, borrower, sources.rules)] = True
        min_runtimes = np.array([each.min_runtime if each else 0 for each in leaves])[queues]
        when = np.where(may_go & is_evictable, np.maximum(self._started + min_runtimes, now), math.inf)
        sooner = when < self.times
        self.times, self.is_known = np.minimum(self.times, when), self.is_known | sooner
        self.has_overruns = bool((overruns & sooner).any())
        self.next_overrun = float(when.min(where=overruns & (when > now), initial=self.next_overrun))
        return bool(sooner.any())

    @contextmanager
    def forecast(self, gone: Mask) -> Iterator[Forecast]:
        """The later view without these pods. Nothing else may read that view until the block ends."""
        later, slots, requests = self._context.cluster.later, np.flatnonzero(gone), self._running.requests
        rows = self._rows[slots]
        view = Forecast(later, {r: np.bincount(rows, requests[r][slots], later.nodes.size) for r in requests})
        tags: dict[Footprint, Counter[int]] = {}
        for slot, footprint in self._blocking:
            if gone[slot]:
                tags.setdefault(footprint, Counter())[int(self._rows[slot])] += 1
        for footprint, counts in tags.items():
            view.add(footprint, counts, -1)
        try:
            yield view
        finally:
            for footprint, counts in tags.items():
                view.add(footprint, counts, +1)

    def freed_usage(self, gone: Mask) -> FreedUsage:
        """What will no longer be charged to the queues that bear on the gang's caps."""
        freed, running, slots = FreedUsage(), self._running, np.flatnonzero(gone)
        queues = running.columns["queue"][slots]
        sums = {resource: np.bincount(queues, charges[slots]) for resource, charges in running.charges.items()}
        quota, top = self._context.quota, self._request.leaf.path[-1]
        for code in np.flatnonzero(np.bincount(queues)).tolist():
            name = running.queues[code]
            if name is not None and (quota.reservable or quota.leaf_of(name).path[-1] is top):
                total = tuple((resource, int(by_queue[code])) for resource, by_queue in sums.items())
                freed.add(quota.leaf_of(name), 0, VictimCharge(total, total), 1, is_exempt=True)
        return freed

    def _borrowed(self, slots: Ints, leaf: QuotaNode, rules: ReclaimRules) -> Ints:
        """Of a borrower's pods, those beyond its quota. It keeps its most important and longest work."""
        branches = rules.branches(leaf)
        resource = max(branches.compared, key=lambda r: (is_device(r), r not in leaf.stand_ins, AT in r))
        resource = leaf.stand_ins.get(resource, (resource,))[0]
        if resource not in self._running.charges:
            return slots[:0]
        columns = {name: self._running.columns[name][slots] for name in ("row", "priority", "evictable")}
        sizes, names = self._running.charges[resource][slots], self._context.nodes.name_ranks()[columns["row"]]
        order = np.lexsort((sizes, names, -self.times[slots], -columns["priority"], columns["evictable"]))
        borrowed: Ints = slots[order][np.cumsum(sizes[order]) > leaf.quota.get(resource, 0)]
        return borrowed

    def _pods_with_blocking_tags(self) -> list[tuple[int, Footprint]]:
        """The slots of the pods whose tags can close a node to the gang. The others' need not be taken off."""
        later, shapes = self._context.cluster.later, [pod_set.shape for pod_set in self._request.gang.pod_sets]
        results = (result for shape in shapes if len(shape.pod_filters) > 1 for result in results_in(later, shape))
        blockers = [result.blocking for result in results if result.blocking]
        tags = {tag for each in blockers for tag in each.tags if tag in later.tags}
        pools = {each.pool for each in blockers} & later.pools.keys()
        footprints = self._running.footprints if tags or pools else []
        blocking = {
            each: Footprint((), each.tags)
            for each in set(footprints)
            if each and (each.tags & tags or any(isinstance(tag, PooledTag) and tag.pool in pools for tag in each.tags))
        }
        return [(slot, blocking[each]) for slot, each in enumerate(footprints) if each in blocking]
