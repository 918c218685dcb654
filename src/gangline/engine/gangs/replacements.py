"""Room that an owner will use again: a lost member's, and a whole gang's while it restarts.

Each lost member's node is held, as a nomination, for a waiting member of its role or else for a placeholder. A
`DeletedPod` counts as a lost member too. Where none was kept, as by a scheduler that has just started, the owner's
status dates the loss, and the placeholder has no node and goes first.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.engine.gangs import stages
from gangline.engine.gangs.members import counts, link_of, lost_at, part_of, unreplaced
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.engine.gangs.sizing import Size
from gangline.engine.gangs.stages import MAX_PLACEHOLDERS
from gangline.engine.gangs.surroundings import Clock
from gangline.model.cluster import DeletedPod
from gangline.model.owners import Job, Part, Workload
from gangline.model.pods import HELD, GangId, Link, Membership, Phase, Pod

# The Job controller's wait before it replaces a pod. It doubles with each failure.
_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 10, 600
# Once every old pod is gone, a restart shows only in how new the others are. They bind as soon as all exist.
_GATHERING_SECONDS = 30


@dataclass(slots=True)
class Held:
    """What is held for one gang."""

    placeholders: list[Pod] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)  # by the key of the waiting member that each is held for
    due: float = -math.inf  # when the last backoff ends
    is_restarting: bool = False


class Replacements:
    """Works out what is `Held` for one owner group's gang."""

    def __init__(self, owners: OwnerGroup, size: Size, clock: Clock, timeout: float) -> None:
        self._owners, self._size, self._clock, self._timeout = owners, size, clock, timeout
        self._started = [pod for pod in owners.members if pod.node and counts(pod)]
        # A gang whose PodGroup is being made again cannot be nominated, so placeholders hold its room.
        self._waiting = [pod for pod in owners.live if pod.waits and (owners.group or not owners.link.group)]
        self._workload = owners.workload if owners.parts else None

    def held(self, may_have_grown: bool) -> Held:
        owners, workload, held = self._owners, self._workload, Held()
        gone = self._gone()
        could_lack = owners.running or (workload and workload.may_be_restarting)
        if not gone and not (could_lack and len(self._started) < (self._size.minimum or 0)):
            return held
        if any(p.evicted_by_us for p in (*gone, *owners.running)) and all(p.evicted_by_us for p in owners.running):
            return held

        lost = unreplaced((pod for pod in gone if not pod.evicted_by_us), self._started)
        failures = Counter(pod.controller for pod in gone if not pod.is_placeholder)
        due = {pod.key: self._due(lost_at(pod), owners.jobs.get(pod.controller), failures) for pod in lost}
        recent = [pod for pod in lost if self._clock.is_before(due[pod.key] + self._timeout)]
        held.due = max(due.values(), default=-math.inf)
        vacancies = self._vacancies()
        self._hold_nodes(recent, vacancies, held)

        if owners.running:
            is_lacking = not may_have_grown and self._owner_shows_a_loss(len(gone))
        else:
            # The room of a later stage is held with the first, and not node by node.
            later = {each.role for each in self._size.placeholders} & vacancies.keys()
            is_held = held.nodes or held.placeholders or any(part_of(pod) in later for pod in recent)
            is_lacking = held.is_restarting = bool(is_held) or self._owner_shows_a_restart()
        accounted = len(self._started) + len(self._waiting) + len(held.placeholders)
        accounted += len(gone) - len(recent) if owners.running and not owners.jobs else 0
        if is_lacking and 0 < (short := (self._size.minimum or 0) - accounted) <= MAX_PLACEHOLDERS:
            held.placeholders += self._for_members_that_are_gone(short, vacancies, held.placeholders)
        return held

    def _gone(self) -> list[Pod]:
        """The pods that have had a node and no longer count."""
        owners, since = self._owners, self._workload.created if self._workload else math.inf
        earlier = (pod for pod in owners.earlier if pod.created >= since)
        gone = [pod for pod in (*owners.members, *earlier) if pod.node and not counts(pod)]
        # An eviction that the gang has outlived, or has started again after, says nothing of a later loss.
        ends = (lost_at(pod) for pod in gone if not pod.evicted_by_us)
        ran_until = math.inf if owners.running else max(ends, default=-math.inf)
        return [
            pod
            for pod in gone
            if not pod.is_placeholder
            or (owners.still_owns(pod) and not (pod.evicted_by_us and lost_at(pod) < ran_until))
        ]

    def _owner_of(self, pod: Pod) -> str:
        """What would make a pod again: its part, its Job, its Deployment or StatefulSet, or "" if that is not known."""
        if self._workload:
            return part_of(pod)
        if link_of(pod).replicated in self._owners.replicated:
            return link_of(pod).replicated
        return pod.controller * (pod.controller in self._owners.jobs)

    def _vacancies(self) -> Counter[str]:
        """How many more pods than have started each part or owner would run."""
        owners, size, workload = self._owners, self._size, self._workload
        if workload is None:
            vacancies = Counter({key: owner.wanted for key, owner in (owners.jobs | owners.replicated).items()})
            vacancies.subtract(map(self._owner_of, owners.running))
            # Any other controller may have been deleted or scaled down, unless the gang lives and lacks the member.
            is_unknown = owners.live and not (owners.workload and not owners.workload.gangs)
            vacancies[""] = (size.minimum or 0) - len(self._started) if is_unknown else 0
            return vacancies
        if not workload.gangs or not (owners.live or owners.link.workload_gang in workload.gangs):
            return Counter()
        vacancies = Counter({part.role: part.count for part in owners.parts if part.role not in size.quorum.not_yet})
        vacancies.subtract(map(part_of, owners.running))
        vacancies.subtract(stages.finished(owners.parts, owners.members) + owners.deleted_by_jobs())
        for each in size.placeholders:
            vacancies[each.role] -= each.pods
        return vacancies

    def _hold_nodes(self, lost: list[Pod], vacancies: Counter[str], held: Held) -> None:
        """Holds each one's node for the waiting member of its rank, the newest of its role, or a placeholder."""
        waiting: dict[tuple[str, str], dict[str, Pod]] = {}
        for pod in sorted(self._waiting, key=lambda pod: (pod.created, pod.key)):
            waiting.setdefault((self._owner_of(pod), pod.membership.role), {})[pod.key] = pod
        by_rank = {(part_of(pod), pod.rank): pod.key for pod in self._waiting if pod.rank}
        for pod in sorted(lost, key=lambda pod: (part_of(pod), pod.rank) not in by_rank):
            owner = self._owner_of(pod)
            if vacancies[owner] <= 0 or not (pod.controller or self._workload):
                continue
            vacancies[owner] -= 1
            if alike := waiting.get((owner, pod.membership.role)):
                key = by_rank.get((part_of(pod), pod.rank), "") if pod.rank else ""
                held.nodes[(alike.pop(key) if key in alike else alike.popitem()[1]).key] = pod.node
            else:
                held.placeholders.append(_placeholder(pod, f"{pod.name} (its replacement)", pod.node))
        vacancies.subtract(self._owner_of(pod) for pod in self._waiting if pod.key not in held.nodes)

    @staticmethod
    def _due(lost: float, job: Job | None, failures: Counter[str]) -> float:
        """When the replacement of a member that was lost at this time is due."""
        if job is None:
            return lost
        doublings = min(max(job.failed, failures[job.uid], 1) - 1, 16)
        return max(lost, job.changed) + min(_FIRST_BACKOFF_SECONDS << doublings, _MAX_BACKOFF_SECONDS)

    def _owner_shows_a_loss(self, gone: int) -> bool:
        """Whether an owner has yet to notice that a member is gone, or has only lately."""
        owners, workload = self._owners, self._workload
        active = max(sum(job.active for job in owners.jobs.values()), workload.active if workload else 0)
        if active > len(owners.live) + gone:
            return True
        times = [self._due(job.changed, job, Counter()) for job in owners.jobs.values()]
        return self._clock.is_before(max([*times, workload.changed if workload else -math.inf]) + self._timeout)

    def _owner_shows_a_restart(self) -> bool:
        owners, workload = self._owners, self._workload
        if not (workload and workload.may_be_restarting and owners.link.workload_gang in workload.gangs):
            return False
        if not owners.live:
            return self._clock.is_before(workload.changed + self._timeout)
        newest = max((owners.jobs.get(pod.controller) or pod).created for pod in owners.live)
        return self._clock.is_before(newest + _GATHERING_SECONDS)

    def _for_members_that_are_gone(self, short: int, vacancies: Counter[str], held: list[Pod]) -> Iterator[Pod]:
        """Placeholders for what the minimum still lacks, each like a member of its part or Job, or its template."""
        owners, have = self._owners, Counter(map(self._owner_of, (*self._started, *self._waiting, *held)))
        samples = {self._owner_of(pod): pod for pod in reversed(owners.members) if pod.controller or self._workload}
        samples = {part.role: self._like_template(part) for part in owners.parts if part.role not in samples} | samples
        needs = Counter(self._size.quorum.roles) - have if self._workload else vacancies
        for owner in sorted(samples):
            count = max(min(short, vacancies[owner], needs[owner]), 0)
            short -= count
            name = f"{owners.link.owner_group.name} {owners.link.owner_group.tie} {owner} (replacement"
            yield from (_placeholder(replace(samples[owner], rank=None), f"{name} {n})", "") for n in range(count))

    def _like_template(self, part: Part) -> Pod:
        sample = self._owners.sample
        has_role = sample.membership.role == part_of(sample)
        return replace(
            sample,
            spec=stages.as_admitted(part.spec, self._owners.members),
            labels=part.labels,
            link=replace(link_of(sample), part=part.role, bundle=""),
            membership=replace(sample.membership, role=part.role if has_role else "", role_minimum=0),
        )


