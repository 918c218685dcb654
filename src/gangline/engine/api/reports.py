"""How each queue stands, and which GPUs lie idle, before any gang has had its turn."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.context import PassContext
from gangline.engine.context.nominations import honour_nominations
from gangline.engine.pending.classes import EquivalenceClasses, countable_members
from gangline.engine.placement.fit import room_on_nodes
from gangline.engine.quota.faults import warnings_by_queue
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.capacity import schedulable
from gangline.model.plans import Feedback
from gangline.model.queues import Fault
from gangline.model.reports import IdleGpus, QueueStatus, Report


def queue_report(cluster: ClusterState, classes: EquivalenceClasses, now: float) -> Report:
    with _before_any_turn(cluster, classes, now) as context:
        quota, hierarchy = context.quota, context.quota.hierarchy
    in_service = (_status(queue, faults) for queue, faults in warnings_by_queue(hierarchy, cluster.nodes).items())
    broken = (QueueStatus(hierarchy.specs[name], 0, (fault,), False) for name, fault in hierarchy.broken.items())
    return Report((*in_service, *broken), quota.capacity)


def idle_gpus(cluster: ClusterState, classes: EquivalenceClasses, now: float) -> dict[str, IdleGpus]:
    """The idle GPUs of each kind, and those that no waiting pod could use.

    Each pod is judged alone, by its hard constraints: gangs and queues are left aside.
    """
    with _before_any_turn(cluster, classes, now) as context:
        pods = (pod for gang in cluster.gang_index.waiting.values() for pod in countable_members(gang))
        shapes = Counter(cluster.shape_of(pod) for pod in pods if pod.key not in context.assignments)
        kinds = (resource for resource in cluster.nodes.gpu_resources if cluster.nodes.allocatable[resource].any())
        return {resource: _idle(context.transaction, resource, shapes) for resource in kinds}


@contextmanager
def _before_any_turn(cluster: ClusterState, classes: EquivalenceClasses, now: float) -> Iterator[PassContext]:
    """A context in which nominees hold their room and count as use. Its quota tree is its own, and outlasts it."""
    context = PassContext(cluster, QuotaTree(cluster, classes.demand_in, all_shares=True), now, Feedback())
    with context.transaction.savepoint():
        honour_nominations(context, cluster.nominees.values())
        yield context


def _status(queue: QuotaNode, faults: list[Fault]) -> QueueStatus:
    use, demand = ({r: amount for r, amount in amounts.items() if amount} for amounts in (queue.use, queue.demand))
    return QueueStatus(queue.spec, len(queue.path) - 1, tuple(faults), True, queue.governed, queue.share, use, demand)


def _idle(transaction: Transaction, resource: str, shapes: Counter[Shape]) -> IdleGpus:
    nodes = transaction.nodes
    idle = np.minimum(transaction.now.free(resource), transaction.later.free(resource)) * schedulable(nodes)
    asking = [shape for shape in shapes if resource in shape.amounts]
    is_unusable = (idle > 0) & bool(asking)
    for shape in asking:
        is_unusable &= room_on_nodes(transaction, shape, AssignmentKind.BIND) <= 0
    unusable = sorted((nodes.names[row], int(idle[row])) for row in np.flatnonzero(is_unusable).tolist())
    return IdleGpus(sum(idle.tolist()), sum(shapes[shape] for shape in asking), dict(unusable))
