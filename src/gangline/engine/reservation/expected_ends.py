"""When each pod in the later view will be out of one gang's way: by its word, by a guess, or by eviction."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from gangline.engine.cluster.forecast import Forecast
from gangline.engine.cluster.running import RunningPods
from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.context import Draft
from gangline.engine.quota.freed import FreedUsage
from gangline.engine.quota.reclaim import NO_LOSSES, Claim, Ground
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.view import Footprint, PooledTag
from gangline.model.resources import is_device


class PlannedPods:
    """Keeps this pass's binds and holds in the timetable, as starting now, until the pass is rolled back."""

    def __init__(self, draft: Draft, now: float) -> None:
        self._draft, self._now = draft, now
        self._rows: dict[str, int] = {}
        draft.transaction.on_rollback(lambda: self._show({}) if self._rows else None)

    def timetable(self) -> RunningPods:
        return self._show({key: seat.row for key, seat in self._draft.seats.items()})

    def _show(self, rows: dict[str, int]) -> RunningPods:
        cluster = self._draft.cluster
        timetable = cluster.running_pods()
        for key in {key for key, _ in rows.items() ^ self._rows.items()}:
            stay = cluster.as_running(cluster.pods[key], rows[key])._replace(started=self._now) if key in rows else None
            timetable.set(key, stay)
        self._rows = rows
        return timetable


