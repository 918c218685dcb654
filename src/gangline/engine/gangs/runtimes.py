"""What a queue's `defaultRuntime`, `maxRuntime` and `enforceRuntime` make of its pods and gangs."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Container
from operator import itemgetter

from msgspec.structs import replace

from gangline.model.gangs import Gang
from gangline.model.owners import Job
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.queues import JobLimits
from gangline.model.reasons import RuntimeOverLimit

WARNING_SECONDS = 600


def under(limits: JobLimits, pod: Pod) -> Pod:
    """The pod with its queue's default runtime, or blocked for declaring too much.

    One that runs keeps what it declares, since an administrator may have extended it, or have mistyped that. But anyone
    who can edit a Job can put off its deadline, so that alone counts only up to the maximum.
    """
    policy = pod.policy
    if pod.node and policy.has_unreadable_runtime:
        return pod
    if policy.runtime == math.inf and limits.default_runtime < math.inf:
        return replace(pod, policy=replace(policy, runtime=limits.default_runtime, has_a_default_runtime=True))
    if (declared := declared_by(pod)) <= limits.max_runtime:
        return pod
    if pod.waits and not pod.blocker and not pod.is_placeholder:
        return replace(pod, blocker=RuntimeOverLimit(limits.queue, declared, limits.max_runtime))
    if policy.ends_itself and not policy.own_runtime and limits.enforces_runtime:
        return replace(pod, policy=replace(policy, runtime=limits.max_runtime, ends_itself=False))
    return pod


def declared_by(pod: Pod) -> float:
    """What is held to the maximum: the pod's own runtime, even if its Job's deadline comes sooner."""
    return max(pod.policy.runtime, pod.policy.own_runtime)


def made_anew(pod: Pod, job: Job | None) -> Pod:
    """A running pod with no node. Until it starts, all of its Job's deadline counts."""
    policy = pod.policy
    if job and policy.ends_itself:
        policy = replace(policy, runtime=min(job.deadline, policy.own_runtime or math.inf))
    return replace(pod, node="", policy=policy)


def enforced_end(gang: Gang, limits: JobLimits, outside: Container[str]) -> float:
    """When a gang of a queue that enforces runtimes is out of time. Only a running member takes it past the maximum.

    An edit of its queue may have only just given it that end, and still leaves it the time of a warning.
    """
    is_exempt = any(pod.policy.protection is Protection.SYSTEM or pod.node in outside for pod in gang.running)
    if is_exempt or gang.policy.ends_itself:
        return math.inf
    runtime = max([min(gang.policy.runtime, limits.max_runtime), *(pod.policy.runtime for pod in gang.running)])
    started = min((pod.started for pod in gang.running), default=math.inf)
    return max(started + runtime, limits.edited + min(runtime, WARNING_SECONDS))


class EnforcedEnds:
    """The running gangs that have an enforced end, the earliest first."""

    def __init__(self) -> None:
        self.in_order: list[tuple[float, GangId]] = []

    def replace(self, old: Gang | None, new: Gang | None) -> None:
        if old and old.out_of_time_at < math.inf:
            del self.in_order[bisect_left(self.in_order, (old.out_of_time_at, old.id))]
        if new and new.out_of_time_at < math.inf:
            insort(self.in_order, (new.out_of_time_at, new.id))

    def until(self, time: float) -> list[tuple[float, GangId]]:
        return self.in_order[: bisect_right(self.in_order, time, key=itemgetter(0))]

    def first_after(self, time: float) -> float:
        place = bisect_right(self.in_order, time, key=itemgetter(0))
        return self.in_order[place][0] if place < len(self.in_order) else math.inf
