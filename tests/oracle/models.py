"""Like members of a gang get one GPU model, by docs/guides/gpu-models.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from gangline.model.nodes import Node
from gangline.model.plans import Plan
from gangline.model.pods import Pod
from tests.oracle import require
from tests.oracle.cluster import Cluster
from tests.oracle.filters import Occupancy


def check_models(cluster: Cluster, plan: Plan) -> None:
    """Of the members that run or are bound, and those that are evicted for. A hint may name any node."""
    evicted, preemptors = {each.pod.key for each in plan.evictions}, {each.preemptor for each in plan.evictions}
    nominees = [each for each in plan.nominations if each.pod.membership.gang in preemptors and not each.pod.nominated]
    new = defaultdict(list)
    for each in (*plan.binds, *nominees):
        new[each.pod.membership.gang].append((each.pod, cluster.nodes[each.node]))
    for key, placed in new.items():
        gang = cluster.gangs[key]
        staying = [pod for pod in gang.running if pod.key not in evicted]
        had = _models(cluster, [(pod, cluster.nodes[pod.node]) for pod in staying if pod.node in cluster.nodes])
        for likeness, models in _models(cluster, placed).items():
            before = had.get(likeness, set())
            if len(models | before) <= max(len(before), 1):
                continue
            may_mix = not cluster.gpus.by_model and (
                len(before) > 1 or not _one_model_each_holds(cluster, [*staying, *gang.placeable])
            )
            require(may_mix, f"like members of gang {key} get the models {sorted(models | before)}")


def like_members(cluster: Cluster, pods: Iterable[Pod]) -> dict[object, list[Pod]]:
    alike = defaultdict(list)
    for pod in pods:
        if cluster.gpus.asked_by(pod):
            alike[cluster.gpus.likeness(pod)].append(pod)
    return alike


def _models(cluster: Cluster, placed: Iterable[tuple[Pod, Node]]) -> Mapping[object, set[str]]:
    models = defaultdict(set)
    for pod, node in placed:
        if cluster.gpus.asked_by(pod):
            models[cluster.gpus.likeness(pod)].add(cluster.gpus.model(node))
    return models


def _one_model_each_holds(cluster: Cluster, members: Sequence[Pod]) -> bool:
    """Whether first fit places them all on the empty cluster, with one model for each kind of member."""
    kinds, models = list(like_members(cluster, members)), sorted(set(map(cluster.gpus.model, cluster.nodes.values())))
    filters = cluster.filters.when_empty()
    for chosen in product(models, repeat=len(kinds)):
        model_of, placed = dict(zip(kinds, chosen, strict=True)), Occupancy()
        for pod in members:
            model = model_of.get(cluster.gpus.likeness(pod))
            nodes = (node for node in cluster.nodes.values() if model in (None, cluster.gpus.model(node)))
            node = next((node for node in nodes if not filters.broken(pod, node, placed.around(pod, node))), None)
            if node is None:
                break
            placed.add(pod, node)
        else:
            return True
    return False
