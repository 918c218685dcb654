"""Growing and shrinking by whole gangs, beside the sandbox's autoscaler and under the chart's account."""

import asyncio
import json
import time

import pytest

from gangline.formats.kubernetes import keys
from gangline.formats.quantities import format_time
from gangline.live.autoscalers import STATUS_MAP, STATUS_MAPS
from gangline.sandbox.autoscaler import Autoscaler, Pool
from tests.support.builders import gang, node, nodes, pod, pods, queue
from tests.support.live import LEASES, PODS, behaving, eventually, gangline

ZONE = "topology.kubernetes.io/zone"
KEPT = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}


@pytest.fixture
def grow(cluster):
    """Starts an autoscaler, which gangline then finds for itself."""
    tasks = []

    async def begin(autoscaler):
        await autoscaler.announce()
        tasks.append(asyncio.create_task(autoscaler.run()))
        return autoscaler

    async def end():
        for task in tasks:
            task.cancel()
            await asyncio.wait([task])

    yield lambda most, **more: cluster.call(begin(Autoscaler(cluster.api, Pool(most, 8, 0.5, 2)._replace(**more))))
    cluster.call(end())
    cluster.delete(f"{STATUS_MAPS}/{STATUS_MAP}")


def in_one_zone(count):
    return gang("g", count, gpu=8, notes={"topology-required": ZONE})


def zoned(zones):
    return [node(f"n{index}", gpu=8, **{ZONE: zone}) for index, zone in enumerate(zones)]


def placeholders(cluster):
    return cluster.get("/api/v1/namespaces/gangline/pods")["items"]


def node_marks(cluster):
    return {
        each["metadata"]["name"]: each["metadata"].get("annotations", {})
        for each in cluster.get("/api/v1/nodes")["items"]
    }


def explained(cluster):
    return gangline("explain", "g", f"--kubeconfig={cluster.plane.kubeconfig}").stdout


def test_just_the_missing_nodes_come_in_one_zone_and_go_with_the_gang(cluster, run, grow):
    autoscaler = grow(8)
    cluster.create(zoned("aabb"), in_one_zone(4))
    run().logs("found an autoscaler")
    eventually(lambda: len(cluster.running()) == 4 and not placeholders(cluster))
    cluster.delete(PODS, gracePeriodSeconds=0)
    eventually(lambda: len(node_marks(cluster)) == 4)
    assert (autoscaler.added, autoscaler.removed) == (2, 2)


def test_the_next_zone_is_tried_when_one_gives_no_nodes(cluster, run, grow):
    autoscaler = grow(8, zones="c")
    cluster.create(zoned("ab"), in_one_zone(2))
    run()
    eventually(lambda: len(cluster.running()) == 2)
    assert autoscaler.added == 2


def test_a_borrower_is_evicted_only_once_the_pool_is_at_its_maximum(cluster, run, grow):
    grow(1)
    cluster.create(node("n0", gpu=8), queue("own", 16), queue("guest", 0), pod("b", gpu=8, queue="guest", on="n0"))
    run()
    cluster.create(pod("first", gpu=8, queue="own"))
    eventually(lambda: cluster.running() == {"b", "first"})
    cluster.create(pod("second", gpu=8, queue="own"))
    eventually(lambda: cluster.running() == {"first", "second"})  # long before evictionDelay would end


