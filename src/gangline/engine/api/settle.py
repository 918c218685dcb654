"""Carries plans out on the cluster state, as `run` and the cluster's controllers would between them."""

import math
from collections.abc import Callable, Container

from msgspec.structs import replace

from gangline.engine.cluster.state import ClusterState
from gangline.model.moves import Move
from gangline.model.plans import ClaimChoice, Eviction, EvictionReason, Placement, Plan, Prebind
from gangline.model.pods import FIELD_MANAGER, Pod
from gangline.model.reasons import OutOfTime

MAX_PASSES = 100


def assume(cluster: ClusterState, plan: Plan, now: float, grace: float = 0) -> None:
    """Puts the objects as they are once `run` has written a plan."""
    nominated, bound = {each.pod.key: each for each in plan.nominations}, {bind.pod.key for bind in plan.binds}
    for pod in list(cluster.nominees.values()):
        if (
            pod.key not in nominated
            and pod.key not in bound
            and pod.nominated_by == FIELD_MANAGER
            and cluster.is_ours(pod)
        ):
            cluster.put(replace(cluster.as_given(pod), nominated="", nominated_by=""))
    for nomination in nominated.values():
        if nomination.node != cluster.as_given(nomination.pod).nominated:
            cluster.put(
                replace(cluster.as_given(nomination.pod), nominated=nomination.node, nominated_by=FIELD_MANAGER)
            )
    _record_reservations_and_moves(cluster, plan)
    for request in plan.node_requests:
        cluster.put(replace(cluster.as_given(request.pod), scale_up=request.scale_up))
    _assume_choices(cluster, plan)
    for bind in plan.binds:
        pod = cluster.as_given(bind.pod)
        if (facts := bind.pod.membership.facts).start_size:
            recorded = replace(pod.membership, started_with=facts.start_size, started_at_generation=facts.generation)
            pod = replace(pod, membership=recorded)
        if pod.link and bind.pod.could_gain_protection:
            pod = replace(pod, link=replace(pod.link, started_preemptible=True))
        cluster.put(
            replace(pod, node=bind.node, started=now, nominated="", nominated_by="", ungated=-math.inf, scale_up=None)
        )
    _assume_evictions(cluster, plan, now + grace)


def _assume_evictions(cluster: ClusterState, plan: Plan, gone: float) -> None:
    for gang in {each.preemptor for each in plan.evictions if each.reason is EvictionReason.OUT_OF_TIME}:
        for pod in (pod for pod in cluster.gang_index.gangs[gang].waiting() if not pod.is_placeholder):
            cluster.put(replace(cluster.as_given(pod), blocker=OutOfTime()))
    for eviction in plan.evictions:
        cluster.put(replace(cluster.as_given(eviction.pod), deleted=gone, disrupted=True, evicted_by_us=True))


def _record_reservations_and_moves(cluster: ClusterState, plan: Plan) -> None:
    for name in cluster.moves.declared.keys() - cluster.moves.holding:
        cluster.remove(Move, name)
    if plan.move:
        cluster.put(plan.move)
    for aside in list(cluster.dated.current.values()):
        if aside.reservation.gpus and cluster.dated.declared.get(aside.reservation.name) == aside.reservation:
            cluster.put(replace(aside.reservation, nodes=aside.nodes))


def _assume_choices(cluster: ClusterState, plan: Plan) -> None:
    for prebind in plan.prebinds:
        for item in cluster.objects_after(prebind):
            cluster.put(item)
    for choice in (each for each in plan.claims if each.allocation):
        cluster.put(cluster.devices.claim_after(choice))


def settle(cluster: ClusterState, schedule: Callable[[], Plan], now: float) -> tuple[Plan, bool]:
    """The binds that last, all evictions and who waits at the end; and whether the passes came to rest."""
    binds: dict[str, Placement] = {}
    evictions: list[Eviction] = []
    prebinds: list[Prebind] = []
    claims: list[ClaimChoice] = []
    for _ in range(MAX_PASSES):
        plan = schedule()
        evictions += plan.evictions
        prebinds += plan.prebinds
        victims = {eviction.pod.key for eviction in plan.evictions}
        claims = [each for each in claims if each.pod not in victims] + [*plan.claims]
        binds = {key: bind for key, bind in binds.items() if key not in victims} | {b.pod.key: b for b in plan.binds}
        assume(cluster, plan, now)
        ended = {each.pod.key for each in plan.evictions if each.reason is EvictionReason.OUT_OF_TIME}
        if is_at_rest := not _let_terminating_pods_go(cluster, victims, ended, now) and not plan.binds:
            break
    return replace(
        plan, binds=tuple(binds.values()), evictions=tuple(evictions), prebinds=tuple(prebinds), claims=tuple(claims)
    ), is_at_rest


def _let_terminating_pods_go(cluster: ClusterState, victims: Container[str], ended: Container[str], now: float) -> bool:
    """Removes all but the stuck ones, and tells whether there were any. A victim that comes back waits anew."""
    cluster.refresh()
    leaving = [
        cluster.as_given(cluster.pods[key])
        for key in cluster.terminating
        if not cluster.is_stuck(key) or key in victims
    ]
    freed = cluster.devices.claims_without(pod.key for pod in leaving)
    for claim in freed:
        cluster.put(claim)
    for pod in leaving:
        if pod.key in victims and pod.policy.comes_back and pod.key not in ended:
            waiting = replace(pod, node="", created=now, started=math.inf, stalled=math.inf)
            cluster.put(replace(waiting, deleted=None, disrupted=False, evicted_by_us=False))
        else:
            cluster.remove(Pod, pod.key)
    return bool(leaving or freed)
