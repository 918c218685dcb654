"""The members of one owner group, and the objects that have a say in their gang."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gangline.engine.gangs.directory import Lookups
from gangline.engine.gangs.members import counts, has_succeeded, is_live, link_of, part_of, runs, without_growth
from gangline.engine.gangs.runs import earlier_runs, workload_of
from gangline.model.owners import Job, Part, PodGroup, Replicated, Workload
from gangline.model.pods import Pod


class OwnerGroup:
    """The pods that are grouped together, sorted out, with their PodGroup, workload and Jobs."""

    def __init__(self, pods: Sequence[Pod], lookups: Lookups, has_whole_workload: bool) -> None:
        """`has_whole_workload` is false if other owner groups have pods of the same workload's gang."""
        pods = sorted(pods, key=lambda pod: (not counts(pod), pod.key))
        self.earlier_runs = earlier_runs(pods, lookups)
        self.earlier = [pod for pod in pods if pod.key in self.earlier_runs]
        self.members = [pod for pod in pods if pod.key not in self.earlier_runs]
        self.live = [pod for pod in self.members if is_live(pod)]
        self.running = [pod for pod in self.live if runs(pod)]
        # A pod that a grouper has yet to link, or that has no controller, says less than the others.
        self.sample = max(self.members or pods, key=_how_much_it_says)
        self.link = link = link_of(self.sample)
        self.group = lookups.find(PodGroup, link.group)
        self.jobs = {uid: job for uid in {pod.controller for pod in pods} if (job := lookups.find(Job, uid))}
        named = {link_of(pod).replicated for pod in pods}
        self.replicated = {key: found for key in named if (found := lookups.find(Replicated, key))}
        self.controller = self.jobs.get(self.sample.controller) or self.replicated.get(link.replicated)

        is_one = link.workload and len({link_of(pod).workload_gang for pod in pods} - {None}) == 1
        self.workload = workload = workload_of(self.sample, lookups) if is_one else None
        self.top = lookups.find(Workload, workload.controller) if workload else None
        # The workload's parts, if the gang is made of them; and those of its parts that are left to other schedulers.
        self.parts: tuple[Part, ...] = ()
        self.foreign_parts: list[Part] = []
        if workload and (has_whole_workload or (self.group and self.group.controller == workload.uid)):
            parts = _resized(workload.parts, link.size)
            self.foreign_parts = _of_other_schedulers(parts, pods)
            self.parts = tuple(part for part in parts if part not in self.foreign_parts)

    def still_owns(self, pod: Pod) -> bool:
        """Whether the pod's owner is the one that is here now, and not an earlier one of that name."""
        owner = self.workload or self.replicated.get(link_of(pod).replicated)
        if owner:
            return not pod.created < owner.created < math.inf
        return pod.controller in self.jobs or any(each.controller == pod.controller for each in self.live)

    def own_minimum(self) -> int | None:
        """The largest minimum that a member gives itself."""
        counted = [pod for pod in self.members if counts(pod)] or self.members
        return max((pod.membership.minimum or 0 for pod in without_growth(counted)), default=0) or None

    @property
    def generation(self) -> int:
        """That of the owner that gives the minimum, or 0 if it is not known. Each edit of its spec adds one."""
        if self.group and self.group.generation:
            return self.group.generation
        if self.parts and self.workload:
            return self.workload.generation
        return sum(each.generation for each in (self.jobs | self.replicated).values())

    @property
    def comes_back(self) -> bool:
        """Whether the job would outlive the eviction of an essential member."""
        return all(owner.comes_back for owner in (self.workload, self.top) if owner)

    def finished(self) -> float | None:
        """When the job ended, if it has."""
        for owner in (self.workload, self.top):
            if owner and owner.finished is not None:
                return owner.finished
        if self.workload or not self.live:
            return None
        jobs = (self.jobs.get(pod.controller) for pod in self.live)
        ends = [job.finished for job in jobs if job and job.finished is not None]
        return max(ends) if len(ends) == len(self.live) else None

    def deleted_by_jobs(self, role_of: Callable[[Pod], str] = part_of) -> Counter[str]:
        """How many members of each role have succeeded, by their Jobs' count, and are gone."""
        seen = Counter(pod.controller for pod in self.members if has_succeeded(pod))
        deleted: Counter[str] = Counter()
        for controller, role in {pod.controller: role_of(pod) for pod in self.live or self.members}.items():
            if job := self.jobs.get(controller):
                deleted[role] += max(job.succeeded - seen[controller], 0)
        return deleted


def _how_much_it_says(pod: Pod) -> tuple[bool, bool, bool]:
    link = link_of(pod)
    return bool(link.group), bool(link.workload), bool(link.controller_kind)


def _of_other_schedulers(parts: Sequence[Part], pods: Sequence[Pod]) -> list[Part]:
    """The parts whose templates do not name us although others do, such as a launcher left to kube-scheduler."""
    ours, roles = {pod.scheduler for pod in pods}, {part_of(pod) for pod in pods}
    if ours.isdisjoint(part.scheduler for part in parts):
        return []
    return [part for part in parts if part.minimum and part.scheduler not in ours and part.role not in roles]


def _resized(parts: tuple[Part, ...], size: int | None) -> tuple[Part, ...]:
    """The parts, with the last one resized to make up this size.

    During a rollout the owner has the new size, and each gang's pods the one that they were made with.
    """
    if size is None or not parts:
        return parts
    last = max(size - sum(part.count for part in parts[:-1]), 0)
    return (*parts[:-1], replace(parts[-1], count=last, minimum=last))
