"""Who could be made to give up room on each node, and what protects them from every policy."""

import math
from collections import Counter

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import NO_DISRUPTION, Disruption, Victim
from gangline.engine.tables.log import ChangeLog
from gangline.model.gangs import Gang
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import Requests, add_to
from gangline.model.selectors import matches

_PROTECTIONS = {
    Protection.OUTSIDE: DenialKind.OUTSIDE,
    Protection.SYSTEM: DenialKind.SYSTEM,
    Protection.NOT_PREEMPTIBLE: DenialKind.NOT_PREEMPTIBLE,
}


class Candidates:
    """The possible victims of one pass, whoever the preemptor. They are listed node by node, when first asked for."""

    def __init__(self, context: PassContext) -> None:
        self.protection_ends = math.inf  # when the first `minRuntime` that was met runs out
        self.changed_rows = ChangeLog[int]()  # where `at` may answer otherwise than before, as of the last `catch_up`
        self._context, self._cluster, self._changes = context, context.cluster, context.changes.reader()
        self._seen = len(context.changes)
        self._of_gang: dict[GangId, dict[int, list[Victim]]] = {}  # then by each row where it has a pod
        self._roles: dict[GangId, Counter[str]] = {}
        self._at: dict[int, list[Victim]] = {}
        self._foreign: dict[Assignment, Victim] = {}

    def at(self, row: int) -> list[Victim]:
        """All that have a pod on this node. Do not write to the list."""
        self.catch_up()
        if row not in self._at:
            self._at[row] = self._find_at(row)
        return self._at[row]

    def catch_up(self) -> None:
        """Forgets the victims of the nodes and gangs that the pass has changed."""
        if self._seen == len(self._context.changes):
            return
        self._seen, rows = len(self._context.changes), set[int]()
        for assignment in self._changes.take():
            gang = assignment.pod.membership.gang
            self._roles.pop(gang, None)
            rows.update(self._of_gang.pop(gang, ()), (assignment.row,))
        self.changed_rows += rows
        for row in rows:
            self._at.pop(row, None)

    def forget(self) -> None:
        """Forgets them all, for the reference mode."""
        for kept in (self._of_gang, self._roles, self._at):
            kept.clear()

    def whole(self, gang: Gang) -> Victim | None:
        """A whole gang as a victim, whatever protects it. None if none of its pods runs any more."""
        assignments = self._assignments_of(gang)
        is_running = assignments and assignments[0].kind is AssignmentKind.RUN
        return self._victim(gang, assignments, False, None) if is_running else None

    def planned_part(self, victim: Victim) -> Victim | None:
        """The pods that this pass has placed, as a victim of their own, if this victim has running ones too."""
        planned = victim.planned()
        return (
            self._victim(victim.gang, planned, False, None) if victim.gang and victim.is_running and planned else None
        )

    def is_undeletable(self, victim: Victim) -> bool:
        """Whether the API server has lately refused to delete any of its pods."""
        refused = self._context.feedback.undeletable
        return bool(refused) and any(each.pod.key in refused for each in victim.assignments)

    def keeps_its_minimum(self, gang: Gang, elastic: list[Victim]) -> bool:
        """Whether a gang would still be whole without these elastic pods."""
        self.catch_up()
        if gang.id not in self._roles:
            active = (each for each in self._assignments_of(gang) if each.kind is not AssignmentKind.NOMINATE)
            self._roles[gang.id] = Counter(each.pod.membership.role for each in active)
        roles, minimum = self._roles[gang.id], gang.min_running
        if roles.total() - len(elastic) < minimum.total:
            return False
        if not minimum.roles:
            return True
        lost = Counter(victim.assignments[0].pod.membership.role for victim in elastic)
        return all(roles[role] - lost[role] >= count for role, count in minimum.roles)

    def _find_at(self, row: int) -> list[Victim]:
        found, is_ours = [], self._cluster.is_ours
        gangs = {pod.membership.gang for pod in self._cluster.residents.get(row, {}).values() if is_ours(pod)}
        for each in self._context.by_row.get(row, {}).values():
            if is_ours(each.pod):
                gangs.add(each.pod.membership.gang)
            else:
                victim = Victim((each,), each.shape.charge, None, None, False, NO_DISRUPTION, None, ())
                found.append(self._foreign.setdefault(each, victim))
        for gang in gangs:
            if (by_row := self._of_gang.get(gang)) is None:
                by_row = self._of_gang[gang] = self._by_row(gang)
            found += by_row.get(row, ())
        return found

    def _by_row(self, key: GangId) -> dict[int, list[Victim]]:
        gang = self._cluster.gang_index.gangs.get(key)
        if gang is None or not (assignments := self._assignments_of(gang)):
            return {}
        if len(assignments) == 1 and (only := assignments[0]).kind is not AssignmentKind.BIND:  # as most are
            protection = self._protection(gang, []) if only.kind is AssignmentKind.RUN else None
            return {only.row: [self._victim(gang, assignments, False, protection)]}
        by_row: dict[int, list[Victim]] = {each.row: [] for each in assignments}
        for victim in self._victims_in(gang, assignments):
            # A running gang is in the way only where it runs.
            for row in {each.row for each in victim.running() or victim.assignments}:
                by_row[row].append(victim)
        return by_row

    def _victims_in(self, gang: Gang, assignments: list[Assignment]) -> list[Victim]:
        """Each part of a gang that can go on its own: all of it, what is planned for it, a nominee, an elastic pod."""
        running = [each for each in assignments if each.kind is AssignmentKind.RUN]
        bound = [each for each in assignments if each.kind is AssignmentKind.BIND]
        nominated = assignments[len(running) + len(bound) :]
        protection = self._protection(gang, bound) if running or bound else None
        # What is planned toward a minimum is of no use in part. Without it, a gang bound in part is as it was.
        missing = gang.missing if running or not gang.running else gang.min_running
        is_starting = bool(gang.schedulable and missing.total)
        parts = [assignments] if running else []
        if is_starting and (bound or nominated):
            parts.append(bound + nominated)
        if not is_starting or bound:
            parts += [[each] for each in nominated]
        elastic: list[Assignment] = []
        if len(running) + len(bound) > gang.min_running.total and (len(assignments) > 1 or not parts):
            elastic = bound if is_starting else running + bound

        def victim(part: list[Assignment], is_elastic: bool) -> Victim:
            is_protected = part[0].kind is not AssignmentKind.NOMINATE or gang.part_bound
            return self._victim(gang, part, is_elastic, protection if is_protected else None)

        return [victim(part, False) for part in parts] + [victim([each], True) for each in elastic]

    def _assignments_of(self, gang: Gang) -> list[Assignment]:
        """A gang's pods in the later view: running ones first, and nominated ones last."""
        context, rows, shape_of = self._context, self._cluster.nodes.row_of, self._cluster.shape_of
        running = [
            Assignment(pod, shape_of(pod), rows[pod.node], AssignmentKind.RUN)
            for pod in gang.running
            if pod.key not in context.evictions
        ]
        if planned := context.by_gang.get(gang.id):
            return running + sorted(planned.values(), key=lambda each: each.kind is AssignmentKind.NOMINATE)
        return running

    def _victim(self, gang: Gang, assignments: list[Assignment], is_elastic: bool, protection: Denial | None) -> Victim:
        running = [each for each in assignments if each.kind is AssignmentKind.RUN]
        leaf, disruption = self._context.quota.leaf_of(gang.queue), self._disruption(gang, running, is_elastic)
        budgets = tuple(key for each in running for key in self._budgets_of(each.pod)) if self._cluster.budgets else ()
        return Victim(
            tuple(assignments), _charge_of(assignments), gang, leaf, is_elastic, disruption, protection, budgets
        )

    def _disruption(self, gang: Gang, running: list[Assignment], is_elastic: bool) -> Disruption:
        """What evicting these pods loses. One that we began before a restart loses nothing more, so it is finished."""
        work, time, is_begun = 0.0, 0.0, True
        for each in running:
            seconds = max(self._context.now - max(each.pod.started, gang.policy.checkpointed), 0)
            work, time = work + seconds * each.shape.gpus, time + seconds
            is_begun = is_begun and each.pod.evicted_by_us
        if is_begun:
            return Disruption(pods=len(running))
        return Disruption(gang.priority, not is_elastic, work, len(running), time)

    def _protection(self, gang: Gang, bound: list[Assignment]) -> Denial | None:
        """Why no policy may evict this gang."""
        leaf, now = self._context.quota.leaf_of(gang.queue), self._context.now
        protection = max(gang.protection, *(each.pod.policy.protection for each in bound)) if bound else gang.protection
        if protection:
            return Denial(_PROTECTIONS[protection])
        if leaf.name != gang.queue:
            return Denial(DenialKind.QUEUE_GONE, gang.queue)
        if leaf.min_runtime:
            # It is as old as its minimum, so that neither elastic pods nor their absence keep it young.
            starts = sorted(min(pod.started, now) for pod in gang.running)[: max(gang.min_running.total, 1)]
            if (until := (starts[-1] if starts else now) + leaf.min_runtime) > now:
                self.protection_ends = min(self.protection_ends, until)
                return Denial(DenialKind.MIN_RUNTIME, leaf.name, until=until)
        return None

    def _budgets_of(self, pod: Pod) -> list[str]:
        return [
            key
            for key, budget in self._cluster.budgets.items()
            if budget.namespace == pod.namespace
            and budget.pods is not None
            and matches(budget.pods, pod.labels)
            and pod.name not in budget.disrupted
        ]


def _charge_of(assignments: list[Assignment]) -> Requests:
    if len(assignments) == 1:
        return assignments[0].shape.charge
    charge: dict[str, int] = {}
    for shape, count in Counter(each.shape for each in assignments).items():
        add_to(charge, shape.charge, count)
    return tuple(sorted(charge.items()))