def stand_in_for(workload: Workload, gang: GangId, scheduler: str) -> Pod:
    """A pod that is no member, and tells the queue and priority of a gang that has none just now."""
    part = workload.parts[0]
    link = Link(gang, workload=workload.alias, workload_gang=gang, part=part.role, priority_class=part.priority_class)
    name = f"{gang.name} {gang.tie}"
    pod = Pod(f"{gang.namespace}/{name}", gang.namespace, name, "", part.labels, part.spec, Membership(gang), scheduler)
    membership = Membership(gang, role=part.role)
    return replace(
        pod,
        membership=membership,
        policy=part.policy,
        created=workload.changed,
        phase=Phase.FAILED,
        link=link,
        is_placeholder=True,
    )


def as_lost_member(deleted: DeletedPod) -> Pod:
    """A pod that is no member, and tells where one was and how it ended."""
    pod = deleted.pod
    return replace(
        pod,
        key=f"{pod.key} (deleted)",
        name=f"{pod.name} (deleted)",
        phase=Phase.FAILED,
        ended=min(pod.ended, deleted.time),
        deleted=deleted.time if pod.deleted is None else pod.deleted,
        is_placeholder=True,
    )


def _placeholder(like: Pod, name: str, node: str) -> Pod:
    """Nobody is evicted for it, and it has no volumes: the replacement's may be others."""
    return Pod(
        f"{like.namespace}/{name}",
        like.namespace,
        name,
        "",
        like.labels,
        like.spec,
        like.membership,
        like.scheduler,
        replace(like.policy, may_evict=False),
        like.priority,
        like.created if (lost := lost_at(like)) == math.inf else lost,
        like.controller,
        nominated=node,
        nominated_by=HELD,
        link=like.link,
        rank=like.rank,
        is_placeholder=True,
    )
