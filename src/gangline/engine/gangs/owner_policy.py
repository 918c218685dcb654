"""The queue, priority and protection that an owner group's pods take from their owners and their PodGroup."""

import math

from msgspec.structs import replace

from gangline.engine.gangs.directory import DEFAULT_CLASS, Lookups
from gangline.engine.gangs.members import link_of
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.model.owners import Dialect, Job, PodGroup, PriorityClass, Replicated, Workload
from gangline.model.pods import Link, Pod, Protection
from gangline.model.reasons import Invalid
from gangline.model.topologies import TopologyRequest

_KAI_PRIORITIES = {"": 50, "train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
_KAI_PROTECTS_FROM = 100
# What a PodGroup has when its maker has seen no queue: Volcano's default, and KAI's.
_UNCHOSEN_QUEUES = ("", "default", "default-queue")


class OwnerPolicy:
    """What the owners say of how their pods share the cluster.

    An owner can be edited while its pods run, so it does not protect one that started as preemptible: that would keep
    borrowed room for good.
    """

    def __init__(self, owners: OwnerGroup, lookups: Lookups) -> None:
        link, group, pods = owners.link, owners.group, owners.members + owners.earlier
        job, workload, whose = owners.jobs.get(owners.sample.controller), owners.workload, f"gang {link.owner_group}"
        self.topology_request = TopologyRequest()
        replicated, kind = owners.replicated.get(link.replicated), "Job" if job else link.replicated.partition(" ")[0]
        problem = owners.controller.problem if owners.controller else ""
        self.blocker = Invalid(f"its {kind}: {problem}") if problem else None
        self.ignored = {(whose, name) for pod in pods for name in link_of(pod).ignored}  # whose field, and which
        self.ignored.update((group.key, name) for name in (group.ignored if group else ()) if group)
        words = "the minimum of role {}, whose template does not name this scheduler"
        self.ignored.update((whose, words.format(part.role)) for part in owners.foreign_parts)
        self._group, self._lookups, self._jobs = group, lookups, owners.jobs
        sources: list[Job | Replicated | Workload] = [each for each in (job, replicated, workload, owners.top) if each]
        self.ignored.update((whose, name) for each in sources for name in each.ignored)
        if group and group.omits_subgroups and owners.parts and not any(part.after_ready for part in owners.parts):
            self.ignored.add((group.key, "a minSubGroup that leaves some subgroups out (the job starts whole)"))
        # Volcano deletes a finished job's PodGroup, and its pods must stay in their queue.
        queues = (each.queue for each in (owners.top, workload, job, replicated) if each and each.queue)
        of_group = group.queue if group else ""
        self._queue = next(queues, of_group) if of_group in _UNCHOSEN_QUEUES else of_group
        self._priority_class = next((each.priority_class for each in sources if each.priority_class), "")
        protections = (each.protection for each in (*sources, *owners.jobs.values(), *owners.replicated.values()))
        self._protection = max((each for each in protections if each is not None), default=None)
        for owner in (job, workload, owners.top, replicated):
            if owner and not self.topology_request:
                self.topology_request = owner.topology_request
        if self._protection and any(link_of(pod).started_preemptible for pod in owners.running):
            self.ignored.add((whose, "protection that its owner got after its pods had started"))
        has_deadline = any(each.deadline < math.inf for each in owners.jobs.values())
        gives_policy = has_deadline or self._queue or self._protection or self._priority_class
        # Whether the pods differ from how they were given, whatever their minimum is.
        self.says_more = bool(gives_policy or self.topology_request or link.workload) or any(
            each.dialect or each.topology_request for each in map(link_of, pods)
        )

    def applied_to(self, pod: Pod) -> Pod:
        link, group = link_of(pod), self._group
        name = (group.priority_class if group else "") or self._priority_class or link.priority_class
        priority, named = self._priority(pod, link, group, name), self._lookups.find(PriorityClass, name)
        overruling = (group.protection if group else None, self._protection if link.dialect == Dialect.KAI else None)
        protection = next((each for each in overruling if each is not None), link.protection)
        of_owners = None if pod.node and link.started_preemptible else self._protection
        if protection is None and link.dialect == Dialect.KAI and priority >= _KAI_PROTECTS_FROM:
            protection = Protection.NOT_PREEMPTIBLE
        policy = replace(
            pod.policy,
            queue=pod.policy.queue or self._queue or link.queue,
            protection=max(pod.policy.protection, protection or Protection.NONE, of_owners or Protection.NONE),
            may_evict=pod.policy.may_evict and all(each.may_evict for each in (group, named) if each),
        )
        if (job := self._jobs.get(pod.controller)) and (left := _until_the_deadline(job, pod)) < policy.runtime:
            own = policy.runtime if policy.runtime < math.inf else 0
            policy = replace(policy, runtime=left, ends_itself=True, own_runtime=own)
        return replace(pod, policy=policy, priority=priority)

    def _priority(self, pod: Pod, link: Link, group: PodGroup | None, name: str) -> int:
        if group and group.priority is not None:
            return group.priority
        if found := self._lookups.find(PriorityClass, name):
            return found.value
        if link.dialect != Dialect.KAI or (pod.priority and not name):
            return pod.priority
        default = None if name else self._lookups.find(PriorityClass, DEFAULT_CLASS)
        return default.value if default else _KAI_PRIORITIES.get(name, pod.priority or _KAI_PRIORITIES[""])


def _until_the_deadline(job: Job, pod: Pod) -> float:
    """The longest that a pod can run from its start. Its Job's deadline counts from the Job's own."""
    spent = pod.started - job.started if job.started < pod.started < math.inf else 0
    return max(job.deadline - spent, 1)
