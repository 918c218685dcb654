"""The plan while it is being made: who is assigned to which node, who is to be evicted, and what that charges."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.slow_pods import SlowPods
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.cluster.users import Users
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.arrays import Floats, Ints
from gangline.engine.tables.capacity import free_after
from gangline.engine.tables.log import ChangeLog
from gangline.model.gangs import Gang
from gangline.model.plans import Effort, Eviction, Feedback
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.reasons import Hold
from gangline.model.resources import add_to


class Assignment(Struct, eq=False):
    """A pod on a node in the later view: running there, bound by this pass, or nominated."""

    pod: Pod
    shape: Shape
    row: int
    kind: AssignmentKind
    planned: bool = False  # this pass chose or confirmed it
    hold: Hold | None = None  # set on a nomination that is not to be written


class Freed(NamedTuple):
    """How often a pass has freed room so far. While this stays the same, room only gets scarcer."""

    releases: int  # nominations and binds that were moved or dropped, reservations ended, and victims reprieved
    evictions: int


def requests_by_row(assignments: Iterable[Assignment]) -> dict[int, dict[str, int]]:
    requests: dict[int, dict[str, int]] = {}
    for assignment in assignments:
        add_to(requests.setdefault(assignment.row, {}), assignment.shape.requests)
    return requests


class PassContext:
    """What one pass works on, and all that it has decided. Its methods keep views, quota and reservations in step."""

    def __init__(
        self, cluster: ClusterState, quota: QuotaTree, now: float, feedback: Feedback, effort: Effort | None = None
    ) -> None:
        self.cluster, self.quota, self.settings, self.now, self.feedback = (
            cluster,
            quota,
            cluster.settings,
            now,
            feedback,
        )
        self.transaction, self.nodes = Transaction(cluster), cluster.nodes
        self.assignments: dict[str, Assignment] = {}  # binds and nominations, in the order in which they were made
        self.by_row: dict[int, dict[str, Assignment]] = {}
        self.by_gang: dict[GangId, dict[str, Assignment]] = {}  # our own only
        self.evictions: dict[str, Eviction] = {}
        self.evictions_for: dict[GangId, dict[str, Eviction]] = {}  # by preemptor
        self.disruptions: Counter[str] = Counter()  # what those take from each disruption budget
        self.foreign_nominees = 0
        self.changes = ChangeLog[Assignment]()  # each that was made, dropped, evicted or reprieved
        self.placements = 0  # pods that the pass has bound, or newly nominated
        self.expires = math.inf  # when the time alone could next change the plan
        self.giving_way = self._giving_way_now()  # the finished and stalled gangs that any waiting gang may evict
        self.slow_pods = SlowPods(cluster, now)
        self.effort = effort or Effort()
        self.freed = Freed(0, 0)
        self._lifted: dict[str, Assignment] = {}
        self._savepoints = 0
        self.users = Users(cluster)
        self._assigned: tuple[int, dict[str, Floats]] = (
            0,
            {},
        )  # a length of `changes`, and the requests on each node then

    def wake_at(self, time: float) -> None:
        """Asks for another pass at this time, even if no object changes."""
        if self.now < time < self.expires:
            self.expires = time

    def wake_now(self) -> None:
        """Asks for another pass at once, since this one has left something undone."""
        self.expires = self.now

    def assign(
        self, assignments: list[Assignment], in_views: bool = False, backfills: Iterable[ReservedCapacity] = ()
    ) -> None:
        """Binds or nominates pods. A search that succeeds leaves its pods `in_views` already.

        They use up none of the room beside the reservations that they backfill, since they will be gone in time.
        """
        for reserved in backfills:
            reserved.backfilled.update((each.pod.key, each.row) for each in assignments)
        if not in_views:
            self.add_to_views(assignments)
        for assignment in assignments:
            key = assignment.pod.key
            self.assignments[key] = self.by_row.setdefault(assignment.row, {})[key] = assignment
            if self.cluster.is_ours(assignment.pod):
                self.by_gang.setdefault(assignment.pod.membership.gang, {})[key] = assignment
            before = self._lifted.get(key)
            self.placements += assignment.planned and not (before and before.kind is assignment.kind)
        self._follow(assignments, 1)
        if self._savepoints:
            self.transaction.on_rollback(lambda: self.unassign(assignments, in_views=False))

    def unassign(self, assignments: list[Assignment], in_views: bool = True) -> None:
        """Takes binds or nominations back. Victims of a search are no longer `in_views`."""
        if in_views:
            self.remove_from_views(assignments)
        for assignment in assignments:
            key = assignment.pod.key
            del self.assignments[key], self.by_row[assignment.row][key]
            if self.cluster.is_ours(assignment.pod):
                del self.by_gang[assignment.pod.membership.gang][key]
            if key not in self._lifted:
                self.note_release()
        self._follow(assignments, -1)
        if self._savepoints:
            self.transaction.on_rollback(lambda: self.assign(assignments, in_views=True))

    @contextmanager
    def lifting(self, assignments: list[Assignment], in_views: bool = True) -> Iterator[None]:
        """Unassigns pods so that they can be placed again. Only those that end up elsewhere count as freed room."""
        outer = self._lifted
        self._lifted = outer | {assignment.pod.key: assignment for assignment in assignments}
        self.unassign(assignments, in_views)
        yield
        self._lifted = outer
        for before in assignments:
            after = self.assignments.get(before.pod.key)
            if after is None or after.row != before.row:
                self.note_release()

    def evict(self, running: Sequence[Assignment], evictions: Iterable[Eviction], budgets: Iterable[str]) -> None:
        """Plans the eviction of pods that a search has taken out of the later view."""
        assert not self._savepoints
        self._charge(running, -1)
        for eviction in evictions:
            key = eviction.pod.key
            self.evictions[key] = self.evictions_for.setdefault(eviction.preemptor, {})[key] = eviction
        self.disruptions.update(budgets)
        self.freed = Freed(self.freed.releases, len(self.evictions))

    def reprieve(self, running: Sequence[Assignment], budgets: Iterable[str]) -> None:
        """Calls off the eviction of pods that are back in the later view."""
        assert not self._savepoints
        self._charge(running, 1)
        self.disruptions.subtract(budgets)
        for assignment in running:
            key = assignment.pod.key
            del self.evictions_for[self.evictions.pop(key).preemptor][key]
        self.note_release()

    def disruptions_left(self, budget: str) -> int:
        """How many more pods may go before this disruption budget is broken."""
        return max(self.cluster.budgets.allowed[budget] - self.disruptions[budget], 0)

    def note_release(self) -> None:
        """Counts room that has been freed, as when a reservation ends."""
        self.freed = Freed(self.freed.releases + 1, len(self.evictions))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A block for questions, at whose end the views, assignments and charges are put back.

        Assignments may then be in another order, and nobody may be evicted or reprieved within it.
        """
        counts = self.freed, self.placements
        with self.transaction.savepoint():
            self._savepoints += 1
            try:
                yield
            finally:
                open_savepoints, self._savepoints = self._savepoints, 0  # undoing needs no undo
        self._savepoints, (self.freed, self.placements) = open_savepoints - 1, counts

    def add_to_views(self, assignments: Iterable[Assignment]) -> None:
        """Puts pods into the views alone, as searches do."""
        for (shape, kind), counts in _counted(assignments).items():
            self.transaction.add(shape, counts, kind)

    def remove_from_views(self, assignments: Iterable[Assignment]) -> None:
        for (shape, kind), counts in _counted(assignments).items():
            self.transaction.remove(shape, counts, kind)

    def yields_to_short_work(self, gang: Gang) -> bool:
        """Whether work that is guessed to be short goes before this gang, even if that has waited longest."""
        if self.settings.order == "age":
            return False
        self.wake_at(until := self.cluster.learnt.yields_until(gang, self.settings.reserve_horizon))
        return self.now < until

    def nominations_of(self, gang: GangId) -> list[Assignment]:
        return [each for each in self.by_gang.get(gang, {}).values() if each.kind is AssignmentKind.NOMINATE]

    def free_without(self, by_node: Sequence[dict[str, int]], resource: str) -> Ints:
        """At least what would be free later, if so much were freed on these nodes and every assignment dropped."""
        nodes = self.nodes
        rows = np.fromiter(map(nodes.row_of.__getitem__, chain.from_iterable(by_node)), np.int64)
        amounts = np.fromiter(chain.from_iterable(map(dict.values, by_node)), float)
        freed = self._assigned_of(resource) + np.bincount(rows, amounts, nodes.size)
        return free_after(self.cluster.later, resource, freed)

    def _giving_way_now(self) -> dict[GangId, Gang]:
        gangs = {key: gang for key, gang in self.cluster.gang_index.giving_way.items() if not gang.protection}
        for gang in gangs.values() if self.cluster.gang_index.waiting else ():
            self.wake_at(gang.gives_way_at)
        return {key: gang for key, gang in gangs.items() if gang.gives_way_at <= self.now}

    def _assigned_of(self, resource: str) -> Floats:
        if self._assigned[0] != len(self.changes):
            self._assigned = len(self.changes), {}
        known = self._assigned[1]
        if resource not in known:
            rows = np.array([each.row for each in self.assignments.values()], np.int64)
            amounts = np.array([each.shape.amounts.get(resource, 0) for each in self.assignments.values()], float)
            known[resource] = np.bincount(rows, amounts, self.nodes.size).astype(float)
        return known[resource]

    def _follow(self, assignments: list[Assignment], times: int) -> None:
        self._charge(assignments, times)
        for reserved in self.transaction.reserved:
            for assignment in assignments:
                if (assignment.pod.key, assignment.row) in reserved.backfilled:
                    reserved.disregard(assignment.shape, {assignment.row: 1}, times)

    def _charge(self, assignments: Sequence[Assignment], times: int) -> None:
        self.changes += assignments
        alike: dict[tuple[str, str, int, Protection, Shape], int] = {}
        is_ours, gangs = self.cluster.is_ours, self.cluster.gang_index.gangs
        for assignment in assignments:
            if not is_ours(assignment.pod):
                self.foreign_nominees += times
                continue
            gang = gangs[assignment.pod.membership.gang]
            protection = gang.protection if assignment.kind is AssignmentKind.RUN else gang.policy.protection
            key = gang.queue, gang.user, gang.priority, protection, assignment.shape
            alike[key] = alike.get(key, 0) + times
            if gang.limited_user:
                self.quota.charge_user(self.quota.leaf_of(gang.queue), gang.user, assignment.shape.charge, times)
        for (queue, user, priority, protection, shape), count in alike.items():
            self.users.charge(queue, user, shape.charge, count)
            self.quota.charge(self.quota.leaf_of(queue), priority, protection, shape.charge, count)


def _counted(assignments: Iterable[Assignment]) -> dict[tuple[Shape, AssignmentKind], dict[int, int]]:
    alike: dict[tuple[Shape, AssignmentKind], dict[int, int]] = {}
    for assignment in assignments:
        counts = alike.setdefault((assignment.shape, assignment.kind), {})
        counts[assignment.row] = counts.get(assignment.row, 0) + 1
    return alike
