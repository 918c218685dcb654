"""Slow, lost and refused requests. The `run` fixture also checks that no node was over-committed."""

import asyncio
import json
import signal
import subprocess
from collections import Counter

import pytest
from aiohttp import web

from tests.support.builders import gang, node, nodes, pod, pods, queue
from tests.support.chart import account_token
from tests.support.chart import refusal as refused
from tests.support.live import GANGLINE, PODS, eventually, gangline, isolated_environment
from tests.support.proxy import hold_binds, on_binds, refusal


def test_binds_go_out_together_with_the_uid_and_hold_their_room(cluster, proxy, run):
    cluster.create(node("n0", gpu=8), gang("g", 8, gpu=1))
    release = hold_binds(proxy)
    run()
    eventually(lambda: len(proxy.writes("/binding")) == 8)
    cluster.create(pod("late", gpu=1))
    eventually(lambda: cluster.condition("late").get("reason") == "Unschedulable")
    cluster.call(release())
    eventually(lambda: len(cluster.running()) == 8)
    uids = {pod["metadata"]["uid"] for name, pod in cluster.pods().items() if name != "late"}
    assert {body["metadata"]["uid"] for _, body in proxy.writes("/binding")} == uids


@pytest.mark.parametrize(("code", "headers", "times"), [(500, {}, 6), (429, {"Retry-After": "1"}, 1), (403, {}, 2)])
def test_a_failed_bind_is_repaired_and_nobody_takes_its_room(cluster, proxy, run, code, headers, times):
    cluster.create(node("n0", gpu=2), gang("g", 2, gpu=1), pod("rival", gpu=1))
    failures = iter(range(1, times + 1))

    async def fail(_, forward):
        return refusal(code, "not now", **headers) if next(failures, None) else await forward()

    on_binds(proxy, fail, "g-1")
    run()
    eventually(lambda: len(cluster.running()) == 2)
    assert set(cluster.bound()) == {"g-0", "g-1"}
    assert cluster.condition("g-1")["status"] == "True"


def test_a_bind_whose_answer_is_lost_still_holds_its_room(cluster, proxy, run):
    cluster.create(node("n0", gpu=1), pod("first", gpu=1), pod("second", gpu=1))
    deaf = True

    async def intercept(request, forward):
        if deaf and "watch" in request.query:  # so that only reading the pod can tell
            return refusal(503, "no watches")
        if "/kube-public/" in request.path:  # the account may publish only under the chart's lease
            return refusal(503, "not published")
        response = await forward()
        if request.path.endswith("/binding"):
            request.transport.abort()
        return response

    proxy.intercept = intercept
    scheduler = run("--no-lease")
    eventually(lambda: "event=bound" in scheduler.log)
    deaf = False
    eventually(lambda: cluster.condition("second"))
    assert cluster.bound() == {"first": "n0"}
    assert {path for path, _ in proxy.writes("/binding")} == {f"{PODS}/first/binding"}


def test_a_gang_that_is_always_refused_shows_why_and_frees_its_room(cluster, proxy, run):
    cluster.create(node("n0", gpu=2), gang("denied", 2, gpu=1), pod("next", gpu=2))

    async def deny(request, forward):
        return refusal(403, "the policy says no") if "/denied" in request.path else await forward()

    on_binds(proxy, deny)
    scheduler = run()
    eventually(lambda: cluster.running() == {"next"})
    assert "the policy says no" in scheduler.log
    eventually(lambda: any("the policy says no" in event["note"] for event in cluster.events("denied-0")))


def test_a_pod_made_anew_in_mid_bind_is_planned_for_what_it_now_asks(cluster, proxy, run):
    cluster.create(node("small", gpu=1), node("vast", gpu=8), pod("p", gpu=1))
    release = hold_binds(proxy)
    run()
    eventually(lambda: proxy.writes("/binding"))
    cluster.delete(f"{PODS}/p")
    cluster.create(pod("p", gpu=8), pod("q", gpu=1))
    cluster.call(release())
    eventually(lambda: cluster.bound() == {"p": "vast", "q": "small"})


