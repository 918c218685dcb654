"""A gang's members, and what follows from them by docs/guides/gangs.md."""

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from gangline.model.pods import Phase, Pod, Protection
from tests.oracle import require


class Gang:
    """The pods of one gang, in any state. Those without a live member have no queue, priority or age."""

    def __init__(self, members: Sequence[Pod], default_queue: str, owners_created: Mapping[str, float]) -> None:
        self.id, self.members = members[0].membership.gang, members
        active = [pod for pod in members if pod.phase is Phase.ACTIVE]
        self.live = [pod for pod in active if pod.deleted is None]
        self.facts = (self.live or members)[0].membership.facts
        self.running = [pod for pod in self.live if pod.node]
        self.waiting = [pod for pod in self.live if not pod.node]  # with placeholders
        self.placeable = [pod for pod in self.waiting if not pod.gates and not pod.blocker]

        controllers = {"", *(pod.controller for pod in self.live if not pod.is_placeholder)}
        this_run = [pod for pod in members if pod.controller in controllers or pod.membership.is_of_this_run]
        self.succeeded = [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
        self.terminating = [pod for pod in this_run if pod.phase is Phase.ACTIVE and pod.node and pod.deleted]
        self._this_run = this_run

        self.queues = {pod.policy.queue or default_queue for pod in self.live}
        first = min(self.live or members, key=lambda pod: (-pod.priority, pod.created, len(pod.name), pod.name))
        self.queue, self.priority = first.policy.queue or default_queue, first.priority
        self.may_evict = all(pod.policy.may_evict for pod in self.live)
        self.protection = max((pod.policy.protection for pod in self.running), default=Protection.NONE)
        self.created = min(
            [pod.membership.created for pod in self.live if pod.membership.created is not None]
            or [owners_created[pod.controller] for pod in self.live if pod.controller in owners_created]
            or [pod.created for pod in self.waiting or members]
        )

    def minimum(self, with_placeholders: bool = False) -> tuple[int, Counter[str]]:
        """How many members it needs in all, and of each role. Where members disagree, the largest figure holds."""
        live = [pod for pod in self.live if with_placeholders or not pod.is_placeholder]
        roles: Counter[str] = Counter()
        for listed in {pod.membership.roles for pod in live}:
            roles |= Counter(dict(listed))
        for pod in self._this_run:
            if (
                pod.membership.role_minimum
                and (with_placeholders or not pod.is_placeholder)
                and not self._is_growth(pod)
            ):
                roles[pod.membership.role] = max(roles[pod.membership.role], pod.membership.role_minimum)
        givers = [pod for pod in live + self.succeeded if pod.membership.minimum]
        original = [pod for pod in givers if not self._is_growth(pod)]
        return max((pod.membership.minimum for pod in original or givers), default=0), roles

    def _is_growth(self, pod: Pod) -> bool:
        """Whether it was added, after the gang had started, to a role that the gang had then."""
        start = min((each.started for each in self.running), default=math.inf)
        if pod.is_placeholder or pod.created <= start:
            return False
        return any(each.created <= start and each.membership.role == pod.membership.role for each in self._this_run)

    def missing(self, present: Collection[Pod], with_placeholders: bool = False) -> int:
        """How many members it lacks with these and those that have succeeded."""
        total, roles = self.minimum(with_placeholders)
        have = Counter(pod.membership.role for pod in (*present, *self.succeeded))
        return max(total - have.total(), (roles - have).total())

    def is_whole(self, starting: Container[str] = (), evicted: Container[str] = ()) -> bool:
        """Whether it has its minimum once these pods have started and those have gone."""
        present = [pod for pod in self.running if pod.key not in evicted]
        present += [pod for pod in self.waiting if pod.key in starting and not pod.is_placeholder]
        if self.facts.finished is not None:
            return True
        essential = sum(pod.membership.is_essential for pod in present + self.succeeded)
        could_have = sum(p.membership.is_essential and not p.is_placeholder for p in self.running + self.placeable)
        broken = self.broken_subgroups(present)
        counted = [pod for pod in present if pod.membership.subgroup not in broken]
        return (
            self.minimum()[0] > 0 and not self.missing(counted) and essential >= max(could_have, self.facts.essentials)
        )

    def has_minimum(self, present: Collection[Pod]) -> bool:
        """Whether these members, of which some may be placeholders, are all that it needs."""
        broken, keys = self.broken_subgroups(present), {pod.key for pod in present}
        has_essentials = all(pod.key in keys for pod in self.running + self.placeable if pod.membership.is_essential)
        counted = [pod for pod in present if pod.membership.subgroup not in broken]
        return has_essentials and not self.missing(counted, with_placeholders=True)

    def units(self, pods: Iterable[Pod]) -> list[list[Pod]]:
        """These members, in the smallest lots in which they could start or go: subgroups, and single pods."""
        units: dict[tuple[str, str], list[Pod]] = {}
        for pod in pods:
            subgroup = pod.membership.subgroup if self.facts.finished is None else ""
            units.setdefault((subgroup, "" if subgroup else pod.key), []).append(pod)
        return list(units.values())

    def can_lose(self, evicted: Container[str], starting: Container[str] = ()) -> bool:
        """Whether these running members are elastic, so that the others may stay when they go."""
        if self.facts.finished is not None:
            return True
        is_split = any(len({pod.key in evicted for pod in unit}) > 1 for unit in self.units(self.running))
        is_essential = any(pod.membership.is_essential and pod.key in evicted for pod in self.running)
        return not (self.facts.goes_whole or is_split or is_essential) and self.is_whole(starting, evicted)

    def elastic_among(self, pods: Sequence[Pod], resource: str) -> list[Pod]:
        """As many as can go singly, if these are all that is left of it. Those that use the least go first."""
        gone = {pod.key for pod in self.running} - {pod.key for pod in pods}
        elastic: list[Pod] = []
        for unit in sorted(
            self.units(pods), key=lambda unit: sum(dict(p.spec.requests).get(resource, 0) for p in unit)
        ):
            if len(elastic + unit) < len(pods) and self.can_lose(gone | {pod.key for pod in elastic + unit}):
                elastic += unit
        return elastic

    def gives_way(self, now: float, timeout: float) -> bool:
        """Whether it has done no work for its queue's `repairTimeout`, or for its own."""
        if self.facts.finished is not None:
            return self.facts.finished + timeout <= now
        since = now - (timeout if self.facts.repair_timeout is None else self.facts.repair_timeout)
        working = [pod for pod in self.running if pod.stalled > since]
        coming = [pod for pod in self.waiting if not pod.holds_for_a_replacement]
        has_failed = self.facts.replacement_due <= since and self._has_lost_one_by(since, self.running + coming)
        essentials = sum(pod.membership.is_essential for pod in working + coming + self.succeeded)
        is_short = essentials < self.facts.essentials or not self.has_minimum(working + coming)
        return (has_failed or len(working) < len(self.running)) and (is_short or not self.minimum()[0])

    def _has_lost_one_by(self, time: float, live: Sequence[Pod]) -> bool:
        """Whether a member had failed by then, and fewer of its role have been made since than have failed."""
        failed = [
            pod for pod in self.members if pod.node and pod.phase is not Phase.ACTIVE and pod not in self.succeeded
        ]

        def is_replaced(lost: Pod) -> bool:
            role, ended = lost.membership.role, lost.ended
            made = sum(pod.membership.role == role and pod.created >= ended for pod in (*live, *self.succeeded))
            return made >= sum(pod.membership.role == role and pod.ended >= ended for pod in failed)

        return any(pod.ended <= time and not is_replaced(pod) for pod in failed)

    def broken_subgroups(self, present: Collection[Pod]) -> set[str]:
        """The subgroups of which these members, and those that have succeeded, are only a part."""
        members = [pod.membership for pod in (*present, *self.succeeded) if pod.membership.subgroup]
        have = Counter(each.subgroup for each in members)
        return {each.subgroup for each in members if have[each.subgroup] < each.subgroup_size}

    def check_binds(self, bound: Container[str], evicted: Container[str]) -> None:
        """A minimum starts whole, and so does a subgroup. What may be growth starts singly."""
        starting = [pod for pod in self.waiting if pod.key in bound]
        may_grow = self.facts.may_have_grown and any(pod.key not in evicted for pod in self.running)
        require(may_grow or self.is_whole(bound, evicted), f"gang {self.id} is bound in part")
        broken = self.broken_subgroups([pod for pod in self.running if pod.key not in evicted] + starting)
        require(
            not any(pod.membership.subgroup in broken for pod in starting), f"a subgroup of {self.id} is bound in part"
        )

    def repair_deadlines(self, timeout: float, stuck_after: float) -> list[float]:
        """The times from which it may be evicted for being below its minimum, given its queue's `repairTimeout`."""
        if self.facts.may_have_grown:
            return []
        timeout, deadlines = timeout if self.facts.repair_timeout is None else self.facts.repair_timeout, []
        if waiting := [pod for pod in self.waiting if not pod.is_placeholder and not pod.gates]:
            times = [time for pod in waiting for time in (pod.created, pod.ungated)]
            deadlines.append(max(*times, *(pod.started for pod in self.running)) + timeout)
        if not self.is_whole({pod.key for pod in self.placeable}):
            deadlines += [pod.deleted + max(timeout, stuck_after) for pod in self.terminating]
        return deadlines

    def was_being_evicted(self) -> bool:
        """Whether a restart left it in part: all that runs is marked, and a member is going or none waits."""
        is_marked = bool(self.running) and all(pod.evicted_by_us for pod in self.running)
        return (
            is_marked and not self.is_whole() and (any(p.evicted_by_us for p in self.terminating) or not self.waiting)
        )

    def waits_since(self) -> float:
        """When the last member that its minimum needs was created."""
        needed = max(self.missing(self.running, with_placeholders=True), 1)
        return max(sorted(pod.created for pod in self.placeable)[:needed], default=math.inf)

    def runs_since(self) -> float:
        """When the last member that its minimum needs started."""
        needed = max(self.missing(()), 1) if self.minimum()[0] else len(self.running)
        return max(sorted(pod.started for pod in self.running)[:needed])
