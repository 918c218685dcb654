"""The search against trying everything."""

from random import Random

from tests.properties.seeds import for_seeds
from tests.support.builders import gang, node
from tests.support.networks import with_random_topology
from tests.support.planning import Planned
from tests.support.random_clusters import RandomCluster


def can_start(planned, view):
    """Tries every member on every node, in every order."""
    cluster = planned.engine.audit().cluster
    members = [pod for pod in cluster.pods if pod.waits and not pod.gates]
    seen = set()

    def extend(chosen):
        state = frozenset((pod.key, node.name) for pod, node in chosen)
        if state in seen:
            return False
        seen.add(state)
        keys = {key for key, _ in state}
        if chosen and cluster.gang_of(members[0]).is_whole(keys):
            return True
        return any(
            extend([*chosen, (pod, node)])
            for pod in members
            if pod.key not in keys
            for node in cluster.nodes.values()
            if not cluster.filters.broken(pod, node, getattr(cluster, view) + chosen)
        )

    return extend([])


@for_seeds(binds=0.1, is_refused=0.2)
def test_a_gang_starts_whenever_it_can(seed):
    rng = Random(seed)
    cluster = RandomCluster(rng, spice=rng.choice([0.5, 1, 1.5]))
    manifests = cluster.whole(nodes=5, running=3, gangs=1, members=5, nominations=False)
    for manifest in manifests:
        manifest.get("spec", {}).pop("priority", None)  # evictions have tests of their own
    planned = Planned(with_random_topology(rng, manifests) if seed % 2 else manifests)
    assert bool(planned.binds) == can_start(planned, "now")
    # Nominees must each be valid beside all the others, which is stricter than in some order where order matters.
    if not planned.binds and not any(
        planned.engine.cluster.shape_of(p).depends_on_pods for p in planned.engine.pods.values() if p.waits
    ):
        assert bool(planned.nominations) == can_start(planned, "later")
    assert "SearchBudgetSpent" not in planned.reasons.values()
    return {"binds": planned.binds, "is_refused": "Unschedulable" in planned.reasons.values()}


@for_seeds(has_five_members=0.3)
def test_members_of_many_sizes_fill_nodes_exactly(seed):
    """Each node is cut into members, so a placement exists and leaves no slack for a lucky guess."""
    rng = Random(seed)
    sizes = [[rng.randint(2, 7) for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(2, 4))]
    cpus = [cpu for parts in sizes for cpu in parts]
    members = [gang("g", 1, len(cpus), part=f"m{index}", cpu=cpu) for index, cpu in enumerate(cpus)]
    for (member,) in members:
        del member["metadata"]["labels"]["gangline.dev/role"]
    planned = Planned([node(f"n{index}", cpu=sum(parts)) for index, parts in enumerate(sizes)], *members)
    assert len(planned.binds) == len(cpus)
    return {"has_five_members": len(cpus) >= 5}
