"""What makes pods alike, and that alike pods cost one question to the rules."""

from gangline.engine.api import Engine
from gangline.engine.plugins import packing
from gangline.engine.plugins.taints import Taints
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
    engine = Engine(Settings(), map(read, [node("n0"), *indexed(gang("g", 5))]))
    engine.put(read(pod("picky", on="n0", affinity=apart(index="3"))))
    assert engine.schedule(NOW).shapes == 2
    engine.remove(Pod, "default/picky")
    assert engine.schedule(NOW).shapes == 1


def test_nodes_are_filtered_and_scored_once_per_shape_unless_batching_is_off(monkeypatch):
    calls = []
    allowed, free_gpus = Taints.allowed, packing.free_gpus

    def counting_allowed(*arguments):
        calls.append("filter")
        return allowed(*arguments)

    def counting_scores(view, rows=None):
        calls.extend(["score"] if isinstance(rows, slice) else [])  # all nodes, as against those just touched
        return free_gpus(view) if rows is None else free_gpus(view, rows)

    monkeypatch.setattr(Taints, "allowed", counting_allowed)
    monkeypatch.setattr(packing, "free_gpus", counting_scores)
    objects = [read(item) for item in nodes(100) + pods("p", 10, cpu=1) + gang("g", 10, cpu=1, affinity=apart(job="g"))]
    times = {}
    for batching in (True, False):
        calls.clear()
        assert len(Engine(Settings(batching=batching), objects).schedule(NOW).binds) == 20
        times[batching] = calls.count("filter"), calls.count("score")
    assert times[True] == (1, 2)  # scored for the lone pods, and for the gang
    assert min(times[False]) >= 20


def test_a_heartbeat_or_a_pod_becoming_ready_changes_nothing():
    machine, running = node("n0"), pod("p", on="n0", phase="Pending")
    engine = Engine(Settings(), map(read, [machine, running]))
    machine["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-06-01T12:00:00Z"}]
    running["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    assert (engine.put(read(machine)), engine.put(read(running))) == (False, False)


def test_a_label_that_nothing_reads_leaves_the_parked_gangs_alone():
    waiting = [pod(f"p{index}", cpu=1 + index, nodeSelector={"pool": "new"}) for index in range(5)]
    engine = Engine(Settings(), map(read, [node("n0", cpu=64), *waiting]))
    assert engine.schedule(NOW).parked == 5
    assert engine.put(read(node("n0", cpu=64, audited="yes")))
    assert engine.schedule(NOW).effort.prechecks == 0
    assert engine.verify(NOW) == []
    engine.put(read(node("n0", cpu=64, audited="yes", pool="new")))
    assert len(engine.schedule(NOW).binds) == 5
    engine.put(read(pod("late", nodeSelector={"audited": "yes"})))
    assert len(engine.schedule(NOW).binds) == 6
