"""A long-lived engine keeps no trace of names that have come and gone, and follows pods that change in place."""

import gc
from types import FunctionType, ModuleType

import pytest
from msgspec.structs import replace

from gangline.engine.api.verify import differences
from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending.parked import Parking
from gangline.engine.plugins.volumes.store import VolumeStore
from gangline.engine.scheduling.schedule import decide
from gangline.model.settings import Settings
from tests.support.builders import GPU, NOW, apart, beside, flatten, node, pod, queue
from tests.support.planning import read


def ledger_of(*manifests):
    return ClusterState(Settings(), map(read, flatten(*manifests)))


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


def come_and_go(ledger, manifest, meanwhile=lambda: None):
    item = read(manifest)
    ledger.put(item)
    meanwhile()
    ledger.remove(type(item), item.key)


def test_label_keys_that_no_term_asks_about_are_forgotten():
    ledger = ledger_of(node("n0"), pod("lonely", affinity=beside(app="db")))
    for index in range(400):
        come_and_go(ledger, pod("p", affinity=apart(**{f"old-{index}": "yes"})))
    assert len(names_kept(ledger, "old-")) < 200
    ledger.put(read(pod("db", on="n0", labels={"app": "db"})))
    assert [bind.pod.name for bind in decide(ledger, NOW).binds] == ["lonely"]


def test_resources_that_no_node_offers_are_forgotten():
    ledger = ledger_of(node("n0", gpu=8), pod("p", gpu=8))
    for index in range(200):
        passing = node("passing")
        passing["status"]["allocatable"][f"old-{index}.example.com/gpu"] = "1"
        come_and_go(ledger, passing)
    assert len(names_kept(ledger, "old-")) < 100
    assert not list(differences(ledger, ClusterState(Settings(), ledger.given.values()), NOW))
    assert [bind.node for bind in decide(ledger, NOW).binds] == ["n0"]


def test_the_timetable_forgets_resources_that_no_pod_uses():
    ledger = ledger_of(node("n0", gpu=8), pod("stays", gpu=8, on="n0"))
    for index in range(10):
        main = {"name": "main", "resources": {"requests": {f"example.com/r{index}": "1"}}}
        come_and_go(ledger, pod("p", on="n0", containers=[main]), lambda: (ledger.refresh(), ledger.running_pods()))
    assert set(ledger.running_pods().amounts) == {"pods", GPU, "example.com/r9"}


def test_a_kept_refusal_does_not_keep_every_queue_that_pods_have_named(monkeypatch):
    monkeypatch.setattr("gangline.engine.pending.failures._MAX_QUEUES", 10)
    rivals = pod("r", gpu=4, on="n0", notes={"preemptible": "false"}), pod("low", cpu=1, on="far", priority=-1)
    ledger = ledger_of(node("n0", gpu=4, pool="a"), node("far"), *rivals, pod("p", gpu=4, nodeSelector={"pool": "a"}))
    parking = Parking(ledger, lasting=True)
    for index in range(40):
        come_and_go(ledger, pod("q", on="far", queue=f"old-{index}"), lambda: decide(ledger, NOW, parking=parking))
    assert len(names_kept(parking.refusals, "old-")) <= 11


@pytest.fixture
def restated():
    """A ledger in which a running pod has been shown again with other terms, and that pod."""
    ledger = ledger_of(node("n0", gpu=8), queue("a", 4), queue("b", 4), pod("p", gpu=8, on="n0", queue="a"))
    ledger.running_pods()
    ledger.take_changes()
    old = ledger.pods["default/p"]
    ledger.put(new := replace(old, started=NOW - 5, policy=replace(old.policy, queue="b")))
    return ledger, new


def test_a_pod_that_keeps_its_seat_frees_nothing_but_moves_its_use(restated):
    ledger, new = restated
    changes = ledger.take_changes()
    assert (changes.freed, changes.queues) == (set(), {"a", "b"})
    assert ledger.residents == {ledger.nodes.row_of["n0"]: {new.key: new}}
    assert not list(differences(ledger, ClusterState(Settings(), ledger.given.values()), NOW))


def test_the_timetable_follows_a_pod_that_keeps_its_seat(restated):
    ledger, new = restated
    ledger.refresh()
    ledger.running_pods()
    ledger.put(replace(new, started=NOW - 1))
    ledger.refresh()
    timetable = ledger.running_pods()
    columns, slot = timetable.columns, timetable.slot_of[new.key]
    assert (columns["started"][slot], timetable.queues[columns["queue"][slot]]) == (NOW - 1, "b")


def test_storage_follows_a_pod_that_keeps_its_seat():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    ledger = ledger_of(node("n0"), pod("p", on="n0", volumes=volumes))
    ledger.put(read(pod("p", on="n0")))  # its successor, after a gap in the watch
    ledger.refresh()
    assert not ledger.store(VolumeStore).resolved


@pytest.mark.parametrize("change", [{"gpu": 2}, {"on": "n1"}, {"deleted": 10}, {"labels": {}}, {"schedulerName": "x"}])
def test_the_views_follow_a_pod_whose_seat_changes(change):
    fields = {"gpu": 4, "on": "n0", "labels": {"app": "db"}}
    ledger = ledger_of(node("n0", gpu=8), node("n1", gpu=8), pod("p", **fields), pod("q", affinity=apart(app="db")))
    ledger.put(read(pod("p", **fields | change)))
    assert ledger.take_changes().freed == {ledger.nodes.row_of["n0"]}
    assert not list(differences(ledger, ClusterState(Settings(), ledger.given.values()), NOW))
