"""Nobody is evicted for room that declared runtimes will free before the victims could have stopped."""

from collections.abc import Iterable, Iterator, Sequence

from gangline.model.plans import Plan
from gangline.model.pods import Pod
from tests.oracle import FOR_NOBODY, require
from tests.oracle.cluster import Cluster
from tests.oracle.filters import Occupancy
from tests.oracle.limits import out_of_time_at


def ends_within(cluster: Cluster, pods: Iterable[Pod], seconds: float) -> bool:
    """Whether each does, by its own runtime or by its gang's enforced end."""

    def ends_of(pod: Pod) -> Iterator[float]:
        yield pod.started + pod.policy.runtime
        if gang := cluster.gangs.get(pod.membership.gang):
            yield out_of_time_at(cluster, gang)

    return all(any(cluster.time < end < cluster.time + seconds for end in ends_of(pod)) for pod in pods)


def is_about_to_end(cluster: Cluster, victim: Sequence[Pod]) -> bool:
    return ends_within(cluster, victim, max(map(cluster.grace, victim)))


def check_declared_ends(cluster: Cluster, plan: Plan) -> None:
    """Only where one gang waits and no queue has a cap: otherwise the room may be another's, or of no use."""
    evictions = [eviction for eviction in plan.evictions if eviction.reason not in FOR_NOBODY]
    waiting = [gang for gang in cluster.gangs.values() if gang.waiting]
    has_caps = any(queue.limit or queue.reserve or queue.user_limit for queue in cluster.tree.queues.values())
    if not evictions or len(waiting) != 1 or has_caps or plan.foreign_nominations:
        return
    (gang,), stopped = waiting, max(cluster.grace(eviction.pod) for eviction in evictions)
    if any(pod.mounts or pod.spec.topology_constraints for pod in gang.waiting):
        return
    # With several models, only a lone pod is sure to be free to take any.
    if len(set(map(cluster.gpus.model, cluster.nodes.values()))) > 1 and len(gang.running + gang.placeable) > 1:
        return
    then = Occupancy(
        [
            (pod, node)
            for pod, node in cluster.later
            if not cluster.is_ours(pod) or pod.membership.gang == gang.id or not ends_within(cluster, [pod], stopped)
        ]
    )
    for pod in gang.placeable:
        fitting = (
            node
            for node in cluster.nodes.values()
            if not cluster.filters.broken(pod, node, then.around(pod, node), False)
        )
        if (node := next(fitting, None)) is None:
            return
        then.add(pod, node)
    require(False, f"gang {gang.id} would have room by declared runtimes before its victims have stopped")
