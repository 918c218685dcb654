"""How each queue stands, and which GPUs lie idle, before any gang has had its turn."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from gangline.engine.api.dated import reservation_statuses
from gangline.engine.cluster.charging import Charging
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.context import PassContext
from gangline.engine.context.nominations import honour_nominations
from gangline.engine.pending.classes import EquivalenceClasses, countable_members
from gangline.engine.placement.fit import big_enough, open_under, room_on_nodes
from gangline.engine.plugins.packing import free_gpus
from gangline.engine.quota.capacity import in_use_on, models_on_offer, offered
from gangline.engine.quota.faults import warnings_by_queue
from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.arrays import Ints, Mask
from gangline.engine.tables.capacity import schedulable
from gangline.model.gpus import of_model
from gangline.model.plans import Feedback
from gangline.model.pods import Pod
from gangline.model.queues import Amounts, Fault, Figures, Queue
from gangline.model.reports import IdleGpus, QueueStatus, Report
from gangline.model.resources import add_to


def queue_report(cluster: ClusterState, classes: EquivalenceClasses, now: float) -> Report:
    with _before_any_turn(cluster, classes, now) as context:
        quota, hierarchy = context.quota, context.quota.hierarchy
    declared = hierarchy if cluster.charging.units == 1 else QueueHierarchy(cluster.queues, ())
    # Where nothing is charged by model, only the use of each is known.
    models = models_on_offer(cluster) if len(cluster.nodes.gpu_models) > 1 and not cluster.charging.by_model else []
    by_model = _use_by_model(quota, models)
    in_service = (
        _status(cluster.charging, queue.spec, hierarchy.nodes[queue.name], faults, by_model.get(queue.name, {}))
        for queue, faults in warnings_by_queue(declared, cluster).items()
    )
    capacity = quota.capacity | {
        resource: offered(cluster, resource, schedulable(cluster.nodes)) for resource in models
    }
    broken = (QueueStatus(declared.specs[name], 0, (fault,), False) for name, fault in hierarchy.broken.items())
    return Report((*in_service, *broken), _in_gpus(cluster.charging, capacity), reservation_statuses(cluster, now))


def gpus_idle_for(cluster: ClusterState, waiting: Iterable[Pod], held_nodes: Iterable[str]) -> int:
    """The free GPUs on these nodes, and on those where one of these waiting pods would fit now."""
    idle = cluster.nodes.named(held_nodes)
    for shape in {cluster.shape_of(pod) for pod in waiting}:
        if shape.gpus:
            idle |= open_under((), cluster.now, shape)
    return int(free_gpus(cluster.now)[idle].sum())


def idle_gpus(cluster: ClusterState, classes: EquivalenceClasses, now: float) -> dict[str, IdleGpus]:
    """The idle GPUs of each kind and model, and those that no waiting pod could use.

    Each pod is judged alone, by its hard constraints: gangs and queues are left aside.
    """
    with _before_any_turn(cluster, classes, now) as context:
        pods = (pod for gang in cluster.gang_index.waiting.values() for pod in countable_members(gang))
        shapes = Counter(cluster.shape_of(pod) for pod in pods if pod.key not in context.assignments)
        nodes, found = cluster.nodes, {}
        for resource in (each for each in nodes.gpu_resources if nodes.allocatable[each].any()):
            asking = Counter({shape: count for shape, count in shapes.items() if resource in shape.amounts})
            unusable = _unusable(context.transaction, resource, asking)
            found[resource] = _idle(context.transaction, resource, nodes.present, unusable, asking.total())
            for model in sorted(filter(None, nodes.gpu_models)) if cluster.has_flavors else ():
                theirs = nodes.models().among((model,)) & (nodes.allocatable[resource] > 0) & nodes.in_pool()
                if theirs.any():
                    waiting = sum(count for shape, count in asking.items() if (big_enough(nodes, shape) & theirs).any())
                    idle = _idle(context.transaction, resource, theirs, unusable & bool(waiting), waiting)
                    found[of_model(resource, model)] = idle
        return found


@contextmanager
def _before_any_turn(cluster: ClusterState, classes: EquivalenceClasses, now: float) -> Iterator[PassContext]:
    """A context in which nominees hold their room and count as use. Its quota tree is its own, and outlasts it."""
    context = PassContext(cluster, QuotaTree(cluster, classes.demand_in, all_shares=True), now, Feedback())
    with context.transaction.savepoint():
        honour_nominations(context, cluster.nominees.values())
        yield context


def _use_by_model(quota: QuotaTree, models: list[str]) -> dict[str, dict[str, int]]:
    """What the running gangs in each queue, and below it, use of these models."""
    cluster, use = quota.cluster, dict[str, dict[str, int]]()
    for leaf in (queue for queue in quota.hierarchy.walk() if models and not queue.children):
        if usages := [usage for _, _, usage in quota.running_in(leaf)]:
            amounts = [(resource, in_use_on(cluster, resource, usages, cluster.nodes.present)) for resource in models]
            for name in {queue.name for queue in leaf.path}:
                add_to(use.setdefault(name, {}), amounts)
    return use


def _status(charging: Charging, spec: Queue, queue: QuotaNode, faults: list[Fault], by_model: Amounts) -> QueueStatus:
    use, demand = ({r: n for r, n in amounts.items() if n} for amounts in ({**queue.use, **by_model}, queue.demand))
    figures = (_in_gpus(charging, amounts) for amounts in (queue.share, use, demand))
    return QueueStatus(spec, len(queue.path) - 1, tuple(faults), True, queue.governed, *figures)


def _in_gpus(charging: Charging, amounts: Amounts) -> Figures:
    return amounts if charging.units == 1 else {r: charging.in_gpus(r, amount) for r, amount in amounts.items()}


def _idle_on_each(transaction: Transaction, resource: str) -> Ints:
    return np.minimum(transaction.now.free(resource), transaction.later.free(resource)) * schedulable(transaction.nodes)


def _unusable(transaction: Transaction, resource: str, asking: Counter[Shape]) -> Mask:
    """The nodes with idle GPUs where none of these waiting pods fits. With none waiting, there are none."""
    is_unusable = (_idle_on_each(transaction, resource) > 0) & bool(asking)
    for shape in asking:
        is_unusable &= room_on_nodes(transaction, shape, AssignmentKind.BIND) <= 0
    return is_unusable


def _idle(transaction: Transaction, resource: str, among: Mask, is_unusable: Mask, waiting: int) -> IdleGpus:
    idle, names = _idle_on_each(transaction, resource) * among, transaction.nodes.names
    unusable = sorted((names[row], int(idle[row])) for row in np.flatnonzero(is_unusable & among).tolist())
    return IdleGpus(sum(idle.tolist()), waiting, dict(unusable))
