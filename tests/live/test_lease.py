"""Two replicas, each behind its own proxy. test_lease_timing.py has the lease's deadlines.

A busy machine can cost a leader a short lease at any moment, so nobody stands by while a healthy leader has one.
"""

import signal

import pytest

from tests.support.builders import gang, node, pod
from tests.support.live import LEASES, eventually, gangline
from tests.support.proxy import hold_binds, refusal

SHORT, LONG = "--lease-seconds=4", "--lease-seconds=60"
LEASE = f"{LEASES.format('gangline')}/gangline"


@pytest.fixture
def lead(run):
    def start(lease_seconds):
        leader = run("--listen=127.0.0.1:0", lease_seconds)
        eventually(lambda: "event=scheduling" in leader.log)
        return leader

    return start


@pytest.fixture
def stand_by(cluster, new_proxy, run):
    """Starts a second replica, and returns it with its proxy."""

    def start():
        its_proxy = new_proxy()
        standby = run("--listen=127.0.0.1:0", f"--lease={cluster.release.lease}", LONG, kubeconfig=its_proxy.kubeconfig)
        eventually(lambda: "standing by" in standby.log)
        return standby, its_proxy

    return start


def test_the_standby_is_warm_writes_nothing_and_takes_over_from_a_killed_leader(cluster, lead, stand_by):
    cluster.create(node("n0"))
    leader = lead(LONG)
    standby, its_proxy = stand_by()
    cluster.create(pod("first"), pod("big", gpu=1))
    eventually(lambda: cluster.bound() and cluster.condition("big"))
    assert (leader.metric("leader"), standby.metric("leader"), standby.page("readyz")) == (1, 0, "ok\n")
    assert {method for method, _, _ in its_proxy.requests} == {"GET"}
    lists = []

    async def note_lists(request, forward):
        lists.extend([request.path] * ("limit" in request.query))
        return await forward()

    its_proxy.intercept = note_lists
    leader.kill()
    cluster.patch(LEASE, {"spec": {"leaseDurationSeconds": 1}})  # so that it runs out soon
    cluster.create(pod("second"))
    eventually(lambda: len(cluster.bound()) == 2)
    assert {path.rpartition("/")[2] for path in lists} == {"pods", "resourceclaims", "enforcedends", "moves"}
    assert its_proxy.writes("big/status") == []


def test_a_leader_that_stops_hands_the_lease_over(cluster, lead, stand_by):
    leader = lead(LONG)
    standby, _ = stand_by()
    assert leader.stop() == 0
    eventually(lambda: "event=scheduling" in standby.log)
    assert cluster.get(LEASE)["spec"]["leaseTransitions"] == 1


def test_a_leader_that_cannot_renew_stops_writing_and_leads_again_later(cluster, proxy, lead, stand_by):
    cluster.create(node("n0"))
    leader = lead(SHORT)

    async def no_leases(request, forward):
        return refusal(503, "cut off") if "/leases" in request.path else await forward()

    proxy.intercept = no_leases
    standby, _ = stand_by()
    eventually(lambda: "event=scheduling" in standby.log and "lost the lease" in leader.log)
    cluster.create(pod("first"), pod("big", gpu=1))
    eventually(lambda: cluster.bound() and cluster.events("big"))
    assert proxy.writes() == []
    proxy.intercept = None
    standby.stop()
    cluster.create(pod("second"))
    eventually(lambda: len(cluster.bound()) == 2)


def test_a_leader_that_was_frozen_in_mid_bind_sends_no_more(cluster, proxy, lead, stand_by):
    cluster.create(node("n0"))
    leader = lead(SHORT)
    release = hold_binds(proxy)
    cluster.create(gang("g", 60))
    eventually(lambda: len(proxy.writes("/binding")) >= 32)
    leader.process.send_signal(signal.SIGSTOP)
    try:
        cluster.call(release())
        standby, _ = stand_by()
        eventually(lambda: "event=bound" in standby.log)
        sent = len(proxy.writes("/binding"))
    finally:
        leader.process.send_signal(signal.SIGCONT)
    eventually(lambda: "standing by" in leader.log and len(cluster.running()) == 60)
    assert len(proxy.writes("/binding")) == sent


def test_a_new_leader_does_not_trust_a_watch_that_lags(cluster, lead, stand_by):
    cluster.create(pod("second", gpu=1, nodeSelector={"a": "b"}))
    leader = lead(LONG)
    standby, its_proxy = stand_by()
    its_proxy.lag("/api/v1/pods")
    cluster.create(node("n0", gpu=1), pod("first", gpu=1))
    eventually(cluster.bound)
    cluster.patch("/api/v1/nodes/n0", {"metadata": {"labels": {"a": "b"}}})
    leader.stop()
    eventually(lambda: "gang=default/second" in standby.log)
    assert cluster.bound() == {"first": "n0"}


def test_a_lease_that_the_account_may_not_use_gets_one_message(proxy):
    done = gangline("run", f"--kubeconfig={proxy.kubeconfig}")
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("error: cannot use the lease kube-system/gangline")
