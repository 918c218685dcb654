"""How each dated reservation stands: its nodes, whether it can be met, and what will still be running."""

import math
from collections.abc import Iterator

import numpy as np

from gangline.engine.cluster.dated import SetAside
from gangline.engine.cluster.dated_nodes import selected_by
from gangline.engine.cluster.state import ClusterState
from gangline.engine.plugins.packing import installed_gpus
from gangline.engine.tables.capacity import schedulable
from gangline.model.dated import ReservationPhase, ReservationStatus, StillRunning
from gangline.model.pods import Pod, Protection
from gangline.model.queues import DEFAULT_QUEUE


def reservation_statuses(cluster: ClusterState, now: float) -> tuple[ReservationStatus, ...]:
    """The cluster must have been advanced to this time."""
    current = cluster.dated.current
    return tuple(
        _status(cluster, current[each.name], now)
        if each.name in current
        else ReservationStatus(each, ReservationPhase.ENDED, selected=int(selected_by(cluster.nodes, each).sum()))
        for each in sorted(cluster.dated.declared.values(), key=lambda each: (each.start, each.name))
    )


def _status(cluster: ClusterState, aside: SetAside, now: float) -> ReservationStatus:
    nodes, reservation = cluster.nodes, aside.reservation
    theirs, selected = nodes.named(aside.nodes), selected_by(nodes, reservation)
    working = theirs if reservation.is_maintenance else theirs & schedulable(nodes)
    residents = (pod for row in np.flatnonzero(theirs).tolist() for pod in cluster.residents.get(row, {}).values())
    pods, gpus = [pod for pod in residents if pod.deleted is None], int(installed_gpus(nodes)[working].sum())
    if reservation.is_maintenance and aside.is_active and reservation.nodes:
        gpus = max(gpus, reservation.gpus or 0)  # a node that is down may show none
    lacks_nodes = reservation.gpus is None or gpus < reservation.gpus
    conflicts = (
        name
        for name, other in cluster.dated.current.items()
        if other is not aside
        and aside.holders
        and other.reservation.overlaps(reservation)
        and ((lacks_nodes and (nodes.named(other.nodes) & selected).any()) or other.nodes & aside.nodes)
    )
    return ReservationStatus(
        reservation,
        ReservationPhase.ACTIVE if aside.is_active else ReservationPhase.UPCOMING,
        tuple(sorted(aside.nodes)),
        gpus,
        sum(cluster.shape_of(pod).gpus for pod in pods if aside.is_active and _is_own(cluster, aside, pod)),
        tuple(sorted(_still_running(cluster, aside, pods, now), key=lambda x: (x.is_evictable, -x.gpus, x.name))),
        int(selected.sum()),
        tuple(sorted(nodes.names[row] for row in np.flatnonzero(theirs & ~working).tolist())),
        tuple(conflicts),
        tuple(sorted(reservation.queues - cluster.queues.keys() - {DEFAULT_QUEUE})),
    )


def _is_own(cluster: ClusterState, aside: SetAside, pod: Pod) -> bool:
    return cluster.is_ours(pod) and cluster.queue_of(pod) in aside.holders


def _still_running(cluster: ClusterState, aside: SetAside, pods: list[Pod], now: float) -> Iterator[StillRunning]:
    by_gang: dict[object, list[Pod]] = {}
    for pod in pods:
        # Every node has its daemons, and those go down with it.
        is_daemon = pod.policy.protection is Protection.SYSTEM and not cluster.shape_of(pod).gpus
        ends_in_time = now <= _end_of(pod) <= aside.reservation.start and not aside.is_active
        if not (is_daemon or ends_in_time or _is_own(cluster, aside, pod)):
            by_gang.setdefault(pod.membership.gang if cluster.is_ours(pod) else pod.key, []).append(pod)
    for theirs in by_gang.values():
        gang = cluster.gang_index.gangs[theirs[0].membership.gang] if cluster.is_ours(theirs[0]) else None
        has_a_queue = gang is not None and (gang.queue in cluster.queues or gang.queue == DEFAULT_QUEUE)
        is_kept = gang is None or gang.protection or not has_a_queue or any(map(cluster.is_kept_by_a_budget, theirs))
        end = max(map(_end_of, theirs))
        yield StillRunning(
            str(gang.id) if gang else theirs[0].key,
            gang.queue if gang else "",
            len(theirs),
            sum(cluster.shape_of(pod).gpus for pod in theirs),
            end if end < math.inf else None,
            bool(aside.holders) and not is_kept,
        )


def _end_of(pod: Pod) -> float:
    return pod.started + pod.policy.runtime
