"""Which new pods are held back for an enforced end, in whatever order a replica comes to see things."""

import asyncio
import json
from itertools import permutations
from types import SimpleNamespace

import pytest
from msgspec import Raw

from gangline.engine.api import Engine
from gangline.formats.kubernetes.enforced_ends import enforced_end_manifest
from gangline.formats.kubernetes.kinds import ENFORCED_END, MOVE
from gangline.live.cache import Cache
from gangline.live.errors import ApiError
from gangline.live.informers import Informer, Informers
from gangline.live.intake import Intake
from gangline.live.outbox.enforced_ends import EndRecords
from gangline.model.pods import EVICTION_SIGNATURE, GangId
from gangline.model.reasons import OutOfTime
from gangline.model.settings import Settings
from gangline.render.queue_messages import OUT_OF_TIME
from tests.support.builders import apart, gang, kind_of, node, pod, stamp
from tests.support.cli import gangline
from tests.support.virtual import FakeApi, on_virtual_time

OWNER = "ReplicaSet", "web"


class Replica:
    def __init__(self, *manifests, paced=False):
        self.cache = Cache(Engine(Settings()))
        self.intake = Intake(self.cache) if paced else None
        self.put(*manifests)

    def put(self, *manifests):
        for manifest in manifests:
            Informer(kind_of(manifest), self.cache, intake=self.intake).put(Raw(json.dumps(manifest).encode()))

    def delete(self, *manifests):
        for manifest in manifests:
            Informer(kind_of(manifest), self.cache, intake=self.intake).delete(Raw(json.dumps(manifest).encode()))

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


class Lagging(FakeApi):
    """Its watches show nothing, and a list of records takes five seconds."""

    def __init__(self, *manifests):
        super().__init__(*manifests)
        self.refusals, self.listed = [], []

    async def get(self, path, query=None):
        if path == "/apis":
            return json.dumps({"groups": [{"versions": [{"groupVersion": ENFORCED_END.api_version}]}]}).encode()
        if path == f"/apis/{ENFORCED_END.api_version}":
            return json.dumps({"resources": [{"name": each.plural} for each in (ENFORCED_END, MOVE)]}).encode()
        self.listed.append(path)
        if path == ENFORCED_END.path:
            await asyncio.sleep(5)
            if self.refusals:
                raise ApiError(self.refusals.pop(), "injected")
        return await super().get(path, query)

    async def stream(self, path, query, seconds):
        yield []
        await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("refusals", "held"), [([], {"x"}), ([500, 429], {"x"}), ([403] * 99, set()), ([404] * 99, set())]
)
@on_virtual_time
async def test_a_standby_that_missed_an_end_runs_no_pass_until_it_has_listed_the_records(refusals, held):
    api, replica = Lagging(node("n0", gpu=1), own("a", 999, on="n0")), Replica()
    informers = Informers(api, replica.cache)
    await informers.read()
    following = asyncio.create_task(informers.follow())
    await asyncio.sleep(1)
    api.remove_pod("a")
    api.cluster.put(record("a"), own("x", 50))
    api.refusals = list(refusals)
    informers.list_pods_again()
    await asyncio.sleep(4)
    waited = bool(replica.cache.out_of_sync)
    await asyncio.sleep(60)
    following.cancel()
    assert (waited, replica.cache.out_of_sync, list(replica.cache.waiting)) == (True, set(), ["default/x"])
    assert (replica.held, api.listed.count(MOVE.path)) == (held, 2)


@on_virtual_time
async def test_an_account_that_may_not_list_the_records_is_told_what_that_risks(monkeypatch):
    api, warnings = Lagging(), []
    api.refusals = [403]
    monkeypatch.setattr("gangline.live.informers.log", SimpleNamespace(warning=warnings.append))
    await Informers(api, Replica().cache).read()
    assert [each.partition(", so ")[2] for each in warnings] == [
        "a job that ran out of time may start again after a restart"
    ]


@pytest.mark.parametrize("is_recorded", [True, False])
@on_virtual_time
async def test_a_replacement_that_is_taken_in_late_is_held_back_and_its_record_kept(is_recorded):
    running = own("a", 999, on="n0")
    replica = Replica(node("n0"), running, marked(running), *[record("a")] * is_recorded, paced=True)
    replica.delete(running)
    replica.put(own("x", 0, affinity=apart(job="new")))
    await asyncio.sleep(700)
    replica.put(own("asked-for", -700))
    assert (list(replica.cache.waiting), replica.spent) == (["default/asked-for"], [])
    replica.intake.take()
    assert replica.held == {"x"}
    replica.put(told(own("x", 0, affinity=apart(job="new"))), own("later", -700))
    assert (replica.held, replica.spent) == ({"x"}, ["end-a"] * is_recorded)
    assert bool(replica.cache.owners.ended_pods) == is_recorded


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "made again under its name"])
@on_virtual_time
async def test_a_replacement_that_goes_before_it_is_taken_in_leaves_its_place_to_the_next(is_deleted):
    first = own("x", 50, affinity=apart(job="new"))
    replica = Replica(record("a"), first, paced=True)
    replica.delete(*[first] * is_deleted)
    replica.put(first | {"metadata": first["metadata"] | {"uid": "second"}})
    replica.intake.take()
    assert replica.held == {"x"}


@on_virtual_time
async def test_a_waiting_member_that_is_taken_in_after_the_end_is_recorded_and_held_back():
    running, waiting = gang("g", 2, 1, gpu=1, on=["n0", None], owner=OWNER)
    waiting["spec"]["affinity"] = apart(job="new")
    other = own("other", 60, affinity=apart(job="other"))
    replica, posted = Replica(node("n0", gpu=1), running, waiting, other, marked(running), paced=True), []

    async def post(path, manifest):
        posted.extend(uid for each in manifest["spec"]["members"] for uid in each["podUids"])

    victim = replica.cache.engine.pods["default/g-0"]
    await EndRecords(SimpleNamespace(post=post), replica.cache).record(victim.membership.gang, [victim])
    replica.intake.take()
    assert (replica.held, posted) == ({"g-1"}, ["uid-default-g-0", "uid-default-g-1"])


@pytest.mark.parametrize("flags", [[], ["--redact"]])
def test_a_snapshot_with_a_record_is_read_back(tmp_path, flags):
    items = [node("n0", gpu=1), record("secret"), own("x", 90)]
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    snapshot = gangline("snapshot", "-", "-f", tmp_path / "cluster.json", *flags).stdout
    (tmp_path / "snapshot.json").write_text(snapshot)
    assert ("secret" in snapshot) == (not flags)
    assert len(json.loads(gangline("plan", "-f", tmp_path / "snapshot.json", "-o", "json").stdout)["binds"]) == 1
