"""Who belongs to which gang, and what each gang still lacks before it may start."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gangline.model.gangs import Gang, Minimum
from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Phase, Pod
from gangline.model.reasons import Invalid, Reason, SchedulingGated, WaitingForMembers

_NO_SIZE = Invalid("no member has the annotation gangline.dev/min-members, so the gang's size is unknown")


class Roster:
    """Holds our own pods only. A gang is assembled again only after one of its members has changed."""

    def __init__(self) -> None:
        self._members: dict[GangId, dict[str, Pod]] = {}
        self._owners_created: dict[str, float] = {}
        self._gangs_of_owner: dict[str, dict[str, GangId]] = {}  # by the owner's UID, then by pod
        self._outdated: set[GangId] = set()
        self._waiting: dict[GangId, Gang] = {}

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
        if created is None:
            self._owners_created.pop(uid, None)
        else:
            self._owners_created[uid] = created
        self._outdated.update(self._gangs_of_owner.get(uid, {}).values())

    def members(self, gang: GangId) -> Iterable[Pod]:
        return self._members.get(gang, {}).values()

    def waiting_gangs(self) -> Mapping[GangId, Gang]:
        for gang in self._outdated:
            if any(pod.waits for pod in self.members(gang)):
                self._waiting[gang] = _assemble(gang, list(self.members(gang)), self._owners_created)
            else:
                self._waiting.pop(gang, None)
        self._outdated.clear()
        return self._waiting


def _assemble(gang: GangId, members: list[Pod], owners_created: Mapping[str, float]) -> Gang:
    waiting = sorted((pod for pod in members if pod.waits), key=_member_order)
    running = [pod for pod in members if pod.occupies and pod.deleted is None]
    live = waiting + running
    this_run = _of_this_run(members, live)
    started = running + [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
    ready = [pod for pod in waiting if not pod.flaw and not pod.gates]
    minimum = _minimum(waiting + started, this_run)
    missing = _missing(minimum, started) if minimum else Minimum()
    blocked = _what_blocks(minimum, started, ready, waiting) if minimum else _no_size(waiting)

    barred: dict[Reason, list[Pod]] = {}
    for pod in waiting if blocked or len(ready) < len(waiting) else ():
        if reason := pod.flaw or (SchedulingGated(pod.gates) if pod.gates else blocked):
            barred.setdefault(reason, []).append(pod)
    owners = [owners_created[pod.controller] for pod in live if pod.controller in owners_created]
    return Gang(
        gang,
        priority=max(pod.priority for pod in live),
        created=min(owners or [pod.created for pod in waiting]),
        missing=missing,
        part_bound=bool(running and missing.total),
        ready=() if blocked else tuple(ready),
        barred=tuple(Waiting(gang, tuple(pods), reason) for reason, pods in barred.items()),
    )


def _member_order(pod: Pod) -> tuple[int, float, int, str]:
    # Shorter names first, so that worker-2 comes before worker-10.
    return -pod.priority, pod.created, len(pod.name), pod.name


def _of_this_run(members: list[Pod], live: list[Pod]) -> list[Pod]:
    """A member whose controller is no live member's is left over from an earlier run."""
    if len(live) == len(members):
        return members
    controllers = {"", *(pod.controller for pod in live)}
    return [pod for pod in members if pod.controller in controllers]


def _minimum(counted: list[Pod], this_run: list[Pod]) -> Minimum | None:
    """Where members disagree, the largest figure holds. A role keeps its minimum while its pods are replaced."""
    total = max(pod.membership.minimum or 0 for pod in counted)
    roles: dict[str, int] = {}
    for pod in this_run:
        membership = pod.membership
        if membership.role_minimum:
            roles[membership.role] = max(roles.get(membership.role, 0), membership.role_minimum)
    return Minimum(total, tuple(sorted(roles.items()))) if total else None


def _missing(minimum: Minimum, present: list[Pod]) -> Minimum:
    roles: tuple[tuple[str, int], ...] = ()
    if minimum.roles:
        have = Counter(pod.membership.role for pod in present)
        roles = tuple((role, count - have[role]) for role, count in minimum.roles if count > have[role])
    return Minimum(max(minimum.total - len(present), sum(count for _, count in roles)), roles)


def _what_blocks(minimum: Minimum, started: list[Pod], ready: list[Pod], waiting: list[Pod]) -> Reason | None:
    """Why the gang could not reach its minimum even in an empty cluster."""
    present = started + ready
    lacking = _missing(minimum, present)
    if not lacking.total:
        return None
    role, wanted = "", minimum.total
    if len(present) >= minimum.total:
        role = lacking.roles[0][0]
        wanted = dict(minimum.roles)[role]
        present, waiting = ([pod for pod in pods if pod.membership.role == role] for pods in (present, waiting))
    gated = sum(bool(pod.gates) and not pod.flaw for pod in waiting)
    return _a_members_flaw(waiting) or WaitingForMembers(len(present), wanted, gated, role)


def _no_size(waiting: list[Pod]) -> Reason:
    return _a_members_flaw(waiting) or _NO_SIZE


def _a_members_flaw(waiting: list[Pod]) -> Reason | None:
    return next((replace(pod.flaw, member=pod.name) for pod in waiting if pod.flaw), None)