@pytest.mark.parametrize("name", ["Karpenter", "cluster-autoscaler"])
def test_a_refusal_of_some_members_does_not_end_the_delay_if_others_get_a_node(cluster, run, tmp_path, name):
    def tell(member, reason, message):
        about = {
            "kind": "Pod",
            "namespace": "default",
            "name": member,
            "uid": cluster.pods()[member]["metadata"]["uid"],
        }
        event = {"metadata": {"generateName": "e-"}, "involvedObject": about, "source": {"component": name.lower()}}
        event |= {"reason": reason, "message": message, "lastTimestamp": format_time(time.time())}
        cluster.call(cluster.api.post("/api/v1/namespaces/default/events", event))

    def has_said(member, text):
        return text in json.dumps(cluster.pods()[member]["status"])

    (config := tmp_path / "settings").write_text("clusterGrows: true")
    cluster.create(nodes(4, gpu=8), pods("low", 4, gpu=8, on=["n0", "n1", "n2", "n3"]))
    cluster.create(gang("g", 2, gpu=8, priority=8), gang("h", 2, gpu=8, priority=9))
    run(f"--config={config}")
    eventually(lambda: has_said("g-0", "Asked") and has_said("h-0", "Asked"))
    if name == "Karpenter":
        tell("g-1", "FailedScheduling", "Failed to schedule pod")
        tell("g-0", "Nominated", "Pod should schedule on: nodeclaim/a")
        tell("h-0", "Nominated", "Pod should schedule on: nodeclaim/b, node/b")
        tell("h-1", "FailedScheduling", "Failed to schedule pod")
    else:
        tell("g-0", "TriggeredScaleUp", "pod triggered scale-up")
        tell("g-1", "NotTriggerScaleUp", "pod didn't trigger scale-up")
        tell("h-1", "NotTriggerScaleUp", "pod didn't trigger scale-up")
    eventually(lambda: {"h-0", "h-1"} <= cluster.running() and has_said("g-0", "Declined"))
    assert len([each for each in cluster.pods() if each.startswith("low")]) == 2


def test_a_node_is_bought_for_an_idle_reserve_and_none_beyond_a_limit(cluster, run, grow):
    autoscaler = grow(8, scale_down_after=600)
    cluster.create(queue("prod", 8, reserve=8), queue("dev", 16, limit=16), pods("p", 6, gpu=8, queue="dev"))
    run()
    eventually(lambda: len(cluster.running()) == 2 and not placeholders(cluster))
    assert autoscaler.added == 3


def test_explain_and_the_metrics_say_what_is_asked_for(cluster, run, grow):
    grow(1, scale_down_after=600)
    cluster.create(node("n0", gpu=8), gang("g", 4, gpu=8))
    scheduler = run("--listen=127.0.0.1:0")
    eventually(lambda: "the pool is at its maximum" in cluster.condition("g-3").get("message", ""))
    assert "Waiting for 2 more nodes, asked for " in eventually(
        lambda: "maximum" in (text := explained(cluster)) and text
    )
    eventually(lambda: scheduler.metric("gpus_idle_for_gangs") == 16)
    assert scheduler.metric('requested_gpus{queue="default"}') == 32


def test_a_new_leader_takes_over_the_placeholders_and_a_stop_removes_them(cluster, run, grow):
    grow(8, boot_time=600)
    cluster.create(zoned("a"), in_one_zone(2), gang("h", 3, gpu=8, notes={"topology-required": ZONE}))
    first = run()
    eventually(lambda: len(placeholders(cluster)) == 5 and any(node_marks(cluster).values()))
    made = {each["metadata"]["uid"] for each in placeholders(cluster) if "default/g" in json.dumps(each["metadata"])}
    assert placeholders(cluster)[0]["metadata"]["ownerReferences"][0]["kind"] == "Deployment"
    first.kill()
    cluster.delete(f"{PODS}?labelSelector=job=h", gracePeriodSeconds=0)
    second = run()
    eventually(lambda: {each["metadata"]["uid"] for each in placeholders(cluster)} == made)
    assert second.stop() == 0
    assert (placeholders(cluster), any(node_marks(cluster).values())) == ([], False)


def test_a_standby_removes_what_a_killed_leader_has_left_for_a_gang_that_is_gone(cluster, run, grow, new_proxy):
    grow(8, boot_time=600)
    cluster.create(zoned("a"), in_one_zone(2))
    leader = run("--lease-seconds=60")
    eventually(lambda: len(placeholders(cluster)) == 2 and all(node_marks(cluster).values()))
    run(f"--lease={cluster.release.lease}", kubeconfig=new_proxy().kubeconfig).logs("standing by")
    leader.kill()
    cluster.delete(PODS, gracePeriodSeconds=0)
    assert placeholders(cluster)
    cluster.patch(f"{LEASES.format('gangline')}/gangline", {"spec": {"leaseDurationSeconds": 1}})
    eventually(lambda: not placeholders(cluster) and not any(node_marks(cluster).values()))


