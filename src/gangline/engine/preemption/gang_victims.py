"""The victims that one gang offers: all of it and each part, what each would lose, and what protects them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import NO_DISRUPTION, Disruption, Victim
from gangline.engine.preemption.held_room import HeldRoom
from gangline.engine.quota.freed import VictimCharge
from gangline.model.gangs import Gang
from gangline.model.pods import Protection
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import Requests, add_to

_PROTECTIONS = {
    Protection.OUTSIDE: DenialKind.OUTSIDE,
    Protection.SYSTEM: DenialKind.SYSTEM,
    Protection.NOT_PREEMPTIBLE: DenialKind.NOT_PREEMPTIBLE,
}

_Part = list[Assignment]


class GangVictims:
    """One gang's pods in the later view, from which its victims are made."""

    def __init__(self, context: PassContext, held: HeldRoom, gang: Gang) -> None:
        self._context, self._held, self._gang = context, held, gang
        self._leaf, self._gives_way = context.quota.leaf_of(gang.queue), gang.id in context.giving_way
        # When the time alone next changes its victims.
        self.valid_until = gang.gives_way_at if gang.gives_way_at > context.now else math.inf
        rows, shape_of = context.nodes.row_of, context.cluster.shape_of
        self.running = [
            Assignment(pod, shape_of(pod), rows[pod.node], AssignmentKind.RUN)
            for pod in gang.running
            if pod.key not in context.evictions
        ]
        self.bound: _Part = []
        self.nominated: _Part = []
        for each in context.by_gang[gang.id].values() if gang.id in context.by_gang else ():
            (self.bound if each.kind is AssignmentKind.BIND else self.nominated).append(each)

    def by_row(self) -> dict[int, list[Victim]]:
        """Its victims, under each row where they are in the way. A running gang is so only where it runs."""
        if len(self.running) == 1 and not self.bound and not self.nominated:  # as most are
            return {self.running[0].row: [self.victim(self.running, self._gang.is_finished, self._protection())]}
        if len(self.nominated) == 1 and not self.bound and not self._gang.running and self._gang.missing.total:
            return {self.nominated[0].row: [self.victim(self.nominated, not self._gang.schedulable, None)]}
        by_row: dict[int, list[Victim]] = {each.row: [] for each in self.running + self.bound + self.nominated}
        for victim in self._victims():
            for row in {each.row for each in victim.running() or victim.assignments}:
                by_row[row].append(victim)
        return by_row

    def roles(self) -> Counter[str]:
        """How many of its members of each role run or are bound."""
        return Counter(each.pod.membership.role for each in self.running + self.bound)

    def victim(self, part: _Part, is_part: bool, protection: Denial | None, minimum: _Part | None = None) -> Victim:
        """Some of its pods as a victim. `minimum` is those of them that are not elastic, if any are."""
        running = [each for each in part if each.kind is AssignmentKind.RUN]
        total, budgets = _charge_of(part), self._context.cluster.budgets
        charge = VictimCharge(total, total if minimum is None else _charge_of(minimum), self._gang.limited_user)
        lowered = (key for each in running for key in budgets.lowered_by(each.pod))
        if running:
            disruption = self._disruption(running, not is_part)
        elif self.running and not is_part:  # without this room, it stays below its minimum and is evicted in the end
            disruption = self._disruption(self.running, True)
        else:
            disruption = self._held.cost_of(self._gang.id, part) if self.nominated else NO_DISRUPTION
        keys = tuple(lowered) if budgets.allowed and not self._gang.is_evicted_in_part else ()
        return Victim(
            tuple(part), charge, self._gang, self._leaf, is_part, disruption, protection, keys, self._gives_way
        )

    def _victims(self) -> list[Victim]:
        gang, running, bound, nominated = self._gang, self.running, self.bound, self.nominated
        protection = self._protection() if running or bound else None
        # What is planned toward a minimum is of no use in part. Without it, a gang bound in part is as it was.
        missing = gang.missing if running or not gang.running else gang.min_running
        is_starting = bool(gang.schedulable and missing.total)
        elastic = self._elastic_parts(bound if is_starting else running + bound)
        if not is_starting or bound:
            elastic += _by_subgroup(nominated)
        wholes = [running + bound + nominated] if running and not gang.is_finished else []
        if is_starting and (bound or nominated):
            wholes.append(bound + nominated)
        # A gang with no minimum left has one pod that is both all of it and a part.
        parts = [part for part in elastic if not wholes or len(part) < len(wholes[0])]
        needless = self._beyond_the_minimum(parts) if wholes else set()

        def protection_of(part: _Part) -> Denial | None:
            return protection if part[0].kind is not AssignmentKind.NOMINATE or gang.part_bound else None

        return [
            *(
                self.victim(
                    whole, False, protection_of(whole), [each for each in whole if each not in needless] or None
                )
                for whole in wholes
            ),
            *(self.victim(part, True, protection_of(part)) for part in parts),
        ]

    def _elastic_parts(self, members: _Part) -> list[_Part]:
        """The pods and subgroups among these, any one of which it could do without."""
        gang = self._gang
        if gang.is_finished:
            return [[each] for each in members]
        if len(self.running) + len(self.bound) <= gang.min_running.total:
            return []
        roles = self.roles()
        return [
            part
            for part in _by_subgroup(members)
            if not (gang.goes_whole and part[0].kind is AssignmentKind.RUN)
            and not any(each.pod.membership.is_essential for each in part)
            and keeps_its_minimum(gang, roles, part)
        ]

    def _beyond_the_minimum(self, parts: list[_Part]) -> set[Assignment]:
        """The pods of as many parts as could all go, the largest first."""
        needless, roles = set[Assignment](), self.roles()
        for part in sorted(parts, key=lambda part: (-sum(each.shape.gpus for each in part), part[0].pod.key)):
            if part[0].kind is AssignmentKind.NOMINATE:
                needless.update(part)
            elif keeps_its_minimum(self._gang, roles, part):
                needless.update(part)
                roles.subtract(each.pod.membership.role for each in part)
        return needless

    def _disruption(self, running: _Part, is_whole_gang: bool) -> Disruption:
        """What evicting these pods loses. An eviction that we began before a restart loses nothing more."""
        gang, leaf, now = self._gang, self._leaf, self._context.now
        if self._gives_way or gang.is_finished or gang.is_evicted_in_part:
            return Disruption(pods=len(running))
        gpus, starts_by_gpu, begun, starts, grace = 0.0, 0.0, 0, 0.0, 0.0
        is_to_be_spared = leaf.is_implicit  # its queue would not take it again
        for each in running:
            policy, start = each.pod.policy, max(each.pod.started, gang.policy.checkpointed)
            grace = max(grace, policy.grace)
            is_to_be_spared = is_to_be_spared or policy.do_not_disrupt or not policy.comes_back
            if start > now:
                self.valid_until = min(self.valid_until, start)
            else:
                gpus, starts_by_gpu = gpus + each.shape.cards, starts_by_gpu + start * each.shape.cards
                begun, starts = begun + 1, starts + start
        if all(each.pod.evicted_by_us for each in running):  # chosen before, and so first again
            return Disruption(pods=len(running), gpus=gpus, starts_by_gpu=starts_by_gpu, begun=begun, starts=starts)
        grace = grace if leaf.max_grace_period is None else min(grace, leaf.max_grace_period)
        return Disruption(True, is_to_be_spared, is_whole_gang, len(running), grace, gpus, starts_by_gpu, begun, starts)

    def _protection(self) -> Denial | None:
        """Why no policy may evict this gang."""
        gang, leaf, now = self._gang, self._leaf, self._context.now
        if protection := max([gang.protection, *(each.pod.policy.protection for each in self.bound)]):
            return Denial(_PROTECTIONS[protection])
        if self._gives_way:
            return None
        if leaf.name != gang.queue:
            return Denial(DenialKind.QUEUE_GONE, gang.queue)
        if leaf.min_runtime and not gang.is_finished:
            # It is as old as its minimum, so that neither elastic pods nor their absence keep it young.
            starts = sorted(pod.started for pod in gang.running)[: max(gang.min_running.total, 1)]
            start = starts[-1] if starts else now
            if (until := min(start, now) + leaf.min_runtime) > now:
                self.valid_until = min(self.valid_until, now if start > now else until)
                return Denial(DenialKind.MIN_RUNTIME, leaf.name, until=until)
        return None


def keeps_its_minimum(gang: Gang, roles: Counter[str], going: Sequence[Assignment]) -> bool:
    """Whether a gang with so many members of each role would still be whole without these."""
    minimum = gang.min_running
    if roles.total() - len(going) < minimum.total:
        return False
    if not minimum.roles:
        return True
    lost = Counter(each.pod.membership.role for each in going)
    return all(roles[role] - lost[role] >= count for role, count in minimum.roles)


def _by_subgroup(members: Iterable[Assignment]) -> list[_Part]:
    parts: dict[tuple[str, str], _Part] = {}
    for each in members:
        subgroup = each.pod.membership.subgroup
        parts.setdefault((subgroup, "" if subgroup else each.pod.key), []).append(each)
    return list(parts.values())


def _charge_of(assignments: _Part) -> Requests:
    if len(assignments) == 1:
        return assignments[0].shape.charge
    charge: dict[str, int] = {}
    for shape, count in Counter(each.shape for each in assignments).items():
        add_to(charge, shape.charge, count)
    return tuple(sorted(charge.items()))
