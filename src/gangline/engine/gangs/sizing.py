"""How many members a gang needs now, by its PodGroup, its workload or its controller."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.engine.gangs import stages
from gangline.engine.gangs.members import counts, has_succeeded, part_of
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.engine.gangs.stages import Placeholder, Quorum
from gangline.engine.gangs.surroundings import Clock, Surroundings
from gangline.model.owners import Part, PodGroup
from gangline.model.reasons import Blocker, Invalid, Unsupported


@dataclass(slots=True)
class Size:
    """A gang's minimum, less the members that have come and gone and those that cannot exist yet."""

    minimum: int | None = None  # None leaves each pod's own, and 0 makes each a gang of one
    roles: dict[str, int] = field(default_factory=dict)
    # What its owner says that it must keep in all. It is 0 if the pods say that themselves, and so no edit changes it.
    declared: int = 0
    quorum: Quorum = field(default_factory=Quorum)  # by the workload's parts
    placeholders: list[Placeholder] = field(default_factory=list)
    cannot_fit: bool = False  # a first stage without GPUs runs, and the empty cluster has no room for the rest
    blocker: Blocker | None = None


class Sizing:
    """Works out the `Size` of one owner group's gang."""

    def __init__(self, owners: OwnerGroup, surroundings: Surroundings, clock: Clock, timeout: float) -> None:
        self.reads_nodes = False
        self._owners, self._surroundings, self._clock, self._timeout = owners, surroundings, clock, timeout
        self._members, self._own = owners.members, owners.own_minimum()
        self._kept = tuple(part if part.keeps is None else replace(part, minimum=part.keeps) for part in owners.parts)
        self._parts = self._kept if owners.running else owners.parts

    def size(self) -> Size:
        link, group = self._owners.link, self._owners.group
        if group and group.omits_subgroups and self._owners.parts:
            size = self._by_workload()  # KAI's pod-grouper writes such a group for a JobSet that starts in order
        elif group:
            size = self._by_group(group)
        elif link.group:
            # Volcano makes a job's PodGroup anew when it restarts it, and its room must be held meanwhile.
            size = self._by_workload() if self._owners.parts else Size()
            size.blocker, size.placeholders = Invalid(f"its {link.group} does not exist"), []
        else:
            size = self._by_workload() if link.workload_gang == link.owner_group else self._by_controller()
        size.blocker = size.blocker or self._unsupported_later(size)
        later = {part.role for part in self._parts if part.after_ready}
        if self._owners.running and (waiting := [p for p in self._owners.live if p.waits and part_of(p) in later]):
            specs = Counter(pod.spec for pod in waiting)
            size.cannot_fit = self._goes_alone([Placeholder("", count, spec, {}) for spec, count in specs.items()])
        return size

    def _unsupported_later(self, size: Size) -> Unsupported | None:
        """Why a first stage would start in vain: the pods that are to run beside it could never be placed."""
        for part in () if self._owners.running else self._parts:
            is_to_come = part.role not in size.quorum.not_yet and size.quorum.roles.get(part.role) == 0 < part.minimum
            if part.unsupported and is_to_come:
                return Unsupported(f"{part.unsupported}, in the template of role {part.role}")
        return None

    def _by_group(self, group: PodGroup) -> Size:
        """The size of a gang whose pods name a PodGroup."""
        size = Size(max(group.minimum, self._own or 0), dict(group.roles), group.minimum)
        size.blocker = Unsupported(f"{group.unsupported} (in its PodGroup)") if group.unsupported else None
        if not size.minimum:
            return size
        if (whole := self._owners.link.size) and any(part.after_ready for part in self._parts):
            # LeaderWorkerSet lowers its group's minimum only to let the leader start. The workers are not elastic.
            size.minimum, size.declared = max(size.minimum, whole), 0
        if self._kept != self._owners.parts:
            size.declared = min(size.declared, _total(self._kept))
            if self._owners.running:
                self._lower_to(size, max(size.declared, self._own or 0), {p.role: p.minimum for p in self._kept})
        _allow_for_deleted(size, self._owners.deleted_by_jobs(lambda pod: pod.membership.role))
        if {part_of(pod) for pod in self._members} <= {part.role for part in self._parts}:
            size.quorum = self._quorum()
        if size.quorum.later:  # a PodGroup counts those too, so waiting for them would deadlock
            self._lower_to(size, sum(size.quorum.roles.values()), self._possible_now(size))
            size.placeholders = size.quorum.placeholders
            if size.placeholders and group.minimum <= self._first_stages():
                now = size.quorum.roles
                come = sum(now[part.role] for part in self._parts if part.after_ready)
                size.minimum = max(size.minimum, min(group.minimum + come, sum(now.values())))
        elif group.resources and self._owners.live and self._has_members_for(size):
            # Below its minimum, what is left over is that of the members that it lacks, and no later stage.
            covered, rest = stages.rest_of(group.resources, self._members)
            if (rest or covered > size.minimum) and self._is_holding(()) and not self._goes_alone(rest):
                size.minimum, size.placeholders = max(size.minimum, covered), rest
        return size

    def _has_members_for(self, size: Size) -> bool:
        """Whether it has its PodGroup's minimum, and every member that a later stage has waited for."""
        have = Counter(part_of(pod) for pod in self._members if counts(pod))
        awaited = (role for part in self._parts for role in part.after_ready)
        return have.total() >= (size.minimum or 0) and all(have[r] >= size.quorum.roles.get(r, 0) for r in awaited)

    def _first_stages(self) -> int:
        """How many members wait for no other.

        A PodGroup that needs no more than those, as Spark's, leaves out the later pods that have come. Room is held
        for those that have not, so these must not be elastic meanwhile.
        """
        return sum(part.minimum for part in self._parts if not part.after_ready)

    def _possible_now(self, size: Size) -> dict[str, int]:
        """How many pods of a PodGroup's roles can exist now. A role that is not a part's is known by its members."""
        now, members = size.quorum.roles, [pod for pod in self._members if counts(pod)]
        whole = {part.role for part in self._parts if now[part.role] == part.minimum}
        unstaged = {pod.membership.role.lower() for pod in members if part_of(pod) in whole}
        present = Counter(pod.membership.role.lower() for pod in members)
        return {role: present[role] for role in map(str.lower, size.roles) if role not in unstaged} | now

    def _by_workload(self) -> Size:
        """The size of a gang that an operator has made for a workload."""
        link, workload, own = self._owners.link, self._owners.workload, self._own
        if workload is None:
            size = Size(own or link.size)
            if size.minimum is None:
                size.blocker = Invalid(f"its {link.workload} is not known, and it has no gangline.dev/min-members")
            _allow_for_deleted(size, self._owners.deleted_by_jobs())
            return size
        quorum = self._quorum()
        size = Size(total := sum(quorum.roles.values()), quorum=quorum, placeholders=quorum.placeholders)
        size.declared = 0 if own or link.size else workload.minimum or _total(self._kept)
        if own:
            size.minimum = min(own, total) if quorum.later else own
        elif workload.minimum:
            size.minimum = workload.minimum - quorum.later - _total(self._owners.foreign_parts)
        elif all(pod.membership.role in quorum.roles for pod in self._members):
            size.roles = quorum.roles
        seen = Counter(part_of(pod) for pod in self._members if has_succeeded(pod))
        _allow_for_deleted(size, (stages.finished(self._parts, self._members) - seen) | self._owners.deleted_by_jobs())
        return size

    def _by_controller(self) -> Size:
        """The size of any other gang, to which a Job, a Deployment or a StatefulSet may give a minimum."""
        owners, size = self._owners, Size(self._own)
        if owners.link.wants_all:
            controllers = {pod.controller for pod in owners.live or self._members}
            if not controllers <= owners.jobs.keys():
                return Size(blocker=Invalid("gangline.dev/min-members is 'all', but its Job is not known"))
            size.minimum = size.declared = sum(owners.jobs[uid].size for uid in controllers)
        elif size.minimum is None or owners.sample.membership.gang.is_lone:
            size.minimum = owners.controller.minimum if owners.controller else None
            size.declared = size.minimum or 0
        _allow_for_deleted(size, owners.deleted_by_jobs() if size.minimum else Counter())
        return size

    def _quorum(self) -> Quorum:
        quorum = stages.quorum_of(self._parts, self._members, is_holding=True)
        is_over = quorum.is_timed and (not self._is_holding(self._parts) or self._goes_alone(quorum.placeholders))
        return stages.quorum_of(self._parts, self._members, is_holding=False) if is_over else quorum

    def _is_holding(self, parts: Sequence[Part]) -> bool:
        """Whether later stages still have their room held: these parts' or, with none, what `minResources` asks."""
        return not self._owners.running or self._clock.is_before(stages.held_until(parts, self._members, self._timeout))

    def _goes_alone(self, later: list[Placeholder]) -> bool:
        """Whether the first stage runs without room for the rest, so that those pods come to exist.

        An autoscaler adds nodes only for pods that it can see.
        """
        if not later or any(map(self._surroundings.has_gpus, self._owners.running or self._owners.live)):
            return False
        self.reads_nodes = True
        return not self._surroundings.fit_the_empty_cluster((each.spec, each.pods) for each in later if each.pods > 0)

    @staticmethod
    def _lower_to(size: Size, total: int, by_part: dict[str, int]) -> None:
        size.minimum = max(min(size.minimum or 1, total), 1)
        size.roles = {role: int(min(n, by_part.get(role.lower(), math.inf))) for role, n in size.roles.items()}


def _total(parts: Sequence[Part]) -> int:
    return sum(part.minimum for part in parts)


def _allow_for_deleted(size: Size, deleted: Counter[str]) -> None:
    if size.minimum is not None:
        size.minimum = max(size.minimum - deleted.total(), 1)
        size.roles = {role: count - deleted[role] for role, count in size.roles.items()}
