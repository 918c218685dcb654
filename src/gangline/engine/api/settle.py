"""Passes until nothing changes, with the cluster doing its part in between."""

import math
from collections.abc import Container

from msgspec.structs import replace

from gangline.engine.cluster.state import ClusterState
from gangline.engine.scheduling.schedule import decide
from gangline.model.plans import Eviction, Feedback, Placement, Plan, Prebind
from gangline.model.pods import FIELD_MANAGER, Pod

MAX_PASSES = 100


def settle(cluster: ClusterState, now: float, restraints: Feedback | None = None) -> tuple[Plan, bool]:
    """The binds that last, all evictions and who waits at the end; and whether it came to rest. Changes the ledger."""
    binds: dict[str, Placement] = {}
    evictions: list[Eviction] = []
    prebinds: list[Prebind] = []
    for _ in range(MAX_PASSES):
        plan = decide(cluster, now, restraints or Feedback())
        evictions += plan.evictions
        prebinds += plan.prebinds
        victims = {eviction.pod.key for eviction in plan.evictions}
        binds = {key: bind for key, bind in binds.items() if key not in victims} | {b.pod.key: b for b in plan.binds}
        carry_out(cluster, plan, now)
        if is_at_rest := not _let_terminating_pods_go(cluster, victims, now) and not plan.binds:
            break
    return replace(plan, binds=tuple(binds.values()), evictions=tuple(evictions), prebinds=tuple(prebinds)), is_at_rest


def carry_out(cluster: ClusterState, plan: Plan, now: float) -> None:
    """What `run` would write."""
    held = {nomination.pod.key: nomination.node for nomination in plan.nominations}
    for pod in (cluster.as_given(pod) for waiting in plan.waiting for pod in waiting.pods):
        if pod.key in held and held[pod.key] != pod.nominated:
            cluster.put(replace(pod, nominated=held[pod.key], nominated_by=FIELD_MANAGER))
        elif pod.key not in held and pod.nominated_by == FIELD_MANAGER:
            cluster.put(replace(pod, nominated="", nominated_by=""))
    for prebind in plan.prebinds:
        for item in cluster.objects_after(prebind):
            cluster.put(item)
    for bind in plan.binds:
        cluster.put(replace(cluster.as_given(bind.pod), node=bind.node, started=now, nominated="", nominated_by=""))
    for eviction in plan.evictions:
        cluster.put(replace(cluster.as_given(eviction.pod), deleted=now, disrupted=True, evicted_by_us=True))


def _let_terminating_pods_go(cluster: ClusterState, victims: Container[str], now: float) -> bool:
    """A victim that has a controller comes back as a waiting pod. Stuck pods stay."""
    patience = cluster.settings.stuck_after
    leaving = [
        cluster.as_given(cluster.pods[key])
        for key, due in cluster.terminating.items()
        if now < due + patience or key in victims
    ]
    for pod in leaving:
        if pod.key in victims and pod.controller:
            cluster.put(
                replace(pod, node="", created=now, started=math.inf, deleted=None, disrupted=False, evicted_by_us=False)
            )
        else:
            cluster.remove(Pod, pod.key)
    return bool(leaving)
