"""Who belongs to which gang, and what each gang still lacks before it may start."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from gangline.engine.gangs.usage import UsageByQueue
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.gangs import Gang, Minimum
from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Phase, Pod, PodPolicy, Protection
from gangline.model.reasons import Invalid, Reason, SchedulingGated, WaitingForMembers
from gangline.model.resources import Requests
from gangline.model.topologies import Rank

_NO_SIZE = Invalid("no member has the annotation gangline.dev/min-members, so the gang's size is unknown")


class GangIndex:
    """Our own pods, assembled into gangs. After changes, `refresh` assembles again just the gangs that they touched."""

    def __init__(self, queue_of: Callable[[Pod], str], charge_of: Callable[[Pod], Requests]) -> None:
        self.gangs: dict[GangId, Gang] = {}  # those with a waiting or running member
        self.waiting: dict[GangId, Gang] = {}  # those with a waiting member
        self.incomplete: dict[GangId, Gang] = {}  # those that run below their minimum
        self.usage = UsageByQueue()
        self._queue_of, self._charge_of = queue_of, charge_of
        self.outside: set[str] = set()  # nodes that are not in the pool; pods there are neither charged nor evicted
        self._members: dict[GangId, dict[str, Pod]] = {}
        self._owners_created: dict[str, float] = {}
        self._gangs_of_owner: dict[str, dict[str, GangId]] = {}  # by the owner's UID, then by pod
        self._outdated: set[GangId] = set()

    def add(self, pod: Pod) -> None:
        gang = pod.membership.gang
        self._members.setdefault(gang, {})[pod.key] = pod
        self._outdated.add(gang)
        if pod.controller:
            self._gangs_of_owner.setdefault(pod.controller, {})[pod.key] = gang

    def remove(self, pod: Pod) -> None:
        gang = pod.membership.gang
        del self._members[gang][pod.key]
        self._outdated.add(gang)
        if not self._members[gang]:
            del self._members[gang]
        if pod.controller:
            del self._gangs_of_owner[pod.controller][pod.key]
            if not self._gangs_of_owner[pod.controller]:
                del self._gangs_of_owner[pod.controller]

    def set_owner(self, uid: str, created: float | None) -> None:
        """Sets when a Job was created, which is the age of its pods' gang. None forgets the Job."""
        if created is None:
            self._owners_created.pop(uid, None)
        else:
            self._owners_created[uid] = created
        self._outdated.update(self._gangs_of_owner.get(uid, {}).values())

    def outdate_default_queues(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Has the gangs assembled again whose namespace has another default queue than before."""
        moved = {namespace for namespace, _ in before.items() ^ after.items()}
        self._outdated.update(gang for gang in self._members if moved and ("" in moved or gang.namespace in moved))

    def set_outside(self, node: str, is_outside: bool, residents: Iterable[Pod]) -> None:
        """Sets whether a node, with these pods on it, is outside the pool."""
        if is_outside != (node in self.outside):
            self.outside ^= {node}
            self._outdated.update(pod.membership.gang for pod in residents)

    def refresh(self, changes: ClusterChanges) -> list[Gang]:
        """Assembles the outdated gangs, and returns those whose queue, priority, age or protection has changed."""
        moved = []
        for key in self._outdated:
            if self.waiting.pop(key, None):
                changes.gangs.add(key)
            self.incomplete.pop(key, None)
            if old := self.gangs.pop(key, None):
                self.usage.remove(old)
            if gang := self._assemble(key, list(self._members.get(key, {}).values())):
                self.gangs[key] = gang
                self.usage.add(
                    gang, [(pod, self._charge_of(pod)) for pod in gang.running if pod.node not in self.outside]
                )
                if gang.schedulable or gang.blocked:
                    self.waiting[key] = gang
                    changes.gangs.add(key)
                if gang.is_incomplete:
                    self.incomplete[key] = gang
                if old and _eviction_inputs(old) != _eviction_inputs(gang):
                    moved.append(gang)
            changes.queues.update(each.queue for each in (old, gang) if each and each.running)
        self._outdated.clear()
        return moved

    def _assemble(self, gang: GangId, members: list[Pod]) -> Gang | None:
        """The gang that these members make, or None if none of them waits or runs."""
        members.sort(key=_member_order)
        waiting = [pod for pod in members if pod.waits]
        running = [pod for pod in members if pod.occupies and pod.deleted is None]
        live = running + waiting
        if not live:
            return None
        this_run = _of_this_run(members, live)
        finished = [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
        schedulable = [pod for pod in waiting if not pod.blocker and not pod.gates]
        queues = sorted({self._queue_of(pod) for pod in live})
        minimum = _minimum(live + finished, this_run)
        blocked: Reason | None = None
        if waiting and len(queues) > 1:
            blocked = Invalid(f"its members are in different queues, {queues[0]} and {queues[1]}")
        elif waiting:
            blocked = _what_blocks(minimum, running + finished, schedulable, waiting) if minimum else _no_size(waiting)
        owners = [self._owners_created[pod.controller] for pod in live if pod.controller in self._owners_created]
        dated = [pod.membership.created for pod in live if pod.membership.created is not None]
        missing = _missing(minimum, running + finished) if minimum else Minimum()
        return Gang(
            gang,
            priority=max(pod.priority for pod in live),
            created=min(dated or owners or [pod.created for pod in waiting or running]),
            queue=self._queue_of(live[0]),
            policy=_strictest(live),
            min_running=_missing(minimum, finished) if minimum else Minimum(len(running)),
            missing=missing,
            running=tuple(running),
            leaving=tuple(pod for pod in this_run if pod.occupies and pod.deleted is not None),
            schedulable=() if blocked else tuple(schedulable),
            blocked=_blocked_members(gang, waiting, blocked) if blocked or len(schedulable) < len(waiting) else (),
            protection=self._protection(running or waiting),
            waits_since=sorted(pod.created for pod in schedulable)[: missing.total or 1][-1]
            if schedulable
            else math.inf,
        )

    def _protection(self, members: list[Pod]) -> Protection:
        protection = max(pod.policy.protection for pod in members)
        is_outside = bool(self.outside) and any(pod.node in self.outside for pod in members)
        return max(protection, Protection.OUTSIDE) if is_outside else protection


def _eviction_inputs(gang: Gang) -> tuple[object, ...]:
    return gang.queue, gang.priority, gang.created, gang.protection


def _blocked_members(gang: GangId, waiting: list[Pod], blocked: Reason | None) -> tuple[Waiting, ...]:
    """The waiting members that may not be placed, by reason. A pod's own reason comes before its gang's."""
    by_reason: dict[Reason, list[Pod]] = {}
    for pod in waiting:
        if reason := pod.blocker or (SchedulingGated(pod.gates) if pod.gates else blocked):
            by_reason.setdefault(reason, []).append(pod)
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


def _minimum(counted: list[Pod], this_run: list[Pod]) -> Minimum | None:
    """The gang's minimum, or None if no member gives one.

    Where members disagree, the largest figure holds. A role keeps its minimum while its pods are replaced.
    """
    total = max(pod.membership.minimum or 0 for pod in counted)
    roles = dict(counted[0].membership.roles)
    for pod in this_run:
        membership = pod.membership
        if membership.role_minimum:
            roles[membership.role] = max(roles.get(membership.role, 0), membership.role_minimum)
    return Minimum(total, tuple(sorted(roles.items()))) if total else None


def _missing(minimum: Minimum, present: list[Pod]) -> Minimum:
    """How many more members, in all and of each role, the minimum needs beside those present."""
    roles: tuple[tuple[str, int], ...] = ()
    if minimum.roles:
        have = Counter(pod.membership.role for pod in present)
        roles = tuple((role, count - have[role]) for role, count in minimum.roles if count > have[role])
    return Minimum(max(minimum.total - len(present), sum(count for _, count in roles)), roles)


def _what_blocks(minimum: Minimum, started: list[Pod], schedulable: list[Pod], waiting: list[Pod]) -> Reason | None:
    """Why the gang could not reach its minimum even in an empty cluster."""
    present = started + schedulable
    lacking = _missing(minimum, present)
    if not lacking.total:
        return None
    role, wanted = "", minimum.total
    if len(present) >= minimum.total:
        role = lacking.roles[0][0]
        wanted = dict(minimum.roles)[role]
        present, waiting = ([pod for pod in pods if pod.membership.role == role] for pods in (present, waiting))
    gated = sum(bool(pod.gates) and not pod.blocker for pod in waiting)
    return _first_blocker(waiting) or WaitingForMembers(len(present), wanted, gated, role)


def _no_size(waiting: list[Pod]) -> Reason:
    return _first_blocker(waiting) or _NO_SIZE


def _first_blocker(waiting: list[Pod]) -> Reason | None:
    return next((replace(pod.blocker, member=pod.name) for pod in waiting if pod.blocker), None)
