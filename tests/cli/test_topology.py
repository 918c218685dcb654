"""What the commands say of a topology that is misspelt, misplaced or too tight."""

import json

import pytest

from tests.support.builders import GPU, KEY, flatten, gang, nodes, pods
from tests.support.cli import gangline
from tests.support.operators import custom, job, kubeflow, runtime_job, template, train_job, training_runtime

RACKS = [*nodes(3, "a", gpu=1, rack="a"), *nodes(3, "b", gpu=1, rack="b")]
REQUIRED, ALL = {KEY + "topology-required": "rack"}, {KEY + "min-members": "all"}


def on(command, *manifests):
    done = gangline(*command.split(), "-f", "-", stdin=json.dumps(flatten(RACKS, *manifests)))
    assert done.returncode == 0, done.stderr
    return done


def test_a_required_label_that_no_node_has_is_named_once():
    lines = on("explain", gang("g", 2, gpu=1, notes={"topology-required": "rak"})).stdout.splitlines()
    assert "    6 were missing required label rak" in lines
    assert "    - it did not require one domain of rak" in lines


@pytest.mark.parametrize("command", ["plan", "plan --settle"])
def test_a_preferred_label_that_no_node_has_gets_a_warning(command):
    done = on(command, gang("g", 2, gpu=1, notes={"topology-preferred": "rack,zoen"}))
    warning = "warning: gang default/g: gangline does not honour the preferred topology zoen, which no node has\n"
    assert (done.stderr, "2 pods would start" in done.stdout) == (warning, True)


def started_on_hypernodes(*manifests):
    """The racks of the pods that start, in the order of their names."""
    members = {rack: [{"type": "Node", "selector": {"regexMatch": {"pattern": f"^{rack}"}}}] for rack in "ab"}
    api = "topology.volcano.sh/v1alpha1"
    racks = [custom(api, "HyperNode", rack, {"tier": 1, "members": its}, ns=None) for rack, its in members.items()]
    binds = json.loads(on("plan -o json", racks, *manifests).stdout)["binds"]
    return "".join(bind["node"][0] for bind in sorted(binds, key=lambda bind: bind["pod"]))


def volcano_job(replicas, task=None, **spec):
    tasks = [{"name": "w", "replicas": replicas, "template": template()} | (task or {})]
    return custom("batch.volcano.sh/v1alpha1", "Job", "j", {"tasks": tasks} | spec)


@pytest.mark.parametrize(("mode", "started"), [("hard", 0), ("soft", 4)])
def test_a_manifest_keeps_to_the_network_topology_that_its_volcano_group_would_have(mode, started):
    network = {"networkTopology": {"mode": mode, "highestTierAllowed": 1}}
    runtime = training_runtime(runtime_job("node", "trainer"))
    runtime["spec"]["podGroupPolicy"] = {"volcano": network}
    trainer = {"numNodes": 4, "resourcesPerNode": {"limits": {GPU: 1}}}
    training = train_job("t", {"runtimeRef": {"name": "rt"}, "trainer": trainer})
    assert len(started_on_hypernodes(volcano_job(4, **network))) == started
    assert len(started_on_hypernodes(runtime, training)) == started


IN_A_RACK = {"networkTopology": {"highestTierAllowed": 1}}


@pytest.mark.parametrize(
    ("size", "policy", "started"),
    [
        (4, {"minPartitions": 1}, 4),
        (4, {}, 4),
        (4, {"minPartitions": 2}, 0),
        (2, {"minPartitions": 2} | IN_A_RACK, 4),
        (2, {"minPartitions": 3} | IN_A_RACK, 0),
    ],
)
def test_a_volcano_jobs_partitions_start_whole_and_each_in_its_own_domain(size, policy, started):
    policy = {"partitionSize": size, "totalPartitions": 8 // size} | policy
    racks = started_on_hypernodes(volcano_job(8, {"partitionPolicy": policy}))
    assert len(racks) == started
    assert "networkTopology" not in policy or racks[::2] == racks[1::2]


def test_a_volcano_jobs_manifest_leaves_alone_a_group_of_its_name():
    other = custom("scheduling.volcano.sh/v1beta1", "PodGroup", "j", {"minMember": 9})
    assert len(started_on_hypernodes(other, volcano_job(2))) == 2


def test_a_topology_with_no_gang_gets_a_warning():
    assert on("plan", job("j", 4, pods=template(notes=REQUIRED))).stderr == (
        "warning: pod default/j-0 and 3 more: gangline does not honour a topology among pods that are no gang"
        " (add gangline.dev/min-members)\n"
    )


def test_a_runtime_on_the_owner_alone_gets_a_warning():
    key, value = KEY + "max-runtime", "1h"
    torch = kubeflow("PyTorchJob", "t", "pytorchReplicaSpecs", Worker=2)
    torch["metadata"]["annotations"] = {key: value}
    both = job("both", 2, pods=template(notes=ALL | {key: value}), notes={key: value})
    done = on("plan", job("j", 2, pods=template(notes=ALL), notes={key: value}), torch, both)
    assert sorted(done.stderr.splitlines()) == [
        f"warning: standard input: {owner} has {key}, which counts only in its pod template"
        for owner in ("Job default/j", "PyTorchJob default/t")
    ]


def test_like_segments_are_explained_once():
    indexed = job("j", 6, pods=template(notes=REQUIRED | ALL | {KEY + "topology-segment": "2"}))
    indexed["spec"]["completionMode"] = "Indexed"
    text = on("explain", indexed).stdout
    assert text.count("2 members need") == 1
    assert "among its 3 segments or subgroups under the required topology rack" in text
    assert "the whole gang" not in text
    assert "all the parts together" not in text


def test_a_launchers_topology_that_confines_all_segments_is_named():
    torch = kubeflow("PyTorchJob", "t", "pytorchReplicaSpecs", Master=1, Worker=4)
    parts = torch["spec"]["pytorchReplicaSpecs"]
    parts["Master"]["template"] = template(notes=REQUIRED)
    parts["Worker"]["template"] = template(notes=REQUIRED | {KEY + "topology-segment": "2"})
    assert "all the parts together, and not only each, must be in one rack" in on("explain", torch).stdout


@pytest.mark.parametrize("notes", [REQUIRED, {"kai.scheduler/topology-required-placement": "rack"}])
def test_an_owners_topology_holds_for_its_pods(notes):
    torch = kubeflow("PyTorchJob", "t", "pytorchReplicaSpecs", Worker=4)
    torch["metadata"]["annotations"] = notes
    for owner in (torch, job("j", 4, pods=template(notes=ALL), notes=notes)):
        assert "one rack domain had room for all 4" in on("explain", owner).stdout


def test_more_nodes_are_asked_for_in_one_domain_however_few_are_open():
    busy = pods("busy", 5, gpu=1, on=["a0", "a1", "a2", "b0", "b1"])
    text = on("explain", busy, gang("g", 4, gpu=1, notes={"topology-required": "rack"})).stdout
    assert ("one rack domain had room for all 4" in text, "nodes that suit it" in text) == (True, False)
