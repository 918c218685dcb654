"""The rules on evictions that hold whatever the queues use: protections, settings and reasons."""

from collections.abc import Sequence

from gangline.model.plans import Eviction, Plan
from gangline.model.pods import GangId, Pod
from tests.oracle import FOR_NOBODY, require
from tests.oracle.cluster import Cluster
from tests.oracle.gangs import Gang


def check_evictions(cluster: Cluster, plan: Plan) -> None:
    evicted = {eviction.pod.key for eviction in plan.evictions}
    bound = {bind.pod.key for bind in plan.binds}
    starting = bound | {nomination.pod.key for nomination in plan.nominations}
    running = {pod.key for gang in cluster.gangs.values() for pod in gang.running}
    require(len(evicted) == len(plan.evictions), "a pod is evicted twice")
    require(evicted <= running, f"{min(evicted - running, default='')} is not a running pod of ours")
    _check_settings(cluster, plan.evictions)

    for key in {eviction.pod.membership.gang for eviction in plan.evictions if eviction.reason != "OutOfTime"}:
        gang = cluster.gangs[key]
        require(not gang.protection and not any(map(cluster.is_outside, gang.running)), f"gang {key} is protected")
        goes_whole = all(pod.key in evicted for pod in gang.running)
        require(goes_whole or gang.can_lose(evicted, bound), f"gang {key} is evicted in part")

    cases: dict[tuple[GangId, GangId, str], list[Pod]] = {}
    for eviction in plan.evictions:
        cases.setdefault((eviction.pod.membership.gang, eviction.preemptor, eviction.reason), []).append(eviction.pod)
    for (victim, preemptor, reason), pods in cases.items():
        if reason == "GangIncomplete":
            require(victim == preemptor, f"gang {victim} is evicted as incomplete, but for {preemptor}")
            _check_incomplete(cluster, cluster.gangs[victim])
        elif reason != "OutOfTime":
            _check_victim(cluster, cluster.gangs[victim], cluster.gangs[preemptor], reason, pods)
    for key in {preemptor for _, preemptor, reason in cases if reason not in FOR_NOBODY}:
        gang = cluster.gangs[key]
        is_helped = any(pod.key in starting and pod.key not in bound for pod in gang.waiting)
        require(is_helped and gang.is_whole(starting, evicted), f"pods are evicted in vain for gang {key}")
        require(gang.may_evict, f"gang {key} has a member that never preempts")
        waited = max(cluster.time - gang.waits_since(), 0)
        require(waited >= cluster.eviction_delay(gang), f"gang {key} has not waited for evictionDelay")


def _check_settings(cluster: Cluster, evictions: Sequence[Eviction]) -> None:
    settings = cluster.settings
    require(not (settings.pause_evictions and evictions), "evictions are paused")
    if settings.max_evictions_per_minute is not None and len({eviction.preemptor for eviction in evictions}) > 1:
        require(len(evictions) <= settings.max_evictions_per_minute, "more pods go than maxEvictionsPerMinute")


def _check_victim(cluster: Cluster, gang: Gang, preemptor: Gang, reason: str, pods: Sequence[Pod]) -> None:
    require(gang is not preemptor, f"gang {gang.id} is evicted for itself")
    if not cluster.gives_way(gang):
        require(gang.queue in cluster.tree.queues, f"the queue of gang {gang.id} is gone, so it must stay")
        ran_for = max(cluster.time - gang.runs_since(), 0)
        is_young = gang.facts.finished is None and ran_for < cluster.setting(gang, "min_runtime", 0)
        require(not is_young, f"gang {gang.id} is within minRuntime")
    is_same_queue = cluster.tree.leaf(gang.queue) == cluster.tree.leaf(preemptor.queue)
    shapes = [(cluster.is_on_a_reservation(pod), cluster.gpus.asked_by(pod)) for pod in pods]
    if any(there for there, _ in shapes) and all(there or not gpus for there, gpus in shapes):
        require(reason != "Reclaimed" or cluster.gives_way(gang), f"gang {gang.id} is reclaimed from its reservation")
    if reason == "Reserved":
        theirs = [each for each in cluster.dates.active if cluster.dates.lists(each, preemptor.queue)]
        nodes = {node for each in theirs if not cluster.dates.lists(each, gang.queue) for node in each.nodes}
        require(any(pod.node in nodes for pod in pods), f"gang {gang.id} is on no node reserved for {preemptor.id}")
    if reason in ("Reserved", "Moved"):
        return
    if reason != "Overran":
        require(reason == ("Preempted" if is_same_queue else "Reclaimed"), f"gang {gang.id} is not {reason}")
        return

    since = preemptor.waits_since()
    require(cluster.time - since >= cluster.settings.reserve_after, f"gang {preemptor.id} is too young to reserve")
    require(not is_same_queue or gang.priority <= preemptor.priority, f"gang {gang.id} outranks {preemptor.id}")
    for pod in pods:
        require(pod.started + pod.policy.runtime < cluster.time, f"{pod.key} has not overrun")
        require(since <= pod.started, f"gang {preemptor.id} was not waiting when {pod.key} started")
        is_second_try = pod.created - gang.created > pod.policy.runtime
        is_for_its_elder = is_same_queue and preemptor.created < gang.created
        require(not is_second_try or is_for_its_elder, f"{pod.key} is on its second try")


def _check_incomplete(cluster: Cluster, gang: Gang) -> None:
    require(not gang.is_whole(), f"gang {gang.id} is not incomplete")
    if gang.was_being_evicted():
        return
    settings = cluster.settings
    timeout = cluster.setting(gang, "repair_timeout", settings.repair_timeout)
    deadlines = gang.repair_deadlines(timeout, settings.stuck_after)
    require(any(deadline <= cluster.time for deadline in deadlines), f"gang {gang.id} may yet be repaired")