class Departures:
    def __init__(self, draft: Draft, timetable: RunningPods, claim: Claim, shapes: Iterable[Shape], now: float) -> None:
        self._draft, self._timetable, self._claim, self._now = draft, timetable, claim, now
        columns, gang = timetable.columns, claim.gang
        self._rows = columns["row"].copy()
        self._counts = columns["used"].copy()
        own = (pod.key for pod in (*gang.running, *gang.waiting()))
        self._counts[timetable.slots(chain(own, draft.evictions))] = False
        self._started = np.minimum(columns["started"], now)
        self._declared = np.where(self._counts, self._started + columns["runtime"], math.inf)
        self.is_known: Mask = (self._declared >= now) & (self._declared < math.inf)
        so_far = np.maximum(now - self._started, 1)
        has_a_guess = self._counts & ~columns["endless"] & (so_far <= draft.cluster.settings.reserve_horizon)
        self.times: Floats = np.where(self.is_known, self._declared, np.where(has_a_guess, now + so_far, math.inf))
        self.has_overruns = False
        # When a pod will next overrun, or one that has will lose the shelter of `minRuntime`.
        self.next_overrun = float(self._declared.min(where=self._declared >= now, initial=math.inf)) + 1
        self._blocking = self._leaving_marks_against(shapes)

    def next_change_of_guess(self, start: float) -> float:
        """When other pods will be expected gone by this start. A guess moves two seconds in each, and then lapses."""
        is_guess = ~self.is_known & (self.times < math.inf)
        latest = self.times.max(where=is_guess & (self.times <= start), initial=-math.inf)
        overtaken = self.times.min(where=self.is_known & (self.times >= start), initial=math.inf)
        lapses = self._started.min(where=is_guess, initial=math.inf) + self._draft.cluster.settings.reserve_horizon
        return float(min(self._now + (overtaken - latest) / 2, lapses)) + 1

    def count_evictions(self) -> bool:
        """Brings forward what the gang could evict, and tells whether there is any. It is an estimate."""
        claim, columns, books = self._claim, self._timetable.columns, self._draft.books
        givers, is_late = claim.lenders, self._declared < self._now
        if not givers and not is_late.any():
            return False
        queues, priorities = columns["queue"], columns["priority"]
        leaves = [None if name is None else books.leaf_of(name) for name in self._timetable.queues]
        is_own = np.array([leaf is claim.leaf for leaf in leaves])[queues]
        is_open = self._counts & columns["evictable"]
        overruns = is_open & is_late & (self._started >= claim.gang.waits_since)
        overruns &= ~columns["retried"] | (is_own & (columns["created"] > claim.gang.created))
        overruns &= ~(is_own & (priorities > claim.gang.priority))
        may_go = overruns | (is_own & (priorities < claim.gang.priority) & (claim.leaf in givers))
        slots = np.flatnonzero(self._counts & np.array([leaf in givers for leaf in leaves])[queues] & ~is_own)
        slots = slots[queues[slots].argsort(kind="stable")]
        for theirs in np.split(slots, np.flatnonzero(np.diff(queues[slots])) + 1) if len(slots) else ():
            leaf = leaves[queues[theirs[0]]]
            assert leaf
            may_go[self._borrowed(theirs, leaf)] = True
        shelter = np.array([leaf.min_runtime if leaf else 0 for leaf in leaves])[queues]
        when = np.where(may_go & is_open, np.maximum(self._started + shelter, self._now), math.inf)
        sooner = when < self.times
        self.times, self.is_known = np.minimum(self.times, when), self.is_known | sooner
        self.has_overruns = bool((overruns & sooner).any())
        self.next_overrun = float(when.min(where=overruns & (when > self._now), initial=self.next_overrun))
        return bool(sooner.any())

    @contextmanager
    def forecast(self, gone: Mask) -> Iterator[Forecast]:
        later, slots, amounts = self._draft.cluster.later, np.flatnonzero(gone), self._timetable.amounts
        rows = self._rows[slots]
        view = Forecast(later, {r: np.bincount(rows, amounts[r][slots], later.nodes.size) for r in amounts})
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

    def losses(self, gone: Mask) -> FreedUsage:
        """What will no longer be charged to the queues that bear on the gang's caps."""
        losses, timetable, slots = FreedUsage(), self._timetable, np.flatnonzero(gone)
        queues = timetable.columns["queue"][slots]
        sums = {r: np.bincount(queues, amounts[slots]) for r, amounts in timetable.amounts.items()}
        books, top = self._draft.books, self._claim.leaf.path[-1]
        for code in np.flatnonzero(np.bincount(queues)).tolist():
            name = timetable.queues[code]
            if name is not None and (books.reservable or books.leaf_of(name).path[-1] is top):
                total = tuple((resource, int(by_queue[code])) for resource, by_queue in sums.items())
                losses.add(self._draft.books.leaf_of(name), 0, total, +1, needs_a_right=False)
        return losses

    def _borrowed(self, slots: Ints, leaf: QuotaNode) -> Ints:
        """A giver keeps its most important and longest work, so that the rest can be counted on at any time."""
        sides = self._claim.sides(leaf)
        ground, resource = self._claim.ground(sides, NO_LOSSES, False), max(sides.compared, key=is_device)
        if ground is None or resource not in self._timetable.amounts:
            return slots[:0]
        columns = {name: self._timetable.columns[name][slots] for name in ("row", "priority", "evictable")}
        sizes = self._timetable.amounts[resource][slots]
        ranks = self._draft.cluster.nodes.name_ranks()[columns["row"]]
        order = np.lexsort((sizes, ranks, -self.times[slots], -columns["priority"], columns["evictable"]))
        with_it = np.cumsum(sizes[order])
        may_go = with_it > leaf.quota.get(resource, 0)
        if ground is Ground.SHARE:
            may_go &= with_it - sizes[order] >= leaf.share.get(resource, 0)
        borrowed: Ints = slots[order][may_go]
        return borrowed

    def _leaving_marks_against(self, shapes: Iterable[Shape]) -> list[tuple[int, Footprint]]:
        """The pods whose marks can close a node to these shapes. The others' need not be taken off."""
        later = self._draft.cluster.later
        limits = (x for s in shapes if len(s.pod_filters) > 1 for rule in s.pod_filters for x in rule.results(later))
        blockers = [limit.blocking for limit in limits if limit.blocking]
        tags = {tag for each in blockers for tag in each.tags if tag in later.tags}
        pools = {each.pool for each in blockers} & later.pools.keys()
        footprints = self._timetable.footprints if tags or pools else []
        blocking = {
            each: Footprint((), each.tags)
            for each in set(footprints)
            if each and (each.tags & tags or any(isinstance(m, PooledTag) and m.pool in pools for m in each.tags))
        }
        return [(slot, blocking[each]) for slot, each in enumerate(footprints) if each in blocking]
