"""Default, maximum and enforced runtimes, by docs/guides/limits.md."""

import math

from msgspec.structs import replace

from gangline.model.plans import Plan
from gangline.model.pods import Pod, Protection
from gangline.model.reasons import Invalid
from tests.oracle import require
from tests.oracle.gangs import Gang
from tests.oracle.queues import QueueTree


def with_its_queues_runtime(pod: Pod, tree: QueueTree, queue: str) -> Pod:
    """The pod with the runtime that counts for it, and blocked if it waits and declares too much."""
    if queue not in tree.queues or (pod.node and pod.policy.has_unreadable_runtime):
        return pod
    default, most = (tree.inherited(queue, field, 0) or math.inf for field in ("default_runtime", "max_runtime"))
    if pod.policy.runtime == math.inf:
        return replace(pod, policy=replace(pod.policy, runtime=min(default, most), has_a_default_runtime=True))
    if max(pod.policy.runtime, pod.policy.own_runtime) > most and pod.waits and not pod.is_placeholder:
        return replace(pod, blocker=pod.blocker or Invalid("too long"))
    return pod


def check_enforced_ends(cluster, plan: Plan) -> None:
    """Whoever is evicted as out of time is, and goes whole and for good. No other such gang is left without a cause."""
    ended = {each.preemptor for each in plan.evictions if each.reason == "OutOfTime"}
    for pod in (each.pod for each in plan.evictions if each.reason == "Overran"):
        require(not pod.policy.has_a_default_runtime, f"{pod.key} declares no runtime, and is evicted as an overrun")
    due = {key for key, gang in cluster.gangs.items() if out_of_time_at(cluster, gang) <= cluster.time}
    require(ended <= due, f"gang {min(ended - due, default='')} is not out of time")
    for key in ended:
        theirs = [each for each in plan.evictions if each.pod.membership.gang == key]
        is_whole = sum(each.reason == "OutOfTime" for each in theirs) == len(cluster.gangs[key].running)
        require(is_whole and not any(each.comes_back for each in theirs), f"gang {key} does not go whole and for good")
        placed = (each.pod.membership.gang for each in (*plan.binds, *plan.nominations))
        require(key not in placed, f"gang {key} is out of time, and starts again")
    settings = cluster.settings
    if not (settings.pause_evictions or settings.max_evictions_per_minute or cluster.budgets):
        require(due <= ended, f"gang {min(due - ended, default='')} is out of time, and runs on")


def out_of_time_at(cluster, gang: Gang) -> float:
    is_exempt = any(pod.policy.protection is Protection.SYSTEM or cluster.is_outside(pod) for pod in gang.running)
    if is_exempt or not gang.running or gang.queue not in cluster.tree.queues:
        return math.inf
    if not cluster.setting(gang, "enforce_runtime", False) or all(pod.policy.ends_itself for pod in gang.live):
        return math.inf
    members = [pod for pod in gang.live if not pod.holds_for_a_replacement]
    most = cluster.setting(gang, "max_runtime", 0) or math.inf
    runtimes = [pod.policy.runtime if pod.node else min(pod.policy.runtime, most) for pod in members]
    edited = max(cluster.tree.queues[name].edited for name in cluster.tree.paths[gang.queue])
    return max(min(pod.started for pod in gang.running) + max(runtimes), edited + min(max(runtimes), 600))