@pytest.mark.parametrize(("method", "path"), [("POST", "/namespaces/gangline/pods"), ("PATCH", "/nodes/n0")])
def test_a_stop_also_removes_what_is_just_being_written(cluster, run, grow, proxy, method, path):
    held, written = [], []

    async def write_late(request, forward):
        """The first such write reaches the server only after the scheduler has had time to clean up."""
        if held or request.method != method or not request.path.endswith(path):
            return await forward()
        held.append(await request.read())
        await asyncio.sleep(2)
        written.append(await forward())
        return written[0]

    grow(8, boot_time=600)
    cluster.create(zoned("a"), in_one_zone(2))
    proxy.intercept = lambda request, forward: asyncio.shield(write_late(request, forward))
    scheduler = run()
    eventually(lambda: held)
    assert scheduler.stop() == 0
    eventually(lambda: written)
    assert (placeholders(cluster), any(node_marks(cluster).values())) == ([], False)


def nominate(cluster, run, config):
    """A gang is nominated to an empty node, and to one that an administrator has marked and whose victim is slow."""
    config.write_text("evictionDelay: 0s")
    victim, marked = pod("low", gpu=8, on="n1", terminationGracePeriodSeconds=3600), node("n1", gpu=8)
    victim["metadata"] |= behaving(stop_in="1h")
    marked["metadata"]["annotations"] = {keys.DO_NOT_DISRUPT: "true"}
    cluster.create(node("n0", gpu=8), marked, victim, gang("g", 2, gpu=8, priority=9))
    scheduler = run(f"--config={config}")
    eventually(lambda: all(KEPT.items() <= marks.items() for marks in node_marks(cluster).values()))
    return scheduler


def test_nominated_nodes_are_marked_until_the_gang_starts(cluster, run, grow, tmp_path):
    grow(0)
    nominate(cluster, run, tmp_path / "settings")
    cluster.delete(f"{PODS}/low", gracePeriodSeconds=0)
    eventually(lambda: node_marks(cluster) == {"n0": {}, "n1": {keys.DO_NOT_DISRUPT: "true"}})
    assert cluster.running() == {"g-0", "g-1"}


def test_clean_up_removes_what_a_killed_scheduler_has_left(cluster, run, grow, tmp_path):
    grow(0)
    cluster.create(gang("z", 2, gpu=16, notes={"topology-required": ZONE}))
    scheduler = nominate(cluster, run, tmp_path / "settings")
    eventually(lambda: placeholders(cluster))
    scheduler.kill()
    done = gangline("run", "--clean-up", f"--lease={cluster.release.lease}", f"--kubeconfig={cluster.plane.kubeconfig}")
    assert (done.returncode, placeholders(cluster)) == (0, [])
    assert node_marks(cluster) == {"n0": {}, "n1": {keys.DO_NOT_DISRUPT: "true"}}


def test_a_gang_whose_placeholders_are_refused_asks_by_its_own_pods(cluster, run, grow):
    grow(2, zones="a")
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    cluster.call(cluster.api.post(path := "/api/v1/namespaces/gangline/resourcequotas", quota))
    try:
        cluster.patch(f"{path}/none/status", {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}})
        cluster.create(in_one_zone(2))
        run().logs("cannot write placeholders")
        eventually(lambda: len(cluster.running()) == 2)
    finally:
        cluster.delete(f"{path}/none")


def test_scale_down_takes_a_lone_pods_node_and_leaves_a_gangs(cluster, run, grow):
    autoscaler = grow(3)
    cluster.create(gang("g", 2, gpu=1, cpu=40), pod("lone", gpu=1, cpu=40))
    run()
    eventually(lambda: len(cluster.running()) == 3)
    cluster.create(node("large", gpu=8, cpu=640))
    eventually(lambda: autoscaler.removed)
    eventually(lambda: cluster.running() == {"g-0", "g-1"})
    assert len(node_marks(cluster)) == 3
