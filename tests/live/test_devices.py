"""Resource claims, with the real claim controller. The tests play the drivers.

The API server lets one device into two claims, so every test watches all claims for that.
"""

import asyncio
import json
from collections import Counter

import pytest

from gangline.formats.kubernetes.kinds import RESOURCE_CLAIM
from gangline.live.watch import Listener, follow
from tests.support import devices as dra
from tests.support.builders import GPU, container, gang, node, pod, pods
from tests.support.live import PODS, eventually, path_of
from tests.support.proxy import on_binds, refusal

CLAIMS = path_of(dra.claim("any")).rpartition("/")[0]
FINALIZER = "resource.kubernetes.io/delete-protection"


class Allocations(Listener):
    """Notes each device that was ever in two claims at once."""

    def __init__(self):
        self.given_twice, self._of_claims = set(), {}

    def put(self, item):
        claim = json.loads(bytes(item))
        self._of_claims[claim["metadata"]["uid"]] = [(x["pool"], x["device"], x.get("shareID")) for x in results(claim)]
        counts = Counter(device for theirs in self._of_claims.values() for device in theirs)
        self.given_twice.update(device for device, count in counts.items() if count > 1)

    def delete(self, item):
        self._of_claims.pop(json.loads(bytes(item))["metadata"]["uid"], None)


@pytest.fixture(autouse=True)
def allocations(cluster):
    seen = Allocations()

    async def start():
        return asyncio.create_task(follow(cluster.api, RESOURCE_CLAIM.path, seen, None))

    watch = cluster.call(start())
    cluster.create(dra.classes())
    yield seen
    watch.get_loop().call_soon_threadsafe(watch.cancel)
    assert not seen.given_twice


def results(claim):
    return claim["status"].get("allocation", {}).get("devices", {}).get("results", [])


def stored(cluster, name):
    return cluster.get(f"{CLAIMS}/{name}")


def given(cluster):
    """The devices of each claim that has any, as in n0/gpu-0."""
    claims = (each for each in cluster.get(CLAIMS)["items"] if results(each))
    return {each["metadata"]["name"]: [f"{x['pool']}/{x['device']}" for x in results(each)] for each in claims}


def is_an_allocation(request):
    return request.method == "PATCH" and "/resourceclaims/" in request.path and request.path.endswith("/status")


def after_first_allocation(proxy, action):
    """Does this on the test's thread, between the first allocation and its answer."""
    written, done = asyncio.Event(), asyncio.Event()

    async def intercept(request, forward):
        response = await forward()
        if is_an_allocation(request):
            written.set()
            await done.wait()
        return response

    async def go_on():
        done.set()

    proxy.intercept = intercept

    def wait(cluster):
        eventually(written.is_set)
        action()
        cluster.call(go_on())

    return wait


def test_a_gangs_claims_are_all_allocated_before_its_first_bind_and_freed_with_its_pods(cluster, proxy, run):
    config = [{"opaque": {"driver": dra.NVIDIA, "parameters": {"sharing": {"strategy": "TimeSlicing"}}}}]
    cluster.patch(path_of(dra.device_class(dra.NVIDIA)), {"spec": {"config": config}})
    cluster.create(dra.dra_node("n0", 4), dra.dra_node("n1", 2))
    cluster.create(dra.claim_template("two", dra.request(count=2), config=config))
    cluster.create(dra.using(gang("a", 3), templates=["two"]))
    run()
    eventually(lambda: len(cluster.running()) == 3)
    writes = [path for path, _ in proxy.writes() if path.endswith("/binding") or "/resourceclaims/" in path]
    assert [path.endswith("/binding") for path in writes] == [False] * 6 + [True] * 3
    for name, member in cluster.pods().items():
        claim, on = stored(cluster, member["status"]["resourceClaimStatuses"][0]["resourceClaimName"]), member["spec"]
        allocation = claim["status"]["allocation"]
        assert claim["metadata"]["finalizers"] == [FINALIZER]
        assert claim["status"]["reservedFor"] == [{"resource": "pods", "name": name, "uid": member["metadata"]["uid"]}]
        assert [each["pool"] for each in results(claim)] == [on["nodeName"]] * 2
        assert allocation["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"] == [on["nodeName"]]
        assert allocation["devices"]["config"] == [
            {"source": "FromClass", "requests": ["gpu"], **config[0]},
            {"source": "FromClaim", **config[0]},
        ]

    cluster.create(dra.claiming(gang("b", 2), dra.request(count=2)))
    assert "Insufficient nvidia.com/gpu" in eventually(lambda: cluster.condition("b-0"))["message"]
    for index in range(3):
        cluster.delete(f"{PODS}/a-{index}")
    eventually(lambda: cluster.running() == {"b-0", "b-1"})
    assert given(cluster).keys() == {"b-0", "b-1"}


