"""What an eviction costs, and whether a plan says so truly."""

import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gangline.model.plans import Eviction
from gangline.model.pods import Pod
from tests.oracle import require
from tests.oracle.cluster import Cluster
from tests.oracle.gpus import amounts_charged

_RIGHTS = {
    "Preempted": {"Priority", "Stalled"},
    "Reclaimed": {"WithinQuota", "WithinShare", "Stalled"},
    "Reserved": {"Reservation"},
    "Moved": {"Movable"},
    "Overran": {"Overrun"},
    "GangIncomplete": {None},
    "OutOfTime": {None},
}


def gpus_of(cluster: Cluster, pods: Iterable[Pod], parts_of_a_card: int = 1) -> float:
    """Each pod's are rounded up to such parts."""
    patterns = cluster.settings.gpu_resources
    amounts = (n for pod in pods for r, n in amounts_charged(pod) if any(fnmatchcase(r, each) for each in patterns))
    return sum(math.ceil(n * parts_of_a_card) for n in amounts) / parts_of_a_card


def work_lost(cluster: Cluster, victim: Sequence[Pod]) -> int:
    """The GPU-seconds since these members of one gang started, or since its checkpoint."""
    gang = cluster.gang_of(victim[0])
    if gang.was_being_evicted() or gang.facts.finished is not None or cluster.gives_way(gang):
        return 0
    saved = max(pod.policy.checkpointed for pod in gang.live)
    return math.floor(sum(gpus_of(cluster, [p], 64) * max(cluster.time - max(p.started, saved), 0) for p in victim))


def check_costs(cluster: Cluster, evictions: Sequence[Eviction]) -> None:
    evicted = {eviction.pod.key for eviction in evictions}
    for key in {eviction.pod.membership.gang for eviction in evictions}:
        theirs = [eviction for eviction in evictions if eviction.pod.membership.gang == key]
        lost, said = work_lost(cluster, [each.pod for each in theirs]), sum(each.work_lost for each in theirs)
        require(abs(said - lost) <= len(theirs), f"gang {key} loses {lost} GPU-seconds, not {said}")
    for eviction in evictions:
        pod, gang = eviction.pod, cluster.gang_of(eviction.pod)
        require(eviction.right in _RIGHTS[eviction.reason], f"{pod.key} is {eviction.reason} by {eviction.right}")
        require(eviction.queue == cluster.gangs[eviction.preemptor].queue, f"{pod.key} goes for another queue")
        grace = cluster.grace(pod)
        require(eviction.grace == (grace if grace < pod.policy.grace else None), f"{pod.key} has {grace}s to stop")

        # A pod that its controller would replace may still be gone for good with its job, or with its owner.
        has_no_job = (
            eviction.reason == "OutOfTime"
            or gang.facts.finished is not None
            or any(member.key in evicted and not member.policy.comes_back for member in gang.running)
        )
        is_true = pod.policy.comes_back if eviction.comes_back else has_no_job
        require(is_true, f"the plan is wrong about whether {pod.key} comes back")
