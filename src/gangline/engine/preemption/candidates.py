"""Who could be made to give up room, and what protects them.

A victim is one spare or a whole gang. It may include pods that this pass has only planned to bind or nominate:
those are withdrawn, not evicted, which costs nothing.
"""

import math
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, Draft
from gangline.engine.plugins.packing import gpus_in
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gangs import Gang
from gangline.model.plans import Feedback
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import Requests, add_to
from gangline.model.selectors import matches

_PROTECTIONS = {
    Protection.OUTSIDE: DenialKind.OUTSIDE,
    Protection.SYSTEM: DenialKind.SYSTEM,
    Protection.NOT_PREEMPTIBLE: DenialKind.NOT_PREEMPTIBLE,
}


class Harm(NamedTuple):
    """Compared in this order: the less, the better a victim."""

    priority: float = -math.inf
    is_whole: bool = False
    work_lost: float = 0  # GPU-seconds
    pods: int = 0
    time_lost: float = 0


NO_HARM = Harm()


class Victim(Struct, eq=False):
    seats: tuple[Assignment, ...]
    size: Requests
    gang: Gang | None  # None for another scheduler's nominee
    leaf: QuotaNode | None
    is_spare: bool
    harm: Harm
    protected_by: Denial | None
    budgets: tuple[str, ...]  # a disruption budget, once for each of its pods that would be evicted
    # From its first seat:
    name: str = ""
    evicts: bool = False
    is_hold: bool = False

    def __post_init__(self) -> None:
        first = self.seats[0]
        self.name, self.evicts, self.is_hold = (
            first.pod.key,
            first.kind is AssignmentKind.RUN,
            first.kind is AssignmentKind.NOMINATE,
        )


