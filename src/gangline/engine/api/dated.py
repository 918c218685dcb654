"""How each dated reservation stands: its nodes, whether it can be met, what will still be running, and who waits."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from gangline.engine.cluster.dated import SetAside
from gangline.engine.cluster.dated_nodes import selected_by
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.plugins.packing import installed_gpus
from gangline.engine.plugins.resources import with_room
from gangline.engine.tables.capacity import schedulable
from gangline.engine.tables.nodes import NodeTable
from gangline.model.dated import Bearing, ReservationPhase, ReservationStatus, StillRunning
from gangline.model.plans import Waiting
from gangline.model.pods import Pod, Protection
from gangline.model.queues import DEFAULT_QUEUE
from gangline.model.reasons import OverLimit, Unschedulable, WaitingForNodes


def reservation_statuses(cluster: ClusterState, now: float) -> tuple[ReservationStatus, ...]:
    """The cluster must have been advanced to this time."""
    current = cluster.dated.current
    return tuple(
        _status(cluster, current[each.name], now)
        if each.name in current
        else ReservationStatus(each, ReservationPhase.ENDED, selected=int(selected_by(cluster.nodes, each).sum()))
        for each in sorted(cluster.dated.declared.values(), key=lambda each: (each.start, each.name))
    )


class Bearings:
    """The reservations that could decide when waiting gangs start. The cluster must have been advanced."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._of_like_gangs = cluster, cache(self._work_out)

    def __call__(self, entry: Waiting) -> list[Bearing]:
        """The soonest first. Those that come after a start that is promised decide nothing."""
        cluster = self._cluster
        reason = entry.reason.cause if isinstance(entry.reason, WaitingForNodes) else entry.reason
        if not (cluster.dated.current and isinstance(reason, Unschedulable | OverLimit)):
            return []
        gang = cluster.gang_index.gangs[entry.gang]
        shapes = frozenset(cluster.shape_of(pod) for pod in entry.pods if pod.key in cluster.pods)
        promised = entry.reserved.start if entry.reserved and entry.reserved.start is not None else math.inf
        return [
            each
            for each in self._of_like_gangs(shapes, gang.queue, gang.policy.runtime)
            if min(each.closes_at, each.reservation.start) < promised
            and (each.is_for_its_queue or isinstance(reason, Unschedulable))
        ]

    def _work_out(self, shapes: frozenset[Shape], queue: str, runtime: float) -> list[Bearing]:
        dated, suiting = self._cluster.dated, {name for x in shapes for name in _suiting(self._cluster.nodes, x)}
        coming = (each for each in dated.current.values() if queue in each.holders and not each.is_active)
        own = (Bearing(each.reservation, count) for each in coming if (count := len(each.nodes & suiting)))
        found = *own, *dated.closures(queue, runtime, suiting)
        return sorted(found, key=lambda each: (each.reservation.start, each.reservation.name))


def _suiting(nodes: NodeTable, shape: Shape) -> list[str]:
    """The nodes that would take such a pod if they were empty, and neither set aside, cordoned nor down."""
    is_open = nodes.present.copy()
    for cause, refused in (each for plugin in shape.node_filters for each in plugin.refusals(nodes)):
        if not cause.is_passing:
            is_open &= ~refused
    rows = with_room(shape.requests, lambda resource: nodes.allocatable.get(resource, 0), is_open)
    return [nodes.names[row] for row in np.flatnonzero(rows).tolist()]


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