def catch_up(cluster):
    """Returns after a pass that has seen every change so far to nodes and to pods, which have a watch each."""
    cluster.create(node("witness", taints=["witness:NoSchedule"]), pod("witness", gpu=99))
    eventually(lambda: "taint witness" in cluster.condition("witness").get("message", ""))


def behind_a_full_line(cluster, proxy, run, *manifests):
    """Plans these pods while 32 binds hang. The function returned lets them go, once the watches have caught up."""
    cluster.create(node("cpu", pool="first"), gang("a", 32, nodeSelector={"pool": "first"}), *manifests)
    release = hold_binds(proxy)
    run()
    eventually(lambda: len(proxy.writes("/binding")) == 32)

    def go_on():
        catch_up(cluster)
        cluster.call(release())

    return go_on


@pytest.mark.parametrize("mishap", ["deleted", "port taken"])
def test_a_gang_still_in_line_is_planned_again_when_its_node_is_spoiled(cluster, proxy, run, mishap):
    go_on = behind_a_full_line(cluster, proxy, run, nodes(2, gpu=8), pod("p", gpu=4, port=80))
    if mishap == "deleted":
        cluster.delete("/api/v1/nodes/n0")
    else:
        cluster.create(pod("theirs", port=80, on="n0", schedulerName="other"))
    go_on()
    assert eventually(lambda: cluster.bound().get("p")) == "n1"


def test_an_elastic_pod_is_not_bound_when_its_minimum_falls_through(cluster, proxy, run):
    *minimum, elastic = gang("g", 3, 2, gpu=4)
    go_on = behind_a_full_line(cluster, proxy, run, node("n0", gpu=8), minimum)
    cluster.create(node("n1", gpu=4), elastic, pod("first-witness", gpu=99))
    eventually(lambda: cluster.condition("first-witness"))
    cluster.patch("/api/v1/nodes/n0", {"spec": {"unschedulable": True}})
    go_on()
    eventually(lambda: cluster.condition("g-2").get("reason") == "Unschedulable")
    assert not [name for name in cluster.bound() if name.startswith("g-")]


def test_an_outage_does_not_find_every_gang_begun(cluster, proxy, run):
    cluster.create(nodes(2), *(gang(f"g{index}", 20) for index in range(8)))

    async def outage(request, forward):
        is_down = request.path.startswith(PODS) and "dryRun" not in request.query
        return refusal(503, "down") if is_down else await forward()

    proxy.intercept = outage
    run()
    eventually(lambda: any(method == "GET" and path.startswith(PODS) for method, path, _ in proxy.requests))
    assert len({path.split("/")[-2].split("-")[0] for path, _ in proxy.writes("/binding")}) <= 2
    proxy.intercept = None
    eventually(lambda: len(cluster.bound()) == 160)


def test_nothing_is_planned_while_the_pod_watch_is_down(cluster, proxy, run):
    cluster.create(pod("ours", gpu=1))
    scheduler = run()
    eventually(lambda: cluster.condition("ours"))

    async def no_pods(request, forward):
        return refusal(503, "down") if request.path == "/api/v1/pods" else await forward()

    proxy.intercept = no_pods
    cluster.call(proxy.drop_watches())
    eventually(lambda: "path=/api/v1/pods" in scheduler.log)
    cluster.create(pod("theirs", gpu=1, on="n0", schedulerName="other"), node("n0", gpu=1))
    asked = len(proxy.requests)
    eventually(lambda: [path for _, path, _ in proxy.requests[asked:]].count("/api/v1/pods") >= 2)
    proxy.intercept = None
    cluster.create(node("n1", gpu=1))
    assert eventually(lambda: cluster.bound().get("ours")) == "n1"


def test_sigterm_mends_a_gang_whose_bind_has_failed(cluster, proxy, run):
    cluster.create(node("n0"), gang("g", 2))

    async def refuse(_, forward):
        return await forward() if "event=stopping" in scheduler.log else refusal(403, "not yet")

    on_binds(proxy, refuse, "g-1")
    scheduler = run()
    eventually(lambda: "bind failed" in scheduler.log)
    assert scheduler.stop() == 0
    assert set(cluster.bound()) == {"g-0", "g-1"}


