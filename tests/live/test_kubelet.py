"""The sandbox's stand-in for the kubelet."""

import pytest

from gangline.formats.quantities import parse_time
from tests.support.builders import node, pod
from tests.support.live import PODS, behaving, eventually


def ending(cluster, name):
    """The pod's phase and exit code, once it has ended."""
    eventually(lambda: cluster.pods()[name]["status"]["phase"] in ("Succeeded", "Failed"))
    status = cluster.pods()[name]["status"]
    return status["phase"], status["containerStatuses"][0]["state"]["terminated"]["exitCode"]


def readiness(cluster, name):
    return next(each for each in cluster.pods()[name]["status"]["conditions"] if each["type"] == "Ready")


@pytest.fixture
def start(cluster):
    """Starts the pod p, which a finalizer keeps for the test to look at."""

    def start(**behaviour):
        manifest = pod("p", on="n0", terminationGracePeriodSeconds=3600)
        manifest["metadata"] |= behaving(**behaviour) | {"finalizers": ["example.com/kept"]}
        cluster.create(node("n0"), manifest)
        eventually(lambda: cluster.pods()["p"]["status"]["phase"] != "Pending")

    yield start
    cluster.patch(f"{PODS}/p", {"metadata": {"finalizers": None}})


def test_the_kubelet_stand_in_fails_what_does_not_fit_and_removes_what_is_deleted(cluster):
    cluster.create(node("n0", gpu=1), pod("first", gpu=1, port=80, on="n0"))
    eventually(lambda: cluster.running())
    cluster.create(pod("second", gpu=1, on="n0"), pod("third", port=80, on="n0"))
    expected = {"first": None, "second": "OutOfnvidia.com/gpu", "third": "NodePorts"}
    eventually(lambda: {name: pod["status"].get("reason") for name, pod in cluster.pods().items()} == expected)
    cluster.delete(f"{PODS}/first")
    eventually(lambda: "first" not in cluster.pods())
    cluster.create(pod("fourth", gpu=1, on="n0"))
    eventually(lambda: cluster.running() == {"fourth"})


@pytest.mark.parametrize(("code", "expected"), [(0, ("Succeeded", 0)), (3, ("Failed", 3)), ("many", ("Succeeded", 0))])
def test_a_pod_ends_with_its_exit_code(cluster, start, code, expected):
    start(run_for="0s", exit_code=code)
    assert ending(cluster, "p") == expected


def test_a_running_pod_can_be_made_to_crash(cluster, start):
    start()
    cluster.patch(f"{PODS}/p", {"metadata": behaving(run_for="0s", exit_code=1)})
    assert ending(cluster, "p") == ("Failed", 1)


@pytest.mark.parametrize(("behaviour", "expected"), [({}, ("Failed", 143)), ({"stop_exit_code": 0}, ("Succeeded", 0))])
def test_a_deleted_pod_exits_as_it_says(cluster, start, behaviour, expected):
    start(**behaviour)
    cluster.delete(f"{PODS}/p")
    assert ending(cluster, "p") == expected


def test_a_slow_pod_is_killed_when_its_grace_period_ends_which_a_second_delete_shortens(cluster, start):
    start(stop_in="30m", stop_exit_code=0)
    cluster.delete(f"{PODS}/p")
    cluster.create(pod("witness", on="n0"))
    eventually(lambda: cluster.running() == {"p", "witness"})
    cluster.delete(f"{PODS}/p", gracePeriodSeconds=1)
    assert ending(cluster, "p") == ("Failed", 137)


def test_a_pod_runs_before_it_is_ready_and_says_since_when_it_is(cluster, start):
    start(ready_in="1h")
    assert readiness(cluster, "p")["status"] == "False"
    cluster.patch(f"{PODS}/p", {"metadata": behaving(ready_in="1s")})
    eventually(lambda: readiness(cluster, "p")["status"] == "True")
    started = cluster.pods()["p"]["status"]["startTime"]
    assert parse_time(readiness(cluster, "p")["lastTransitionTime"]) > parse_time(started)