def test_shares_shared_claims_and_extended_resources_are_written_as_the_server_wants_them(cluster, run):
    cluster.create(dra.dra_node("cards", 2, shared=True, kind="cards"), dra.dra_node("whole", 4, kind="whole"))
    cluster.create(dra.claiming(pods("part", 3), dra.request(memory=20)))
    tolerant = dra.request(tolerations=[{"key": "broken", "operator": "Exists"}])
    cluster.create(dra.claim("both", tolerant), dra.using(pods("sharer", 2, nodeSelector={"kind": "whole"}), "both"))
    containers = {"containers": [container("a", gpu=1), container("b", gpu=2)], "initContainers": [container("i", 2)]}
    cluster.create(pod("plain", **containers))
    run()
    eventually(lambda: len(cluster.running()) == 6)

    shares = [results(stored(cluster, f"part-{index}"))[0] for index in range(3)]
    assert {(x["pool"], x["device"], x["consumedCapacity"]["memory"]) for x in shares} == {("cards", "gpu-0", "20Gi")}
    assert len({each["shareID"] for each in shares}) == 3
    both = stored(cluster, "both")
    assert {each["name"] for each in both["status"]["reservedFor"]} == {"sharer-0", "sharer-1"}
    assert results(both)[0]["tolerations"] == [{"key": "broken", "operator": "Exists"}]
    status = cluster.pods()["plain"]["status"]["extendedResourceClaimStatus"]
    made = stored(cluster, status["resourceClaimName"])
    assert Counter(x["request"] for x in results(made)) == {"container-1-request-0": 1, "container-2-request-0": 2}
    assert sorted((x["containerName"], x["resourceName"], x["requestName"]) for x in status["requestMappings"]) == [
        ("a", GPU, "container-1-request-0"),
        ("b", GPU, "container-2-request-0"),
        ("i", GPU, "container-2-request-0"),
    ]
    cluster.delete(f"{PODS}/plain")
    eventually(lambda: status["resourceClaimName"] not in given(cluster))


def test_a_kill_after_each_write_neither_strands_a_device_nor_gives_it_twice(cluster, proxy, run):
    """Each scheduler gets one write that changes something through, and never sees the answer."""
    cluster.create(dra.dra_node("n0", 2), dra.claiming(gang("g", 1, 2, part="a")), gang("g", 1, 2, part="b", gpu=1))
    lock, kills = asyncio.Lock(), 0

    def state():
        named = [each["status"].get("extendedResourceClaimStatus") for each in cluster.pods().values()]
        return [each["metadata"]["resourceVersion"] for each in cluster.get(CLAIMS)["items"]], named, cluster.bound()

    def killing(scheduler, before):
        async def intercept(request, forward):
            if request.method == "GET" or "dryRun" in request.query or "/events" in request.path:
                return await forward()
            async with lock:
                if scheduler.process.poll() is not None:
                    return refusal(503, "its sender is dead")
                response = await forward()
                if await asyncio.to_thread(state) != before:
                    scheduler.kill()
                return response

        return intercept

    while len(cluster.bound()) < 2:
        before = state()
        scheduler = run()
        proxy.intercept = killing(scheduler, before)
        eventually(lambda scheduler=scheduler: scheduler.process.returncode is not None)
        kills += 1
    assert kills == 7  # a finalizer, a claim made, two allocations, a pod's status and two binds
    eventually(lambda: len(cluster.running()) == 2)
    assert sorted(given(cluster).values()) == [["n0/gpu-0"], ["n0/gpu-1"]]
    assert len(cluster.get(CLAIMS)["items"]) == 2


