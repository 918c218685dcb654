"""Which of the nominations that a pass finds hold room, by docs/reference/placement.md."""

from collections import Counter
from collections.abc import Mapping

from gangline.model.pods import Pod
from tests.oracle.cluster import Cluster
from tests.oracle.filters import Occupancy
from tests.oracle.queues import Charge, Usage, broken_caps


def as_nominated(cluster: Cluster, pod: Pod) -> Charge:
    return cluster.charge(pod, cluster.nodes[pod.nominated])


def surely_held(cluster: Cluster, reservable: Mapping[str, int]) -> list[Pod]:
    """Our pods whose nomination holds at the start of a pass, in whichever order the nominations are honoured."""
    nominated = [pod for pod in cluster.pods if not pod.node and pod.nominated in cluster.nodes]
    ours = [pod for pod in nominated if cluster.is_ours(pod) and pod in cluster.gang_of(pod).waiting]
    alone = Occupancy(cluster.later)
    together = Occupancy(cluster.later + [(pod, cluster.nodes[pod.nominated]) for pod in nominated])
    usage = Usage(cluster.tree, cluster.charges(cluster.in_use()) + [as_nominated(cluster, pod) for pod in ours])

    def holds(pod: Pod) -> bool:
        gang, node = cluster.gang_of(pod), cluster.nodes[pod.nominated]
        return (
            cluster.is_admitted(gang)
            and not any(member.policy.protection for member in gang.live)  # those have a cap of their own
            and not any(broken_caps(usage, Counter([as_nominated(cluster, pod)]), reservable))
            and not any(cluster.filters.broken(pod, node, each.around(pod, node), False) for each in (alone, together))
        )

    return list(filter(holds, ours))
