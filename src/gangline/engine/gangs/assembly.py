"""A gang, from its members as they have been grouped."""

import math
from collections.abc import Callable, Container, Mapping, Sequence

from msgspec.structs import replace

from gangline.engine.gangs.members import has_succeeded, lost_at, unreplaced
from gangline.engine.gangs.minimums import Need, minimum_of, missing_from, need_of
from gangline.engine.gangs.runtimes import enforced_end
from gangline.model.gangs import Gang, Minimum
from gangline.model.plans import Waiting
from gangline.model.pods import FIELD_MANAGER, GangId, Phase, Pod, PodPolicy, Protection
from gangline.model.queues import JobLimits
from gangline.model.reasons import Invalid, Reason, SchedulingGated, WaitingForMembers, WaitingForRoom
from gangline.model.topologies import Rank

_NO_SIZE = Invalid("no member has the annotation gangline.dev/min-members, so the gang's size is unknown")
_HELD = WaitingForRoom(1)  # a placeholder that only holds its node
_NOTHING = Need(Minimum(), None, {}, {})


class Assembler:
    """Makes gangs. It reads the tables that it is given as they are at the time."""

    def __init__(
        self,
        queue_of: Callable[[Pod], str],
        repair_timeout_of: Callable[[Pod], float],
        owners_created: Mapping[str, float],
        outside: set[str],
        limits_of: Callable[[str], JobLimits | None],
    ) -> None:
        self._queue_of, self._repair_timeout_of = queue_of, repair_timeout_of
        self._owners_created, self._outside = owners_created, outside
        self._limits_of = limits_of

    def assemble(self, key: GangId, members: list[Pod]) -> Gang | None:
        """The gang that these members make, or None if none of them waits or runs."""
        members.sort(key=_member_order)
        waiting = [pod for pod in members if pod.waits]
        running = [pod for pod in members if pod.occupies and pod.deleted is None]
        live = running + waiting
        if not live:
            return None
        this_run, facts = _of_this_run(members, live), live[0].membership.facts
        finished = [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
        minimum = minimum_of(live + finished, this_run) if facts.finished is None else Minimum()
        schedulable = [pod for pod in waiting if not pod.blocker and not pod.gates]
        need, awaits = _NOTHING, None
        if minimum is not None:
            need, schedulable, awaits = _need(minimum, facts.essentials, running + finished, schedulable)
        blocked = self._what_blocks(live, waiting, minimum, need) if waiting else None
        owners = [self._owners_created[pod.controller] for pod in live if pod.controller in self._owners_created]
        dated = [pod.membership.created for pod in live if pod.membership.created is not None]
        gang = Gang(
            key,
            priority=max(pod.priority for pod in live),
            created=min(dated or owners or [pod.created for pod in waiting or running]),
            queue=self._queue_of(live[0]),
            policy=_strictest(live if awaits else [pod for pod in live if not pod.holds_for_a_replacement] or live),
            min_running=missing_from(minimum, finished) if minimum is not None else Minimum(len(running)),
            missing=need.missing,
            running=tuple(running),
            leaving=tuple(pod for pod in this_run if pod.occupies and pod.deleted is not None),
            schedulable=() if blocked else tuple(schedulable),
            blocked=_blocked_members(key, waiting, blocked, need, schedulable)
            if blocked or len(schedulable) < len(waiting)
            else (),
            protection=self._protection(running or waiting),
            waits_since=sorted(pod.created for pod in schedulable)[: need.missing.total or 1][-1]
            if schedulable
            else math.inf,
            goes_whole=facts.goes_whole,
            is_finished=facts.finished is not None,
            facts=facts,
            awaits=None if blocked else awaits,
            counted_as=need.counted_as,
            choices=() if blocked or awaits else need.choices,
        )
        if limits := self._limits_of(gang.queue):
            end = enforced_end(gang, limits, self._outside) if limits.enforces_runtime else math.inf
            gang = replace(gang, limited_user=gang.user if limits.user_limit else "", out_of_time_at=end)
        if _has_a_nominated_first_stage(gang.schedulable):
            gang = replace(gang, is_nominated_in_part=True)
        if facts.finished is not None and running:
            return replace(gang, gives_way_at=facts.finished + self._repair_timeout_of(live[0]))
        if running and (len(live) < len(members) or any(pod.stalled < math.inf for pod in running)):
            return self._with_stalls(
                gang, minimum or gang.min_running, members, {pod.key for pod in this_run}, finished
            )
        return gang

    def _what_blocks(self, live: list[Pod], waiting: list[Pod], minimum: Minimum | None, need: Need) -> Reason | None:
        """Why the gang could not reach its minimum even in an empty cluster."""
        queues = sorted({self._queue_of(pod) for pod in live})
        if len(queues) > 1:
            return Invalid(f"its members are in different queues, {queues[0]} and {queues[1]}")
        if minimum is None:
            return _first_blocker(waiting) or _NO_SIZE
        if need.shortage is None:
            return None
        if need.shortage.role:
            waiting = [pod for pod in waiting if pod.membership.role == need.shortage.role]
        gated = sum(bool(pod.gates) and not pod.blocker for pod in waiting)
        return _first_blocker(waiting) or replace(need.shortage, gated=gated)

    def _with_stalls(
        self, gang: Gang, minimum: Minimum, members: list[Pod], this_run: Container[str], finished: list[Pod]
    ) -> Gang:
        """The gang with the time at which it gives way, if it cannot work without members that are stalled."""
        facts, start = gang.facts, min(pod.started for pod in gang.running)
        coming = [pod for pod in gang.waiting() if not pod.holds_for_a_replacement]
        ended = (pod for pod in members if pod.phase is not Phase.ACTIVE and pod.node and not has_succeeded(pod))
        failed = (pod for pod in ended if pod.key in this_run or lost_at(pod) >= start)
        since = [(pod.stalled, pod) for pod in gang.running if pod.stalled < math.inf]
        if not facts.may_have_grown:
            lost = unreplaced(failed, (*gang.running, *finished, *coming))
            since += [(max(lost_at(pod), facts.replacement_due), pod) for pod in lost]
        working = [pod for pod in gang.running if pod.stalled == math.inf]
        essentials = max(facts.essentials, sum(pod.membership.is_essential for pod in gang.running))
        lacking = need_of(minimum, essentials, working + finished + coming, []).missing.total if since else 0
        if not lacking:
            return gang
        # It could work again if only the latest of them recovered, short of as many as it lacks.
        since.sort(key=lambda each: (each[0], each[1].key), reverse=True)
        timeout = self._repair_timeout_of(gang.running[0]) if facts.repair_timeout is None else facts.repair_timeout
        time = since[min(lacking, len(since)) - 1][0] + timeout
        return replace(gang, gives_way_at=time, stalled=tuple(pod for _, pod in since))

    def _protection(self, members: list[Pod]) -> Protection:
        protection = max(pod.policy.protection for pod in members)
        is_outside = bool(self._outside) and any(pod.node in self._outside for pod in members)
        return max(protection, Protection.OUTSIDE) if is_outside else protection


def _has_a_nominated_first_stage(waiting: Sequence[Pod]) -> bool:
    has_later_stages = len(waiting) > 1 and any(pod.is_placeholder and not pod.nominated for pod in waiting)
    return has_later_stages and any(pod.nominated and pod.nominated_by in (FIELD_MANAGER, "") for pod in waiting)


def _need(
    minimum: Minimum, essentials: int, started: list[Pod], placeable: list[Pod]
) -> tuple[Need, list[Pod], WaitingForMembers | None]:
    """What the gang needs, the members that a pass may place, and whom it awaits if those include placeholders.

    The placeholders of lost members are placed only if the minimum needs them. Otherwise they just hold their nodes.
    """
    real = [pod for pod in placeable if not (pod.is_placeholder and pod.holds_for_a_replacement)]
    need, awaits = need_of(minimum, essentials, started, real), None
    if need.shortage and len(real) < len(placeable):
        with_placeholders = need_of(minimum, essentials, started, placeable)
        if not with_placeholders.shortage:
            need, real, awaits = with_placeholders, placeable, need.shortage
    return need, [pod for pod in real if pod.key not in need.unready] if need.unready else real, awaits


def _blocked_members(
    gang: GangId, waiting: list[Pod], blocked: Reason | None, need: Need, schedulable: list[Pod]
) -> tuple[Waiting, ...]:
    """The waiting members that may not be placed, by reason. A pod's own reason comes before its gang's."""
    by_reason: dict[Reason, list[Pod]] = {}
    placeable = () if blocked else {pod.key for pod in schedulable}
    for pod in waiting:
        if pod.key not in placeable:
            reason = pod.blocker or (SchedulingGated(pod.gates) if pod.gates else blocked)
            by_reason.setdefault(reason or need.unready.get(pod.key, _HELD), []).append(pod)
    return tuple(Waiting(gang, tuple(pods), reason) for reason, pods in by_reason.items())


def _strictest(members: list[Pod]) -> PodPolicy:
    """The strictest of the members' policies, field by field."""
    policies = {pod.policy for pod in members}
    if len(policies) == 1:
        return members[0].policy
    return PodPolicy(
        max(each.queue for each in policies),
        max(each.protection for each in policies),
        all(each.may_evict for each in policies),
        max(each.checkpointed for each in policies),
        max(each.runtime for each in policies),
        any(each.is_service for each in policies),
        all(each.comes_back for each in policies),
        any(each.do_not_disrupt for each in policies),
        max(each.grace for each in policies),
        max(each.user for each in policies),
        all(each.ends_itself for each in policies),
    )


def _member_order(pod: Pod) -> tuple[int, Rank, float, int, str]:
    # Shorter names first, so that worker-2 comes before worker-10.
    return -pod.priority, pod.rank or ("", -1), pod.created, len(pod.name), pod.name


def _of_this_run(members: list[Pod], live: list[Pod]) -> list[Pod]:
    """The members that are not left over from an earlier run, as is one whose controller is no live member's."""
    if len(live) == len(members):
        return members
    controllers = {"", *(pod.controller for pod in live)}
    return [pod for pod in members if pod.controller in controllers or pod.membership.is_of_this_run]


def _first_blocker(waiting: list[Pod]) -> Reason | None:
    return next((replace(pod.blocker, member=pod.name) for pod in waiting if pod.blocker), None)