def test_a_gang_that_cannot_start_after_a_crash_gives_its_devices_back(cluster, proxy, run):
    cluster.create(dra.dra_node("n0", 2), dra.claiming(gang("g", 1, 3, part="a")), gang("g", 1, 3, part="b", gpu=1))
    cluster.create(gang("g", 1, 3, part="c"))

    async def die(*_):
        scheduler.kill()
        return refusal(503, "its sender is dead")

    on_binds(proxy, die)
    scheduler = run()
    eventually(lambda: scheduler.process.returncode is not None)
    proxy.intercept = None
    assert len(given(cluster)) == 2
    cluster.delete(f"{PODS}/c-0")
    cluster.create(dra.claiming(pod("rival"), dra.request(count=2)))
    run()
    eventually(lambda: cluster.running() == {"rival"})
    eventually(lambda: {each["metadata"]["name"] for each in cluster.get(CLAIMS)["items"]} == {"a-0", "rival"})
    assert given(cluster).keys() == {"rival"}
    assert "extendedResourceClaimStatus" not in cluster.pods()["b-0"]["status"]


def test_conflicts_and_lost_answers_are_retried(cluster, proxy, run):
    cluster.create(dra.dra_node("n0", 2), dra.claiming(gang("g", 2)))
    tries = Counter()

    async def intercept(request, forward):
        if not is_an_allocation(request):
            return await forward()
        tries[request.path] += 1
        if tries[request.path] < 3:
            labels = {"metadata": {"labels": {"try": str(tries[request.path])}}}
            await cluster.api.patch(request.path.removesuffix("/status"), labels)
        response = await forward()
        return response if response.status == 409 else refusal(504, "the answer is lost")

    proxy.intercept = intercept
    scheduler = run()
    eventually(lambda: len(cluster.running()) == 2)
    assert list(tries.values()) == [3, 3]
    assert "bind failed" not in scheduler.log


def test_a_claim_that_somebody_else_allocates_first_keeps_that_allocation(cluster, proxy, run):
    cluster.create(dra.dra_node("n0", 1), dra.dra_node("n1", 1), dra.claiming(pod("p")))
    theirs = {"status": dra.allocated({}, "n1", [dra.result("n1", "gpu-0")])["status"]}

    async def intercept(request, forward):
        if is_an_allocation(request):
            proxy.intercept = None
            await cluster.api.patch(request.path, theirs)
        return await forward()

    proxy.intercept = intercept
    run()
    eventually(cluster.running)
    assert (cluster.bound(), given(cluster)) == ({"p": "n1"}, {"p": ["n1/gpu-0"]})


def test_one_refused_claim_releases_those_of_its_whole_gang(cluster, proxy, run):
    cluster.create(dra.dra_node("n0", 2), dra.claiming(gang("g", 2)))

    async def intercept(request, forward):
        is_refused = is_an_allocation(request) and "/g-1/" in request.path
        return refusal(403, "denied by a policy") if is_refused else await forward()

    proxy.intercept = intercept
    run()
    eventually(lambda: "denied by a policy" in cluster.condition("g-1").get("message", ""))
    cluster.create(dra.claiming(pod("rival"), dra.request(count=2)))
    eventually(lambda: cluster.running() == {"rival"})
    assert given(cluster).keys() == {"rival"}


@pytest.mark.parametrize("change", ["republished", "tainted"])
def test_a_device_that_goes_between_allocation_and_bind_is_replaced(cluster, proxy, run, change):
    cluster.create(dra.dra_node("n0", 3), dra.claiming(gang("g", 2)))
    again = dra.resource_slice("n0", [dra.gpu(1), dra.gpu(2)], generation=2)

    def take_it_away():
        cluster.create(again if change == "republished" else dra.taint_rule("rule", device="gpu-0"))
        cluster.create(dra.claiming(pod("probe"), dra.request(count=3)))
        eventually(lambda: "2 devices match" in cluster.condition("probe").get("message", ""))  # so it has been seen

    wait = after_first_allocation(proxy, take_it_away)
    run()
    wait(cluster)
    eventually(lambda: len(cluster.running()) == 2)
    assert sorted(given(cluster).values()) == [["n0/gpu-1"], ["n0/gpu-2"]]


