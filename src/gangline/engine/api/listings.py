"""The gangs and the nodes as they stand, a row for each."""

import math
from collections.abc import Iterator
from functools import cache

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.fit import big_enough
from gangline.engine.plugins.packing import free_gpus, gpus_held, installed_gpus
from gangline.engine.scheduling.places import in_turn
from gangline.engine.tables.capacity import is_down
from gangline.model.gangs import Gang, order_of
from gangline.model.gpus import part_of_a_card
from gangline.model.listings import NO_POSITION, Holder, JobStatus, NodeState, NodeStatus, Place
from gangline.model.nodes import Node
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import OutOfTime


def cards_of(cluster: ClusterState, pod: Pod) -> float:
    """A pod's GPUs. On a node, a slice is its part of a card."""
    if pod.spec.charged is not None:
        return gpus_held([pod.spec], cluster.settings.gpu_resources)
    asked = [(resource, amount) for resource, amount in pod.spec.requests if cluster.nodes.is_gpu(resource)]
    if cluster.nodes.slices and (node := cluster.nodes.get(pod.node)):
        return float(sum(amount * part_of_a_card(resource, node) for resource, amount in asked))
    return sum(amount for _, amount in asked)


def places_in_line(cluster: ClusterState, now: float) -> dict[GangId, Place]:
    """The place of each gang whose minimum waits, if each in its queue started in its turn.

    One that is out of time will have no turn, and has no place.
    """
    lines: dict[str, list[Gang]] = {}
    for gang in sorted(cluster.gang_index.waiting.values(), key=order_of):
        if _minimum_waits(gang) and not _is_out_of_time(gang):
            lines.setdefault(gang.queue, []).append(gang)
    cutoff = now - cluster.settings.reserve_after
    queues_compete = sum(any(gang.waits_since <= cutoff for gang in gangs) for gangs in lines.values()) > 1
    return {
        gang: Place(queue, position)
        for queue, gangs in lines.items()
        for position, gang in enumerate(in_turn(cluster, queue, gangs, now, queues_compete), 1)
    }


def job_statuses(cluster: ClusterState, now: float) -> Iterator[JobStatus]:
    """Our gangs, in their order within each queue."""
    nodes, places = cluster.nodes, places_in_line(cluster, now)
    with_gpus = nodes.in_pool() & (installed_gpus(nodes) > 0)
    of_model = {model: nodes.models().among((model,)) & with_gpus for model in sorted(filter(None, nodes.gpu_models))}
    of_model = {model: rows for model, rows in of_model.items() if rows.any()}
    model_on = {node.name: nodes.model_of(node) for node in nodes.nodes if node}

    @cache
    def open_to(shape: Shape) -> list[str]:
        fitting = big_enough(nodes, shape)
        return [model for model, rows in of_model.items() if shape.gpus and (fitting & rows).any()]

    for gang in sorted(cluster.gang_index.gangs.values(), key=order_of):
        waiting = [pod for pod in gang.waiting() if not pod.is_placeholder]
        if not waiting and not gang.running:
            continue
        waits, place = _minimum_waits(gang), places.get(gang.id)
        cards = [cards_of(cluster, pod) for pod in gang.running]
        models = {model_on.get(pod.node, "") for pod, held in zip(gang.running, cards, strict=True) if held} - {""}
        if waits:
            cards += (cards_of(cluster, pod) for pod in waiting)
            models.update(model for shape in set(map(cluster.shape_of, waiting)) for model in open_to(shape))
        yield JobStatus(
            gang.id,
            gang.queue,
            gang.user,
            gang.priority,
            sum(cards),
            tuple(sorted(models)),
            waits and len(of_model) > 1 and len(models) == len(of_model),
            len(gang.running),
            len(waiting),
            tuple(sorted({pod.node for pod in gang.running})),
            _finite(gang.created),
            _finite(min((pod.started for pod in gang.running), default=math.inf)),
            _declared_end(gang),
            place.position if place else NO_POSITION if waits else None,
            not gang.protection,
            (gang.running or waiting)[0].job_key,
        )


def node_statuses(cluster: ClusterState) -> Iterator[NodeStatus]:
    nodes = cluster.nodes
    columns = nodes.in_pool(), installed_gpus(nodes), free_gpus(cluster.now), is_down(nodes)
    rows = zip(nodes.nodes, *(column.tolist() for column in columns), strict=False)
    for row, (node, is_ours, gpus, free, down) in enumerate(rows):
        if node and is_ours:
            state = _state(node, down, node.name in nodes.resting, cluster.dated.holders_on.get(node.name))
            yield NodeStatus(node.name, nodes.model_of(node), gpus, max(free, 0), state, _holders(cluster, row))


def _minimum_waits(gang: Gang) -> bool:
    return (not gang.running or gang.is_incomplete) and not all(pod.is_placeholder for pod in gang.waiting())


def _is_out_of_time(gang: Gang) -> bool:
    return not gang.schedulable and any(isinstance(entry.reason, OutOfTime) for entry in gang.blocked)


def _holders(cluster: ClusterState, row: int) -> tuple[Holder, ...]:
    """Our gangs on a node, and the other pods that have GPUs there."""
    held: dict[tuple[GangId, str, str], float] = {}
    for pod in cluster.residents.get(row, {}).values():
        gpus = cluster.shape_of(pod).gpus if pod.spec.charged is None else cards_of(cluster, pod)
        gang_id = pod.membership.gang
        if cluster.is_ours(pod):
            gang = cluster.gang_index.gangs.get(gang_id)
            key = (gang_id, gang.queue, gang.user) if gang else (gang_id, cluster.queue_of(pod), pod.user)
        elif gpus:
            key = gang_id, "", pod.user
        else:
            continue
        held[key] = held.get(key, 0) + gpus
    return tuple(Holder(*key, gpus) for key, gpus in sorted(held.items(), key=lambda item: (-item[1], item[0])))


def _state(node: Node, is_down: bool, rests: bool, reserved_for: frozenset[str] | None) -> NodeState:
    if is_down:
        return NodeState.NOT_READY
    if node.cordoned or rests:
        return NodeState.CORDONED if node.cordoned else NodeState.RESTING
    if reserved_for is None:
        return NodeState.READY
    return NodeState.RESERVED if reserved_for else NodeState.MAINTENANCE


def _declared_end(gang: Gang) -> float | None:
    return _finite(max((pod.started + pod.policy.runtime for pod in gang.running), default=math.inf))


def _finite(time: float) -> float | None:
    return time if math.isfinite(time) else None
