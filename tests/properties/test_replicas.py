"""Spreading replicas breaks no rule, is the same without batching, and leaves them on one node only if it must."""

from random import Random

from tests.properties.seeds import for_seeds
from tests.properties.worlds import contended
from tests.support.builders import nodes, pod, pods
from tests.support.planning import Planned


@for_seeds(cost=4, places_a_replica=0.3)
def test_plans_with_replicas_pass_the_audit(seed):
    rng, manifests = Random(seed), contended(seed)
    for each in manifests:
        if each["kind"] == "Pod" and not each["metadata"].get("ownerReferences"):
            name = each["metadata"]["labels"].get("job") or rng.choice("ab")
            owner = {"kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
            each["metadata"]["ownerReferences"] = [owner]
    return {"places_a_replica": Planned(manifests).binds}


@for_seeds(cost=4, has_a_choice=0.3)
def test_replicas_are_on_two_nodes_if_two_have_room(seed):
    rng = Random(seed)
    used, size = [rng.randint(1, 8) for _ in range(4)], rng.randint(1, 3)
    others = [pod(f"other-{index}", gpu=gpus, on=f"n{index}") for index, gpus in enumerate(used)]
    planned = Planned(nodes(4, gpu=8), others, pods("web", rng.randint(2, 6), gpu=size, owner=("ReplicaSet", "web")))
    roomy = sum(8 - gpus >= size for gpus in used)
    assert len(set(planned.where("web"))) >= min(roomy, 2)
    return {"has_a_choice": roomy > 1}
