"""What makes pods alike, and that alike pods cost one question to the rules."""

from gangline.engine.cluster.state import ClusterState
from gangline.engine.plugins import packing
from gangline.engine.plugins.taints import Taints
from gangline.engine.scheduling.schedule import decide
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.support.builders import NOW, apart, gang, node, nodes, pod, pods
from tests.support.planning import Planned, read


def indexed(members):
    for index, member in enumerate(members):
        member["metadata"]["labels"]["index"] = str(index)
        member["spec"]["volumes"] = [{"name": f"token-{index}", "projected": {"sources": []}}]
        member["spec"]["containers"][0] |= {"name": f"c{index}", "env": [{"name": "RANK", "value": str(index)}]}
    return members


def test_names_environment_token_volumes_and_unselected_labels_do_not_split_shapes():
    assert Planned(node("n0"), indexed(gang("a", 5, cpu=1)), indexed(gang("b", 5, cpu="1000m"))).plan.shapes == 1


def test_a_selector_splits_off_just_the_pods_that_it_selects_for_as_long_as_it_exists():
    ledger = ClusterState(Settings(), map(read, [node("n0"), *indexed(gang("g", 5))]))
    ledger.put(read(pod("picky", on="n0", affinity=apart(index="3"))))
    assert decide(ledger, NOW).shapes == 2
    ledger.remove(Pod, "default/picky")
    assert decide(ledger, NOW).shapes == 1


def test_nodes_are_filtered_and_scored_once_per_shape_unless_batching_is_off(monkeypatch):
    calls = []
    refusals, cost_after = Taints.refusals, packing.cost_after

    def counting_refusals(*arguments):
        calls.append("filter")
        return refusals(*arguments)

    def counting_cost(view, requests, rows, earlier):
        calls.extend(["score"] if isinstance(rows, slice) else [])  # all nodes, as against those just touched
        return cost_after(view, requests, rows, earlier)

    monkeypatch.setattr(Taints, "refusals", counting_refusals)
    monkeypatch.setattr(packing, "cost_after", counting_cost)
    objects = [read(item) for item in nodes(100) + pods("p", 10, cpu=1) + gang("g", 10, cpu=1, affinity=apart(job="g"))]
    # Without batching: once for each pod, and besides for the proofs of parking and for the outlook.
    for batching, times in ((True, (1, 1)), (False, (28, 20))):
        calls.clear()
        assert len(decide(ClusterState(Settings(batching=batching), objects), NOW).binds) == 20
        assert (calls.count("filter"), calls.count("score")) == times


def test_a_heartbeat_or_a_pod_becoming_ready_changes_nothing():
    machine, running = node("n0"), pod("p", on="n0", phase="Pending")
    ledger = ClusterState(Settings(), map(read, [machine, running]))
    machine["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-06-01T12:00:00Z"}]
    running["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    assert (ledger.put(read(machine)), ledger.put(read(running))) == (False, False)