def test_devices_count_as_taken_while_the_watch_of_claims_lags(cluster, proxy, run):
    cluster.create(dra.dra_node("n0", 2), *(dra.claim(name) for name in "abc"))
    run().logs("scheduling")
    proxy.lag(RESOURCE_CLAIM.path)
    for name in "ab":
        cluster.create(dra.using(pod(name), name))
        eventually(lambda name=name: name in cluster.running())
    cluster.create(dra.using(pod("c"), "c"))
    assert eventually(lambda: cluster.condition("c"))["status"] == "False"
    proxy.lag(None)
    assert given(cluster) == {"a": ["n0/gpu-0"], "b": ["n0/gpu-1"]}


def test_nothing_is_allocated_while_claims_cannot_be_listed(cluster, proxy, run):
    cluster.create(dra.dra_node("n0", 1), pod("p", gpu=1))

    async def intercept(request, forward):
        return refusal(403, "forbidden") if request.path == RESOURCE_CLAIM.path else await forward()

    proxy.intercept = intercept
    run()
    eventually(lambda: "are not being watched" in cluster.condition("p").get("message", ""))
    assert not cluster.get(CLAIMS)["items"]


def test_a_gang_preempts_for_devices_and_its_nomination_holds_them(cluster, run):
    cluster.create(dra.dra_node("n0", 3), dra.claiming(pod("low"), dra.request(count=2)))
    cluster.patch(f"{PODS}/low", {"metadata": {"annotations": {"sandbox.gangline.dev/stop-in": "30s"}}})
    run()
    eventually(cluster.running)
    cluster.create(dra.claiming(gang("high", 3, priority=5)))
    eventually(lambda: cluster.nomination("high-0") and cluster.pods()["low"]["metadata"].get("deletionTimestamp"))
    cluster.create(dra.claiming(pod("small")))
    eventually(lambda: cluster.condition("small"))
    assert given(cluster).keys() == {"low"}
    cluster.delete(f"{PODS}/low", gracePeriodSeconds=0)
    eventually(lambda: len(cluster.running()) == 3)
    assert given(cluster).keys() == {"high-0", "high-1", "high-2"}


def test_a_pod_waits_for_binding_conditions_is_allocated_again_if_one_fails_and_gives_way_meanwhile(cluster, run):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    cluster.create(node("n0"), dra.resource_slice("n0", [dra.gpu(0, spec=conditions)]), dra.claiming(pod("p")))

    def report(kind, name):
        condition = {"type": kind, "status": "True", "reason": kind, "lastTransitionTime": "2026-01-01T00:00:00Z"}
        status = {"driver": dra.NVIDIA, "pool": "n0", "device": "gpu-0", "conditions": [condition | {"message": ""}]}
        cluster.patch(f"{CLAIMS}/{name}/status", {"status": {"devices": [status]}})

    scheduler = run()
    eventually(lambda: cluster.condition("p").get("reason") == "WaitingForDevices")
    assert stored(cluster, "p")["status"]["allocation"]["allocationTimestamp"]
    report("Failed", "p")
    scheduler.logs("released a claim")
    eventually(lambda: given(cluster) and "devices" not in stored(cluster, "p")["status"])
    assert not cluster.bound()
    cluster.create(dra.claiming(pod("urgent", priority=5)))
    eventually(lambda: given(cluster).keys() == {"urgent"})
    report("Attached", "urgent")
    eventually(lambda: cluster.running() == {"urgent"})


def test_a_pod_whose_claim_is_cleared_before_its_bind_is_allocated_again(cluster, run):
    attaching = dra.gpu(0, spec={"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]})
    cluster.create(node("n0"), dra.resource_slice("n0", [attaching]), dra.claiming(pod("p")))
    run()
    eventually(lambda: cluster.condition("p").get("reason") == "WaitingForDevices")
    cluster.patch(f"{CLAIMS}/p/status", {"status": {"allocation": None, "reservedFor": None}})
    eventually(lambda: cluster.bound() or given(cluster))
    assert (cluster.bound(), given(cluster)) == ({}, {"p": ["n0/gpu-0"]})