def test_a_closed_log_does_not_leave_a_gang_in_part(cluster, proxy):
    cluster.create(node("n0"), gang("g", 50))
    release = hold_binds(proxy)
    command = [*GANGLINE, "run", f"--kubeconfig={proxy.kubeconfig}", "--no-lease"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=isolated_environment()) as process:
        process.stderr.close()
        try:
            eventually(lambda: proxy.writes("/binding"))
        finally:
            process.send_signal(signal.SIGINT)
            cluster.call(release())
    assert (process.returncode, len(cluster.bound())) == (0, 50)


def test_a_condition_that_was_outdated_on_its_way_is_corrected(cluster, proxy, run):
    first, second = gang("g", 2, gpu=1)
    cluster.create(first)
    scheduler = run()
    eventually(lambda: cluster.condition("g-0"))
    gate = asyncio.Event()

    async def delay(request, forward):
        if request.path.endswith("g-0/status"):
            await gate.wait()
        return await forward()

    async def release():
        gate.set()

    proxy.intercept = delay
    cluster.create(second)
    eventually(lambda: len(proxy.writes("g-0/status")) == 2)
    cluster.delete(f"{PODS}/g-1")
    eventually(lambda: scheduler.log.count("reason=WaitingForMembers") == 2)
    cluster.call(release())
    eventually(
        lambda: len(proxy.writes("g-0/status")) >= 3 and cluster.condition("g-0")["reason"] == "WaitingForMembers"
    )


def test_sigterm_finishes_the_gangs_begun_and_begins_no_others(cluster, proxy, run):
    cluster.create(nodes(2), gang("a", 50), gang("b", 50))
    release = hold_binds(proxy)
    scheduler = run()
    eventually(lambda: proxy.writes("/binding"))
    scheduler.process.send_signal(signal.SIGTERM)
    eventually(lambda: "event=stopping" in scheduler.log)
    cluster.call(release())
    assert scheduler.process.wait(30) == 0
    assert Counter(name[0] for name in cluster.bound()) == {"a": 50}


def test_after_a_crash_the_gang_left_in_part_goes_first(cluster, proxy, run):
    cluster.create(node("n0", gpu=2), gang("z", 2, gpu=1))

    async def swallow(*_):
        return refusal(503, "lost")

    on_binds(proxy, swallow, "z-1")
    scheduler = run()
    eventually(cluster.bound)
    scheduler.process.kill()
    scheduler.process.wait()
    proxy.intercept = None
    cluster.create(queue("default", 2), queue("other", 0, priority=9), pod("a", gpu=1, priority=100, queue="other"))
    run()
    eventually(lambda: cluster.running() == {"z-0", "z-1"})


