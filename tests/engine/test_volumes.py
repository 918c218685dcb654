"""Claims, volumes and limits. The filters themselves are compared with kube-scheduler's in tests/live."""

import pytest

from tests.support.builders import NOW, gang, node, nodes, pod, pods
from tests.support.planning import Planned
from tests.support.storage import (
    DRIVER,
    MANY,
    ONE_POD,
    ZONE,
    attachment,
    bound_claim,
    capacity,
    claim,
    counted_driver,
    mounting,
    storage_class,
    volume,
    volume_limit,
    with_own_claims,
)

LOCAL, DYNAMIC = storage_class("local"), storage_class("dynamic", DRIVER)


def zoned(*zones, **fields):
    return [node(f"n{index}", **{ZONE: zone}, **fields) for index, zone in enumerate(zones)]


def chosen(planned):
    return {c.claim.key.split("/")[1]: c.volume.key if c.volume else f"new on {c.node}" for c in planned.plan.prebinds}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], "does not exist"),
        ([claim("data", "gone")], "is not bound yet"),
        ([claim("data", "now"), storage_class("now", DRIVER, waits=False)], "is not bound yet"),
        ([claim("data", bound="gone")], "is bound to a volume that does not exist"),
    ],
)
def test_a_claim_that_is_not_ready_is_named_and_evicts_nobody(objects, words):
    planned = Planned(
        nodes(1, gpu=1), pod("low", gpu=1, on="n0"), objects, pod("p", gpu=1, priority=9, volumes=mounting("data"))
    )
    assert planned.message("p").startswith(f"the PersistentVolumeClaim default/data {words}")
    assert not planned.evicted


def test_an_ephemeral_claim_must_be_the_pods_own():
    user, made = pod("p", volumes=[{"name": "scratch", "ephemeral": {}}]), claim("p-scratch", "dynamic")
    assert "is not owned by the pod" in Planned(nodes(1), DYNAMIC, user, made).message("p")
    made["metadata"]["ownerReferences"] = [{"uid": user["metadata"]["uid"], "controller": True}]
    assert chosen(Planned(nodes(1), DYNAMIC, user, made)) == {"p-scratch": "new on n0"}


@pytest.mark.parametrize("kind", ["local", "dynamic", "missing", "bound"])
def test_a_claim_for_each_pod_does_not_make_a_shape_for_each(kind):
    members, claims = (made := with_own_claims(gang("g", 30), storage_class=kind))[:30], made[30:]
    if kind == "bound":
        claims = [item for index in range(30) for item in bound_claim(f"g-{index}", on=(ZONE, "a"))]
    limits = [volume_limit(f"n{index}", 20) for index in range(3)]
    free = [volume(f"pv{index}") for index in range(30)]
    planned = Planned(zoned(*"aaa"), LOCAL, DYNAMIC, limits, free, members, [] if kind == "missing" else claims)
    assert (planned.plan.shapes, len(planned.binds)) == (1, 0 if kind == "missing" else 30)


@pytest.mark.parametrize("sites", [["n0", "n1", "n1"], [(ZONE, "a"), (ZONE, "b"), (ZONE, "b")], ["n0", "n1", None]])
def test_two_members_never_take_one_volume(sites):
    cluster = [*zoned(*"abb"), LOCAL, *(volume(f"pv{index}", on=site) for index, site in enumerate(sites))]
    assert sorted(chosen(Planned(cluster, with_own_claims(gang("g", 3)))).values()) == ["pv0", "pv1", "pv2"]
    refused = Planned(cluster, with_own_claims(gang("g", 4)))
    assert (refused.binds, refused.reasons["g-0"]) == ({}, "Unschedulable")
    assert "free volumes of class local" in refused.message("g-0")


def test_the_smallest_volume_is_taken_unless_another_claim_has_no_other():
    fast, slow = volume("fast", size=10, labels={"tier": "fast"}), volume("slow", size=20)
    first, picky = with_own_claims([pod("a")]), with_own_claims([pod("b")], selector={"matchLabels": {"tier": "fast"}})
    assert chosen(Planned(nodes(1), LOCAL, fast, slow, first)) == {"a": "fast"}
    assert chosen(Planned(nodes(1), LOCAL, fast, slow, first, picky)) == {"a": "slow", "b": "fast"}


