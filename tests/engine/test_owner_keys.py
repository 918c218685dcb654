"""A minimum or a topology in an owner's own annotations is honoured or named."""

import json

import pytest

from tests.support.builders import KEY, node, nodes
from tests.support.cli import gangline
from tests.support.operators import custom, jobset, jobset_pods, replicas, replicated, template
from tests.support.planning import Planned
from tests.support.replay import Replay

VOLCANO, KAI = "scheduling.volcano.sh/group-min-member", "kai.scheduler/batch-min-member"
OLD = {"age": 9000}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("notes", [{VOLCANO: "3"}, {KEY + "min-members": "3"}, {KEY + "min-members": "all"}])
def test_replicas_start_whole_by_their_owners_minimum(tmp_path, kind, notes):
    objects = replicas(kind, "d", 3, notes=notes)
    assert [len(Planned(node("n0", gpu=gpus), objects).binds) for gpus in (2, 3)] == [0, 3]
    assert Replay(tmp_path, node("n0", gpu=2), objects).started == []


def test_a_deployments_manifest_is_planned_whole(tmp_path):
    manifest = custom("apps/v1", "Deployment", "d", {"replicas": 3, "template": template()}, notes={VOLCANO: "3"})
    del manifest["metadata"]["uid"]

    def binds(gpus):
        (file := tmp_path / "objects.json").write_text(
            json.dumps({"kind": "List", "items": [node("n0", gpu=gpus), manifest]})
        )
        return len(json.loads(gangline("plan", "-f", file, "-o", "json").stdout)["binds"])

    assert [binds(2), binds(3)] == [0, 3]


def test_replicas_keep_to_their_owners_topology():
    objects = replicas("Deployment", "d", 2, notes={VOLCANO: "2", KEY + "topology-required": "kubernetes.io/hostname"})
    assert [len(Planned(nodes(2, gpu=gpus), objects).binds) for gpus in (1, 2)] == [0, 2]


@pytest.mark.parametrize("generation", [1, 2])
def test_replicas_that_ran_before_their_owner_had_a_minimum_are_not_evicted_for_it(generation):
    owner, *members = replicas("StatefulSet", "s", 3, ["n0", "n0", None], OLD, notes={VOLCANO: "3"})
    owner["metadata"]["generation"] = generation
    assert Planned(node("n0", gpu=2), owner, members).evicted == []


def test_replicas_wait_if_their_owners_minimum_cannot_be_read():
    planned = Planned(node("n0", gpu=2), replicas("Deployment", "d", 2, notes={VOLCANO: "two"}))
    assert not planned.binds
    assert "its Deployment: its minimum" in planned.message("d-0")


@pytest.mark.parametrize("key", [KAI, KEY + "min-members", "kai.scheduler/staleness-grace-period"])
def test_a_key_that_counts_only_on_pods_is_named_on_an_operators_object(key):
    planned = Planned(
        node("n0", gpu=1), jobset("t", replicated("a", 1, 2), notes={key: "1"}), jobset_pods("t", "a", 0, 2)
    )
    assert not planned.binds
    assert [name for _, name in planned.engine.ignored_fields()] == [f"{key} on an owner (put it in the pod template)"]