def test_a_watch_that_fell_behind_lists_again_and_sees_what_was_deleted(cluster, proxy, run):
    cluster.create(node("n0", gpu=1), pod("old", gpu=1, on="n0"), pod("new", gpu=1))
    run()
    eventually(lambda: cluster.condition("new"))
    state = "down"

    async def intercept(request, forward):
        nonlocal state
        if request.path != "/api/v1/pods" or state == "up":
            return await forward()
        if state == "down":
            return refusal(503, "down")
        state = "up"
        return web.Response(text=json.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old"}}) + "\n")

    proxy.intercept = intercept
    cluster.call(proxy.drop_watches())
    cluster.delete(f"{PODS}/old", gracePeriodSeconds=0)
    state = "expired"
    eventually(lambda: cluster.running() == {"new"})


def test_an_object_that_cannot_be_read_stops_nothing_else(cluster, proxy, run):
    cluster.create(nodes(2), pod("broken", memory=777), pod("lodger", memory=777, on="n0"), pod("fine"))

    async def corrupt(request, forward):
        response = await forward()
        if request.path == "/api/v1/pods" and "watch" not in request.query:
            return web.Response(body=response.body.replace(b'"memory":"777"', b'"memory":"lots"'))
        return response

    proxy.intercept = corrupt
    eventually(lambda: "lodger" in cluster.running())
    scheduler = run()
    assert eventually(lambda: cluster.bound().get("fine")) == "n1"  # n0 holds a pod of unknown size
    scheduler.logs("gang=default/broken reason=Invalid")


@pytest.fixture
def policy(cluster):
    """An admission policy that refuses the bind of every pod named *-1."""
    path = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "!request.name.endsWith('-1')", "message": "rank 1 may not run"}
    specs = {"ies": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}}
    specs["ybindings"] = {"policyName": "no-rank-1", "validationActions": ["Deny"]}
    for plural, spec in specs.items():
        cluster.call(cluster.api.post(path + plural, {"metadata": {"name": "no-rank-1"}, "spec": spec}))
    binding = {"metadata": {"name": "trial-1"}, "target": {"name": "n0"}}

    def holds():
        return "may not run" in refused(cluster, cluster.api.post(f"{PODS}/trial-1/binding", binding, dry_run=True))

    def lift():
        for plural in specs:
            refused(cluster, cluster.api.delete(f"{path}{plural}/no-rank-1", {}))
        eventually(lambda: not holds())

    eventually(holds)
    yield lift
    lift()


def test_a_policy_that_rejects_one_member_leaves_none_bound(cluster, proxy, run, policy):
    cluster.create(node("n0", gpu=4), gang("a", 4, gpu=1), pod("next", gpu=4))
    run()
    eventually(lambda: cluster.running() == {"next"})
    cluster.delete(f"{PODS}/next")
    eventually(lambda: all("rank 1 may not run" in cluster.condition(f"a-{i}").get("message", "") for i in range(4)))
    assert [path for path, _ in proxy.writes("/binding")] == [f"{PODS}/next/binding"]
    policy()
    eventually(lambda: len(cluster.running()) == 4 and "next" not in cluster.pods())


def test_nobody_is_evicted_for_a_gang_whose_bind_would_be_refused(cluster, proxy, run, policy):
    cluster.create(node("n0", gpu=2), pod("low", gpu=2, on="n0"), gang("a", 2, gpu=1, priority=9))
    scheduler = run()
    eventually(lambda: scheduler.log.count("bind failed") >= 2)
    assert [path for path, _ in proxy.writes() if "/low" in path] == []


def test_a_gang_left_in_part_by_a_refusal_lets_go_after_its_repair_timeout(cluster, proxy, run):
    cluster.create(node("n0", gpu=2), queue("default", repairTimeout="2s"), gang("g", 2, gpu=1), pod("next", gpu=2))

    async def refuse(*_):
        return refusal(403, "only the real bind is refused")

    on_binds(proxy, refuse, "g-1")
    scheduler = run()
    eventually(lambda: cluster.running() == {"next"})
    scheduler.logs("reason=GangIncomplete")


def test_members_meant_for_a_node_that_is_deleted_in_mid_bind_go_elsewhere(cluster, proxy, run):
    cluster.create(node("n0", gpu=32), node("n1", gpu=40), node("n2", gpu=48), gang("g", 40, gpu=1))
    release = hold_binds(proxy)
    run()
    eventually(lambda: len(proxy.writes("/binding")) == 32)
    cluster.delete("/api/v1/nodes/n1")
    catch_up(cluster)
    cluster.call(release())
    eventually(lambda: len(cluster.running()) == 40)
    assert "n1" not in cluster.bound().values()


def test_a_node_whose_kubelet_keeps_rejecting_pods_is_tried_last(cluster, run):
    cluster.create(node("n0", gpu=1), node("n1", gpu=2))
    scheduler = run("--listen=127.0.0.1:0")
    for name in ("first", "second"):
        cluster.create(pod(name, gpu=1))
        eventually(lambda name=name: name in cluster.running())
        assert cluster.bound()[name] == "n0"
        cluster.patch(f"{PODS}/{name}/status", {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}})
        cluster.delete(f"{PODS}/{name}", gracePeriodSeconds=0)
    cluster.create(pods("later", 3, gpu=1))
    eventually(lambda: cluster.bound() == {"later-0": "n1", "later-1": "n1", "later-2": "n0"})
    eventually(lambda: scheduler.metric("shunned_nodes") == 1)


