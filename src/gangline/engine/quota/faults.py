"""What is wrong with queues that are in service."""

from collections.abc import Iterator

from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.engine.tables.nodes import NodeTable
from gangline.model.queues import UNLIMITED, Fault, FaultKind
from gangline.model.resources import GPU, total_kai_gpus


def warnings_by_queue(hierarchy: QueueHierarchy, nodes: NodeTable) -> dict[QuotaNode, list[Fault]]:
    """Each declared queue's, with parents before their children."""
    found = {queue: list(_in_its_spec(queue)) for queue in hierarchy.walk() if queue.name and not queue.is_implicit}
    in_pool = nodes.in_pool()
    if not in_pool.any():  # a file of queues alone
        return found
    offered = {resource: sum(amounts[in_pool].tolist()) for resource, amounts in nodes.allocatable.items()}
    if any(spec.counts_all_gpus for spec in hierarchy.specs.values()):
        offered[GPU] = total_kai_gpus(offered, offered.__getitem__)
    for queue, faults in found.items():
        named = sorted({r for amounts in (queue.spec.quota, queue.spec.limit) for r in amounts if amounts[r]})
        faults += (Fault(FaultKind.NOT_OFFERED, queue.name, r) for r in named if not offered.get(r))
    for resource in hierarchy.roots[0].governed:
        promised = {q: q.quota[resource] for q in hierarchy.roots if 0 < q.quota.get(resource, 0) < UNLIMITED}
        if 0 < offered.get(resource, 0) < (total := sum(promised.values())):
            for queue in promised:
                found[queue].append(Fault(FaultKind.QUOTAS_ABOVE_CLUSTER, "", resource, total, offered[resource]))
    return found


def _in_its_spec(queue: QuotaNode) -> Iterator[Fault]:
    spec = queue.spec
    for resource, amount in sorted(spec.quota.items()):
        if amount > spec.limit.get(resource, amount):
            yield Fault(FaultKind.QUOTA_ABOVE_LIMIT, spec.name, resource, amount, spec.limit[resource])
    for resource, amount in sorted(spec.reserve.items()):
        if amount > queue.reserve[resource]:
            yield Fault(FaultKind.RESERVE_ABOVE_QUOTA, spec.name, resource, amount, queue.reserve[resource])
    if not queue.has_quotas:
        return
    for resource in queue.governed:
        promised, own = sum(child.quota.get(resource, 0) for child in queue.children), queue.quota.get(resource, 0)
        if resource in queue.left_out:
            continue
        if UNLIMITED > promised > own:
            yield Fault(FaultKind.CHILDREN_PROMISED_MORE, spec.name, resource, promised, own)
        if spec.quota and resource not in spec.quota:
            yield Fault(FaultKind.QUOTA_LEAVES_OUT, spec.name, resource)
