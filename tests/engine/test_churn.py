"""A long-lived engine keeps no trace of names that have come and gone, and follows pods that change in place."""

import gc
from types import FunctionType, ModuleType

import pytest
from msgspec.structs import replace

from tests.support.builders import GPU, NOW, apart, beside, flatten, node, pod, queue
from tests.support.planning import AuditedEngine, read


def engine_of(*manifests):
    return AuditedEngine(map(read, flatten(*manifests)))


def names_kept(root, prefix):
    """The strings with this prefix that are keys of any dict within reach."""
    seen, pending, names = set(), [root], set()
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            pending += gc.get_referents(item)
            if isinstance(item, dict):
                names.update(key for key in item if isinstance(key, str) and key.startswith(prefix))
    return names


def come_and_go(engine, manifest, meanwhile=lambda: None):
    item = read(manifest)
    engine.put(item)
    meanwhile()
    engine.remove(type(item), item.key)


def test_label_keys_that_no_term_asks_about_are_forgotten():
    engine = engine_of(node("n0"), pod("lonely", affinity=beside(app="db")))
    for index in range(400):
        come_and_go(engine, pod("p", affinity=apart(**{f"old-{index}": "yes"})))
    assert len(names_kept(engine, "old-")) < 200
    engine.put(read(pod("db", on="n0", labels={"app": "db"})))
    assert [bind.pod.name for bind in engine.schedule(NOW).binds] == ["lonely"]


def test_resources_that_no_node_offers_are_forgotten():
    engine = engine_of(node("n0", gpu=8), pod("p", gpu=8))
    for index in range(200):
        passing = node("passing")
        passing["status"]["allocatable"][f"old-{index}.example.com/gpu"] = "1"
        come_and_go(engine, passing)
    assert len(names_kept(engine, "old-")) < 100
    assert not engine.verify(NOW)
    assert [bind.node for bind in engine.schedule(NOW).binds] == ["n0"]


def test_the_running_forgets_resources_that_no_pod_uses():
    engine = engine_of(node("n0", gpu=8), pod("stays", gpu=8, on="n0"))
    for index in range(10):
        main = {"name": "main", "resources": {"requests": {f"example.com/r{index}": "1"}}}
        come_and_go(
            engine,
            pod("p", on="n0", containers=[main]),
            lambda: (engine.cluster.refresh(), engine.cluster.running_pods()),
        )
    assert set(engine.cluster.running_pods().requests) == {"pods", GPU, "example.com/r9"}


def test_a_kept_refusal_does_not_keep_every_queue_that_pods_have_named():
    rivals = pod("r", gpu=4, on="n0", notes={"preemptible": "false"}), pod("low", cpu=1, on="far", priority=-1)
    engine = engine_of(node("n0", gpu=4, pool="a"), node("far"), *rivals, pod("p", gpu=4, nodeSelector={"pool": "a"}))
    for index in range(40):
        come_and_go(engine, pod("q", on="far", queue=f"old-{index}"), lambda: engine.schedule(NOW))
    assert len(names_kept(engine._memory.pending.failures, "old-")) <= 1


@pytest.fixture
def restated():
    """An engine in which a running pod has been shown again with another policy, and that pod."""
    engine = engine_of(node("n0", gpu=8), queue("a", 4), queue("b", 4), pod("p", gpu=8, on="n0", queue="a"))
    engine.cluster.running_pods()
    engine.cluster.take_changes()
    old = engine.pods["default/p"]
    engine.put(new := replace(old, started=NOW - 5, policy=replace(old.policy, queue="b")))
    return engine, new


def test_a_pod_that_keeps_its_node_frees_nothing_but_moves_its_use(restated):
    engine, new = restated
    changes = engine.cluster.take_changes()
    assert (changes.freed, changes.queues) == (set(), {"a", "b"})
    assert engine.cluster.residents == {engine.cluster.nodes.row_of["n0"]: {new.key: new}}
    assert not engine.verify(NOW)


def test_the_running_pods_follow_a_pod_that_keeps_its_node(restated):
    engine, new = restated
    engine.cluster.refresh()
    engine.cluster.running_pods()
    engine.put(replace(new, started=NOW - 1))
    engine.cluster.refresh()
    running = engine.cluster.running_pods()
    columns, slot = running.columns, running.slot_of[new.key]
    assert (columns["started"][slot], running.queues[columns["queue"][slot]]) == (NOW - 1, "b")


def test_storage_follows_a_pod_that_keeps_its_node():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    engine = engine_of(node("n0"), pod("p", on="n0", volumes=volumes))
    engine.put(read(pod("p", on="n0")))  # its successor, after a gap in the watch
    engine.cluster.refresh()
    assert not engine.claims


@pytest.mark.parametrize("change", [{"gpu": 2}, {"on": "n1"}, {"deleted": 10}, {"labels": {}}, {"schedulerName": "x"}])
def test_the_views_follow_a_pod_whose_place_on_a_node_changes(change):
    fields = {"gpu": 4, "on": "n0", "labels": {"app": "db"}}
    engine = engine_of(node("n0", gpu=8), node("n1", gpu=8), pod("p", **fields), pod("q", affinity=apart(app="db")))
    engine.put(read(pod("p", **fields | change)))
    assert engine.cluster.take_changes().freed == {engine.cluster.nodes.row_of["n0"]}
    assert not engine.verify(NOW)
