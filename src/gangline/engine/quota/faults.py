"""What is wrong with queues that are in service."""

from collections.abc import Callable, Iterator
from functools import cache

from gangline.engine.cluster.state import ClusterState
from gangline.engine.quota.capacity import offered as offered_on
from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.model.gpus import AT, model_in, of_model, without_model
from gangline.model.names import nearest
from gangline.model.queues import UNLIMITED, Fault, FaultKind


def warnings_by_queue(hierarchy: QueueHierarchy, cluster: ClusterState) -> dict[QuotaNode, list[Fault]]:
    """Each declared queue's, with parents before their children. The hierarchy has the queues as they are declared."""
    found = {queue: list(_in_its_spec(queue)) for queue in hierarchy.walk() if queue.name and not queue.is_implicit}
    in_pool = cluster.nodes.in_pool()
    if not in_pool.any():  # a file of queues alone
        return found

    @cache
    def offered(resource: str) -> float:
        return cluster.charging.in_gpus(resource, offered_on(cluster, resource, in_pool))

    @cache
    def meant(resource: str) -> str:
        return _meant(resource, cluster, offered)

    for queue, faults in found.items():
        spec = queue.spec
        # A limit of 0 on a model that is misspelt would leave the real one open.
        named = sorted(
            {r for x in (spec.quota, spec.limit, spec.reserve, spec.user_limit or {}) for r in x if x[r] or AT in r}
        )
        # What no node offers is named once, for the queue that has it, and not for each sibling that lacks it.
        faults[:] = [each for each in faults if each.kind != FaultKind.QUOTA_LEAVES_OUT or offered(each.subject)]
        faults += (Fault(FaultKind.NOT_OFFERED, queue.name, r, meant=meant(r)) for r in named if not offered(r))
    for resource in () if cluster.settings.cluster_grows else hierarchy.roots[0].governed:
        promised = {q: q.promised(resource) for q in hierarchy.roots if 0 < q.promised(resource) < UNLIMITED}
        if 0 < offered(resource) < (total := sum(promised.values())):
            for queue in promised:
                found[queue].append(Fault(FaultKind.QUOTAS_ABOVE_CLUSTER, "", resource, total, offered(resource)))
    return found


def _meant(resource: str, cluster: ClusterState, offered: Callable[[str], float]) -> str:
    """The resource on offer that is nearest to one that is not, or nothing if none is near."""
    plain, model = without_model(resource), model_in(resource)
    if not offered(plain):
        plain = nearest(plain, filter(offered, cluster.nodes.allocatable))
    if not plain or AT not in resource:
        return plain
    models = [each for each in cluster.nodes.gpu_models if each and offered(of_model(plain, each))]
    model = nearest(dict(cluster.settings.gpu_models).get(model, model), models)
    return model and of_model(plain, model)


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
        has_other_models = AT in resource and without_model(resource) in map(without_model, spec.quota)
        if spec.quota and resource not in spec.quota and not has_other_models:
            yield Fault(FaultKind.QUOTA_LEAVES_OUT, spec.name, resource)