class Victims:
    def __init__(self, draft: Draft, now: float, restraints: Feedback) -> None:
        self.draft, self.restraints = draft, restraints
        self.disruptions_left = Counter({key: budget.allowed for key, budget in draft.cluster.budgets.items()})
        self.expires = math.inf  # when the first protection that was met runs out
        self.delay_ends = math.inf
        self._cluster, self.now = draft.cluster, now
        self._of_gang: dict[GangId, dict[int, list[Victim]]] = {}  # then by each row where it has a seat
        self._roles: dict[GangId, Counter[str]] = {}
        self._at: dict[int, list[Victim]] = {}
        self._foreign: dict[Assignment, Victim] = {}
        self._changed: set[int] = set()

    def at(self, row: int) -> list[Victim]:
        """All that have a pod on this node. Do not write to the list."""
        self._follow_the_draft()
        if row not in self._at:
            self._at[row] = self._find_at(row)
        return self._at[row]

    def forget(self) -> None:
        for kept in (self._of_gang, self._roles, self._at):
            kept.clear()

    def take_changed_rows(self) -> list[int]:
        """Where `at` may answer otherwise than before the last call."""
        self._follow_the_draft()
        rows, self._changed = list(self._changed), set()
        return rows

    def whole(self, gang: Gang) -> Victim | None:
        """None if none of its pods runs any more."""
        seats = self._seats(gang)
        return self._victim(gang, seats, False, None) if seats and seats[0].kind is AssignmentKind.RUN else None

    def planned_part(self, victim: Victim) -> Victim | None:
        """Of a victim that has both running pods and pods that this pass has placed: the latter alone."""
        planned = [seat for seat in victim.seats if seat.kind is not AssignmentKind.RUN]
        return self._victim(victim.gang, planned, False, None) if victim.gang and victim.evicts and planned else None

    def bar_on(self, gang: Gang) -> Denial | None:
        """Why no running pod may be evicted for this gang just now, whatever its rights."""
        settings = self._cluster.settings
        if bar := self.bar_on_all(gang.id):
            return bar
        if gang.schedulable and (until := min(gang.waits_since, self.now) + settings.eviction_delay) > self.now:
            return Denial(DenialKind.DELAYED, until=until)
        return None

    def note_refusal(self, gang: Gang) -> None:
        if gang.policy.may_evict and (bar := self.bar_on(gang)) and bar.kind is DenialKind.DELAYED:
            self.delay_ends = min(self.delay_ends, bar.until)

    def bar_on_all(self, taker: GangId) -> Denial | None:
        """The bars that keep an incomplete gang on its nodes as well."""
        if self._cluster.settings.pause_evictions:
            return Denial(DenialKind.PAUSED)
        if taker in self.restraints.takers:
            return Denial(DenialKind.WOULD_LOSE_ROOM)
        is_rationed = self.restraints.only is not None and taker not in self.restraints.only
        return Denial(DenialKind.RATIONED) if is_rationed else None

    def has_overrun(self, victim: Victim, since: float) -> bool:
        """Whether it started no earlier than this, and is past its declared runtime."""
        running = [seat.pod for seat in victim.seats if seat.kind is AssignmentKind.RUN]
        return bool(running) and all(since <= pod.started < self.now - pod.policy.runtime for pod in running)

    def is_undeletable(self, victim: Victim) -> bool:
        return bool(self.restraints.victims) and any(seat.pod.key in self.restraints.victims for seat in victim.seats)

    def can_spare(self, gang: Gang, spares: list[Victim]) -> bool:
        """Whether the gang keeps its minimum without these."""
        self._follow_the_draft()
        key = gang.id
        if key not in self._roles:
            active = (seat for seat in self._seats(gang) if seat.kind is not AssignmentKind.NOMINATE)
            self._roles[key] = Counter(seat.pod.membership.role for seat in active)
        if not gang.min_running.roles:
            return self._roles[key].total() - len(spares) >= gang.min_running.total
        roles = self._roles[key].copy()
        roles.subtract(spare.seats[0].pod.membership.role for spare in spares)
        return roles.total() >= gang.min_running.total and all(
            roles[role] >= count for role, count in gang.min_running.roles
        )

    def _follow_the_draft(self) -> None:
        gangs, rows = self.draft.edited_gangs, self.draft.edited_rows
        while gangs:
            key = gangs.pop()
            self._roles.pop(key, None)
            rows.update(self._of_gang.pop(key, ()))
        self._changed |= rows
        while rows:
            self._at.pop(rows.pop(), None)

    def _find_at(self, row: int) -> list[Victim]:
        found, is_ours = [], self._cluster.is_ours
        gangs = {pod.membership.gang for pod in self._cluster.residents.get(row, {}).values() if is_ours(pod)}
        for seat in self.draft.by_row.get(row, {}).values():
            if is_ours(seat.pod):
                gangs.add(seat.pod.membership.gang)
            else:
                victim = Victim((seat,), seat.shape.requests, None, None, False, NO_HARM, None, ())
                found.append(self._foreign.setdefault(seat, victim))
        for gang in gangs:
            if (by_row := self._of_gang.get(gang)) is None:
                by_row = self._of_gang[gang] = self._by_row(gang)
            found += by_row.get(row, ())
        return found

    def _by_row(self, key: GangId) -> dict[int, list[Victim]]:
        gang = self._cluster.gang_index.gangs.get(key)
        if gang is None or not (seats := self._seats(gang)):
            return {}
        if len(seats) == 1 and seats[0].kind is not AssignmentKind.BIND:  # as most are
            shield = self._protection(gang, []) if seats[0].kind is AssignmentKind.RUN else None
            return {seats[0].row: [self._victim(gang, seats, False, shield)]}
        by_row: dict[int, list[Victim]] = {seat.row: [] for seat in seats}
        for victim in self._all_of(gang, seats):
            # A running gang is in the way only where it runs.
            for row in {seat.row for seat in victim.seats if seat.kind is AssignmentKind.RUN or not victim.evicts}:
                by_row[row].append(victim)
        return by_row

    def _all_of(self, gang: Gang, seats: list[Assignment]) -> list[Victim]:
        running = [seat for seat in seats if seat.kind is AssignmentKind.RUN]
        bound = [seat for seat in seats if seat.kind is AssignmentKind.BIND]
        held = seats[len(running) + len(bound) :]
        shield = self._protection(gang, bound) if running or bound else None
        parts = [(seats, False)] if running else []
        # What is planned toward a minimum is of no use in part. Without it, a gang bound in part is as it was.
        is_starting = bool(
            gang.schedulable and (gang.missing.total if running or not gang.running else gang.min_running.total)
        )
        if is_starting and (bound or held):
            parts.append((bound + held, False))
        if not is_starting or bound:
            parts += [([seat], False) for seat in held]
        if len(running) + len(bound) > gang.min_running.total and (len(seats) > 1 or not parts):
            parts += [([seat], True) for seat in (bound if is_starting else running + bound)]
        return [
            self._victim(
                gang, part, is_spare, shield if part[0].kind is not AssignmentKind.NOMINATE or gang.part_bound else None
            )
            for part, is_spare in parts
        ]

    def _seats(self, gang: Gang) -> list[Assignment]:
        """Running ones first, held ones last."""
        rows, shape_of = self._cluster.nodes.row_of, self._cluster.shape_of
        running = [
            Assignment(p, shape_of(p), rows[p.node], AssignmentKind.RUN)
            for p in gang.running
            if p.key not in self.draft.evictions
        ]
        planned = self.draft.by_gang.get(gang.id)
        return (
            running + sorted(planned.values(), key=lambda seat: seat.kind is AssignmentKind.NOMINATE)
            if planned
            else running
        )

    def _victim(self, gang: Gang, seats: list[Assignment], is_spare: bool, protected_by: Denial | None) -> Victim:
        running = [seat.pod for seat in seats if seat.kind is AssignmentKind.RUN]
        leaf = self.draft.books.leaf_of(gang.queue)
        budgets = tuple(key for pod in running for key in self._budgets_of(pod)) if self._cluster.budgets else ()
        harm = self._harm(gang, running, is_spare)
        return Victim(tuple(seats), _size_of(seats), gang, leaf, is_spare, harm, protected_by, budgets)

    def _harm(self, gang: Gang, running: list[Pod], is_spare: bool) -> Harm:
        """An eviction that we began before a restart is finished, in preference to beginning another."""
        work, time, is_begun = 0.0, 0.0, True
        for pod in running:
            seconds, requests = max(self.now - max(pod.started, gang.policy.checkpointed), 0), pod.spec.requests
            work, time = work + seconds * gpus_in(requests, self._cluster.nodes), time + seconds
            is_begun = is_begun and pod.evicted_by_us
        return Harm(pods=len(running)) if is_begun else Harm(gang.priority, not is_spare, work, len(running), time)

    def _protection(self, gang: Gang, bound: list[Assignment]) -> Denial | None:
        leaf = self.draft.books.leaf_of(gang.queue)
        if (
            protection := max(gang.protection, *(seat.pod.policy.protection for seat in bound))
            if bound
            else gang.protection
        ):
            return Denial(_PROTECTIONS[protection])
        if leaf.name != gang.queue:
            return Denial(DenialKind.QUEUE_GONE, gang.queue)
        if min_runtime := leaf.min_runtime:
            # It is as old as its minimum, so that neither spares nor their absence keep it young.
            starts = sorted(min(pod.started, self.now) for pod in gang.running)[: max(gang.min_running.total, 1)]
            if (until := (starts[-1] if starts else self.now) + min_runtime) > self.now:
                self.expires = min(self.expires, until)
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


def _size_of(seats: list[Assignment]) -> Requests:
    if len(seats) == 1:
        return seats[0].shape.requests
    size: dict[str, int] = {}
    for shape, count in Counter(seat.shape for seat in seats).items():
        add_to(size, shape.requests, count)
    return tuple(sorted(size.items()))