def test_a_nominee_keeps_its_volume():
    leaving, nominee = pod("old", gpu=1, on="n0", deleted=0), pod("first", gpu=1, nominated="n0", priority=5)
    planned = Planned(nodes(1, gpu=1), LOCAL, volume("only"), leaving, with_own_claims([nominee, pod("second")]))
    assert (planned.binds, planned.nominations, chosen(planned)) == ({}, {"first": "n0"}, {})


def test_a_free_volume_is_preferred_to_provisioning():
    planned = Planned(
        nodes(1), DYNAMIC, volume("pv", "dynamic"), with_own_claims(pods("p", 2), storage_class="dynamic")
    )
    assert chosen(planned) == {"p-0": "pv", "p-1": "new on n0"}


def test_provisioning_follows_topology_capacity_and_the_selected_node():
    def feasible(*objects, **fields):
        return Planned(
            zoned(*"abc"), *objects, claim("c", "dynamic", **fields), pod("p", volumes=mounting("c"))
        ).feasible("p")

    assert feasible(storage_class("dynamic", DRIVER, **{ZONE: ["a", "c"]})) == ["n0", "n2"]
    reported = [capacity(zone, "dynamic", size, **{ZONE: zone}) for zone, size in (("a", 5), ("b", 10))]
    assert feasible(DYNAMIC, counted_driver(DRIVER), reported) == ["n1"]
    assert feasible(DYNAMIC, selected="n2") == ["n2"]


@pytest.mark.parametrize(("mode", "expected"), [("ReadWriteOnce", ["n1", "n2"]), (MANY, ["n0", "n1"])])
def test_members_that_share_a_new_claim_all_reach_it(mode, expected):
    members = gang("g", 2, gpu=1, volumes=mounting("common"))
    planned = Planned(zoned(*"abb", gpu=1), DYNAMIC, claim("common", "dynamic", mode=mode), members)
    assert (planned.where("g"), len(planned.plan.prebinds)) == (expected, 1)


def test_a_claim_for_one_pod_is_handed_over_and_never_shared():
    storage, user = bound_claim("data", ONE_POD), {"volumes": mounting("data")}
    assert len(Planned(nodes(2), storage, pods("p", 2, **user)).binds) == 1
    assert list(Planned(nodes(2), storage, pod("old", on="n1", deleted=0, **user), pod("p", **user)).nominations) == [
        "p"
    ]
    assert Planned(nodes(2), storage, pod("old", on="n1", **user), pod("p", priority=9, **user)).evicted == ["old"]


def test_a_limit_counts_a_shared_volume_once():
    members = with_own_claims(gang("g", 3), "common", storage_class="dynamic")
    cluster = [*nodes(1), DYNAMIC, *bound_claim("common", MANY), *members]
    assert len(Planned(cluster, volume_limit("n0", 4)).binds) == 3
    assert "the volume limit of disk.example.com" in Planned(cluster, volume_limit("n0", 3)).message("g-0")


def test_all_the_users_of_a_volume_go_to_free_its_place():
    storage = [*bound_claim("theirs"), *bound_claim("ours"), volume_limit("n0", 1)]
    running = [*pods("user", 2, on="n0", volumes=mounting("theirs")), pod("bystander", on="n0")]
    planned = Planned(nodes(1), storage, running, pod("p", priority=9, volumes=mounting("ours")))
    assert planned.evicted == ["user-0", "user-1"]


def test_a_victims_lingering_attachment_costs_no_second_victim():
    storage = [*bound_claim("gone"), *bound_claim("theirs"), *bound_claim("ours"), volume_limit("n0", 2)]
    preemptor = pod("p", priority=9, nominated="n0", nominated_by="gangline", volumes=mounting("ours"))
    cluster = [*nodes(1), *storage, pod("other", on="n0", volumes=mounting("theirs")), preemptor]
    planned = Planned(cluster, attachment("n0", "pv-default-gone"))
    assert (planned.binds, planned.nominations, planned.evicted) == ({}, {"p": "n0"}, [])
    assert Planned(cluster).binds == {"p": "n0"}


def test_settling_does_not_give_a_volume_away_twice():
    planned = Planned(nodes(2), LOCAL, volume("only"), with_own_claims(pods("p", 2)))
    plan, _ = planned.engine.settle(NOW)
    assert (len(plan.binds), len(plan.prebinds)) == (1, 1)