def test_a_node_rests_after_three_rejections_though_the_pods_are_gone(cluster, run, tmp_path):
    cluster.create(node("n0", gpu=1), node("n1", gpu=1), pod("low", gpu=1, on="n1"))
    scheduler = run("--snapshots", str(tmp_path / "saved"))
    for name in ("first", "second", "third"):
        cluster.create(pod(name, gpu=1))
        eventually(lambda name=name: name in cluster.running())
        cluster.patch(f"{PODS}/{name}/status", {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}})
        cluster.delete(f"{PODS}/{name}", gracePeriodSeconds=0)
    cluster.create(pod("later", gpu=1))
    eventually(lambda: "node n0 rests until" in cluster.condition("later").get("message", ""))
    scheduler.logs('event="node rests" node=n0')
    cluster.create(pod("urgent", gpu=1, priority=9))
    eventually(lambda: cluster.bound() == {"urgent": "n1"})
    scheduler.logs("saved a snapshot")
    replayed = json.loads(gangline("plan", "-o", "json", "-f", max((tmp_path / "saved").iterdir())).stdout)
    assert (replayed["binds"], [each["pod"] for each in replayed["evictions"]]) == ([], ["default/low"])


def test_pods_that_chose_their_own_node_cannot_put_it_to_rest(cluster, run):
    cluster.create(node("n0", gpu=1), pods("too-large", 3, gpu=2, on="n0"))
    eventually(lambda: [each["status"]["phase"] for each in cluster.pods().values()] == ["Failed"] * 3)
    run()
    cluster.create(pod("p", gpu=1))
    eventually(lambda: "p" in cluster.running())
    cluster.delete(PODS, gracePeriodSeconds=0)  # the fixture lets no rejected pod pass


def test_a_token_that_is_rotated_and_revoked_loses_no_gang(cluster, proxy, run, tmp_path):
    config, token = json.loads(proxy.kubeconfig.read_text()), tmp_path / "token"
    config["users"][0]["user"] = {"tokenFile": str(token)}
    proxy.kubeconfig.write_text(json.dumps(config))
    token.write_text(cluster.account_token)
    cluster.create(node("n0"), gang("g", 40))
    fresh = account_token(cluster, cluster.release)

    async def revoke_at_the_first_bind(request, forward):
        if proxy.writes("/binding") and cluster.account_token in request.headers["Authorization"]:
            if token.read_text() != fresh:  # a rewrite empties the file for a moment
                token.write_text(fresh)
            return refusal(401, "Unauthorized")
        return await forward()

    proxy.intercept = revoke_at_the_first_bind
    run()
    eventually(lambda: len(cluster.running()) == 40)


def test_a_dry_run_that_hangs_holds_up_no_other_bind(cluster, proxy, run):
    cluster.create(node("n0"), gang("a", 40))
    gate = asyncio.Event()

    async def dead_webhook(request, forward):
        if "/a-" in request.path and request.path.endswith("/binding"):
            await gate.wait()
        return await forward()

    async def release():
        gate.set()

    proxy.intercept = dead_webhook
    run()
    eventually(lambda: proxy.writes("?dryRun"))
    cluster.create(pod("lone"), gang("b", 2))
    eventually(lambda: len(cluster.bound()) == 3)
    cluster.call(release())


def test_a_pod_that_is_refused_on_one_node_is_tried_on_another(cluster, proxy, run):
    cluster.create(nodes(2), pod("p"))

    async def not_there(request, forward):
        return refusal(403, "not on n0") if '"n0"' in await request.text() else await forward()

    on_binds(proxy, not_there)
    run()
    eventually(lambda: cluster.bound() == {"p": "n1"})
