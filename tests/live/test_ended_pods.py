"""Which new pods are held back for an enforced end, in whatever order a replica comes to see things."""

import asyncio
import json
from itertools import permutations

import pytest
from msgspec import Raw

from gangline.engine.api import Engine
from gangline.formats.kubernetes.enforced_ends import enforced_end_manifest
from gangline.live.cache import Cache
from gangline.live.informers import Informer
from gangline.model.pods import EVICTION_SIGNATURE, GangId
from gangline.model.reasons import OutOfTime
from gangline.model.settings import Settings
from gangline.render.queue_messages import OUT_OF_TIME
from tests.support.builders import gang, kind_of, node, pod, stamp
from tests.support.cli import gangline
from tests.support.virtual import on_virtual_time

OWNER = "ReplicaSet", "web"


class Replica:
    def __init__(self, *manifests):
        self.cache = Cache(Engine(Settings()))
        self.put(*manifests)

    def put(self, *manifests):
        for manifest in manifests:
            Informer(kind_of(manifest), self.cache).put(Raw(json.dumps(manifest).encode()))

    def delete(self, *manifests):
        for manifest in manifests:
            Informer(kind_of(manifest), self.cache).delete(Raw(json.dumps(manifest).encode()))

    @property
    def held(self):
        return {each.pod.name for each in self.cache.waiting.values() if isinstance(each.pod.blocker, OutOfTime)}

    @property
    def spent(self):
        return self.cache.owners.ended_pods.spent_records({"gangline"})


def record(*names, age=60):
    owners = {f"uid-default-{name}": "uid-web" for name in names}
    metadata = {"name": f"end-{names[0]}", "creationTimestamp": stamp(-age)}
    return enforced_end_manifest(GangId("default", "g"), "gangline", owners) | {"metadata": metadata}


def own(name, age, **fields):
    return pod(name, gpu=1, age=age, owner=OWNER, **fields)


def with_condition(manifest, **condition):
    return manifest | {"status": manifest["status"] | {"conditions": [condition]}}


def marked(manifest):
    message = EVICTION_SIGNATURE + OUT_OF_TIME
    return with_condition(manifest, type="DisruptionTarget", status="True", message=message)


def told(manifest):
    return with_condition(manifest, type="PodScheduled", status="False", reason="OutOfTime")


@pytest.mark.parametrize(
    ("records", "listed", "held"),
    [
        ([record("a")], [own("older", 90), own("first", 50), own("second", 40), pod("other", age=55)], {"first"}),
        ([record("a")], [own("first", 50), told(own("second", 40))], {"second"}),
        ([record("a")], [marked(own("a", 999, on="n0", deleted=9)), own("x", 50), own("y", 40)], {"x"}),
        ([record("a")], [own("a", 999, on="n0"), own("x", 50)], set()),
        ([record("a", "w")], [own("w", 999), own("x", 50), own("y", 40)], {"w", "x"}),
        ([record("a", "w")], [own("x", 50), own("y", 40), own("z", 30)], {"x", "y"}),
        ([record("a"), record("b", age=30)], [own("x", 50), own("between", 40), own("y", 20)], {"x", "y"}),
        ([record("a", age=9000)], [own("x", 10)], {"x"}),
    ],
    ids=["the first", "told", "terminating", "spared", "a waiting member", "remade", "two ends", "a long outage"],
)
@on_virtual_time
async def test_a_new_leader_holds_back_the_same_pods_in_any_order(records, listed, held):
    for order in permutations(listed):
        assert Replica(node("n0"), *records, *order).held == held


@on_virtual_time
async def test_a_record_that_comes_late_counts_once_the_pods_are_listed_again():
    replica = Replica(new := own("x", 50), record("a"))
    replica.put(new)
    assert replica.held == {"x"}


@on_virtual_time
async def test_an_owner_that_makes_the_waiting_members_again_too_starts_none():
    running, waiting = gang("g", 2, 1, gpu=1, on=["n0", None], owner=OWNER)
    replica = Replica(node("n0", gpu=1), running, waiting, marked(running), told(waiting))
    replica.delete(waiting, running)
    replica.put(own("x", 0), own("y", 0), own("z", 0))
    assert replica.held == {"x", "y"}


@on_virtual_time
async def test_an_end_that_is_called_off_holds_back_nothing_then_or_later():
    running = own("a", 999, on="n0")
    replica = Replica(node("n0"), running, marked(running), record("a"), running, own("x", 0))
    assert (replica.held, replica.spent) == (set(), ["end-a"])
    replica.delete(record("a"), running)
    replica.put(own("y", 0))
    assert replica.held == set()


@on_virtual_time
async def test_records_are_kept_until_all_their_owners_replacements_are_told_or_ten_minutes_have_passed():
    replica = Replica(record("a"), record("b", age=30), told(own("x", 50)), own("y", 20))
    assert replica.spent == []
    replica.put(told(own("y", 20)))
    assert replica.spent == ["end-a", "end-b"]
    replica = Replica(record("a"))
    await asyncio.sleep(599)
    assert replica.spent == []
    await asyncio.sleep(2)
    replica.put(own("asked-for", -601))
    assert (replica.held, replica.spent) == (set(), ["end-a"])


@pytest.mark.parametrize("flags", [[], ["--redact"]])
def test_a_snapshot_with_a_record_is_read_back(tmp_path, flags):
    items = [node("n0", gpu=1), record("secret"), own("x", 90)]
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    snapshot = gangline("snapshot", "-", "-f", tmp_path / "cluster.json", *flags).stdout
    (tmp_path / "snapshot.json").write_text(snapshot)
    assert ("secret" in snapshot) == (not flags)
    assert len(json.loads(gangline("plan", "-f", tmp_path / "snapshot.json", "-o", "json").stdout)["binds"]) == 1
