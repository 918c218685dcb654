import json
from pathlib import Path

from tests.support.builders import gang, node, nodes, pod, pods
from tests.support.cli import gangline
from tests.support.live import PODS, eventually
from tests.support.planning import read
from tests.support.proxy import refusal

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_job_waits_whole_and_then_runs_as_a_gang(cluster, run):
    cluster.create(node("n0", gpu=8))
    run()
    cluster.kubectl("apply", "-f", EXAMPLES / "job.yaml")
    eventually(lambda: [cluster.condition(name).get("reason") for name in cluster.pods()] == ["Unschedulable"] * 4)
    assert cluster.bound() == {}
    cluster.create(node("n1", gpu=8))
    eventually(lambda: len(cluster.running()) == 4)
    assert sorted(cluster.bound().values()) == ["n0", "n0", "n1", "n1"]


def test_a_job_with_more_completions_than_room_runs_to_its_end(cluster, run):
    cluster.create(node("n0", gpu=8), node("n1", gpu=8))
    run()
    job = (EXAMPLES / "job.yaml").read_text().replace("completions: 4", "completions: 6").replace("2m", "100ms")
    cluster.kubectl("apply", "-f", "-", stdin=job)
    eventually(lambda: cluster.get("/apis/batch/v1/namespaces/default/jobs/train")["status"].get("succeeded") == 6)


def test_a_gang_starts_when_another_finishes(cluster, run):
    cluster.create(nodes(2, gpu=8), gang("a", 2, gpu=8), gang("b", 2, gpu=8))
    run()
    eventually(lambda: cluster.running() == {"a-0", "a-1"})
    for name in ("a-0", "a-1"):
        cluster.patch(f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: cluster.running() == {"b-0", "b-1"})


def test_conditions_and_events_say_why_and_are_written_once(cluster, proxy, run):
    gate = {"schedulingGates": [{"name": "example.com/hold"}]}
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    long_name = "l" * 199 + "." + "l" * 53
    cluster.create(node("n0", gpu=8), pod("big", gpu=9), gang("few", 1, 2), pod("gated", **gate), pod("disk", **claim))
    cluster.create(pod(long_name, nodeSelector={f"key-{index}": "v" * 60 for index in range(30)}), pod("fits"))
    scheduler = run()
    expected = {
        "big": "Unschedulable",
        "few-0": "WaitingForMembers",
        "disk": "WaitingForVolumes",
        long_name: "Unschedulable",
    }
    for name, reason in expected.items():
        (event,) = eventually(lambda name=name: cluster.events(name))
        condition = cluster.condition(name)
        assert (condition["status"], condition["reason"]) == ("False", reason)
        assert condition["lastTransitionTime"]
        assert (event["reason"], event["type"], event["note"]) == ("FailedScheduling", "Warning", condition["message"])
    assert cluster.condition("gated")["reason"] == "SchedulingGated"
    assert [event["reason"] for event in eventually(lambda: cluster.events("fits"))] == ["Scheduled"]

    assert scheduler.stop() == 0
    writes = len(proxy.writes())
    run()
    cluster.create(pod("last"))
    eventually(lambda: cluster.events("last"))
    # Conditions are written in the order in which they are due, and none is due later than this gang's.
    cluster.create(gang("marker", 1, 2))
    eventually(lambda: cluster.events("marker-0"))
    written = [path.removeprefix(PODS) if path.startswith(PODS) else "event" for path, _ in proxy.writes()[writes:]]
    assert written == ["/last/binding", "event", "/marker-0/status", "event"]


def test_a_gated_gang_starts_once_its_gates_are_gone(cluster, run):
    cluster.create(node("n0"), gang("g", 2, schedulingGates=[{"name": "example.com/hold"}]))
    run()
    cluster.patch(f"{PODS}/g-0", {"spec": {"schedulingGates": None}})
    eventually(lambda: cluster.condition("g-0").get("reason") == "WaitingForMembers")
    cluster.patch(f"{PODS}/g-1", {"spec": {"schedulingGates": None}})
    eventually(lambda: cluster.running() == {"g-0", "g-1"})


def test_room_that_is_being_freed_is_held_by_a_nomination(cluster, run):
    old = pod("old", gpu=4, on="n0", terminationGracePeriodSeconds=300)
    old["metadata"]["annotations"]["sandbox.gangline.dev/stop-in"] = "1h"
    cluster.create(node("n0", gpu=8), old, pod("big", gpu=8))
    cluster.delete(f"{PODS}/old")
    run()
    eventually(lambda: cluster.nomination("big") == "n0")
    assert cluster.condition("big")["reason"] == "Unschedulable"  # or an autoscaler would not count the nomination
    cluster.create(pod("small", gpu=1))
    assert "held for nominated pods" in eventually(lambda: cluster.condition("small"))["message"]
    cluster.delete(f"{PODS}/old", gracePeriodSeconds=0)
    eventually(lambda: cluster.running() == {"big"})


def test_the_bind_marks_a_minimum_against_scale_down(cluster, run):
    keys = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"
    members = gang("g", 3, 2, gpu=1)
    members[1]["metadata"]["annotations"][keys[1]] = "true"
    cluster.create(node("n0", gpu=8), members, pod("lone", gpu=1))
    run()
    eventually(lambda: len(cluster.running()) == 4)
    marks = {name: [*map(p["metadata"].get("annotations", {}).get, keys)] for name, p in cluster.pods().items()}
    assert marks == {"g-0": ["true", "false"], "g-1": ["true", "true"], "g-2": [None, None], "lone": [None, None]}
    assert not any(read(each | {"kind": "Pod"}).policy.do_not_disrupt for each in cluster.pods().values())


def test_only_our_own_nominations_are_cleared(cluster, run):
    cluster.create(node("n0", gpu=1), pod("ours", gpu=8), pod("theirs", gpu=8))
    cluster.patch(f"{PODS}/ours/status", {"status": {"nominatedNodeName": "n0"}}, manager="gangline")
    cluster.patch(f"{PODS}/theirs/status", {"status": {"nominatedNodeName": "n0"}}, manager="autoscaler")
    run()
    eventually(lambda: cluster.condition("ours") and cluster.condition("theirs"))
    assert (cluster.nomination("ours"), cluster.nomination("theirs")) == (None, "n0")


def test_other_schedulers_pods_are_counted_and_left_alone(cluster, proxy, run):
    other = {"schedulerName": "other"}
    cluster.create(nodes(2, gpu=8), pod("there", gpu=8, on="n0", **other), pod("waits", **other), pod("ours", gpu=8))
    run()
    assert eventually(lambda: cluster.bound().get("ours")) == "n1"
    assert all("/waits" not in path and "/there" not in path for path, _ in proxy.writes())


def test_lists_are_read_in_pages_and_begin_again_if_one_expires(cluster, proxy, run):
    expiries, continued = [refusal(410, "the token is too old")], []

    async def expire_once(request, forward):
        if request.path == "/api/v1/pods" and "watch" not in request.query:
            continued.append(bool(request.query.get("continue")))
        return expiries.pop() if expiries and request.query.get("continue") else await forward()

    proxy.intercept = expire_once
    cluster.create(node("n0"), pods("a", 520, schedulerName="other"), pod("z"))
    run()
    eventually(lambda: cluster.bound() == {"z": "n0"})
    assert continued == [False, True] * 2


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(cluster, proxy, run):
    cluster.create(node("n0", gpu=8), gang("g", 2, gpu=4), pod("big", gpu=9))
    scheduler = run("--dry-run")
    eventually(lambda: '"would bind" gang=default/g pods=2' in scheduler.log)
    cluster.create(pod("late"))
    eventually(lambda: "gang=default/late" in scheduler.log)
    assert scheduler.stop() == 0
    assert {method for method, _, _ in proxy.requests} == {"GET"}
    assert scheduler.log.count("gang=default/g ") == scheduler.log.count("gang=default/big ") == 1


def test_plan_and_explain_agree_between_the_cluster_and_kubectls_output(cluster, proxy):
    cluster.kubectl("apply", "-f", EXAMPLES / "cluster.yaml")
    eventually(lambda: cluster.running() == cluster.bound().keys())  # so that every command reads the same
    for command in ("plan", "explain"):
        answers = [gangline(command, "-o", "json", "--kubeconfig", proxy.kubeconfig).stdout]
        for form in ("json", "yaml"):
            dump = cluster.kubectl("get", "nodes,ns,queues,jobs,pdb,pods", "-A", "-o", form)
            answers.append(gangline(command, "-o", "json", "-f", "-", stdin=dump).stdout)
        live, from_json, from_yaml = (json.loads(answer) | {"stats": 0, "schedulerRuns": 0} for answer in answers)
        assert live == from_json == from_yaml
        assert [entry["gang"] for entry in live["waiting"]] == ["default/pretrain", "default/rollout"]
    assert proxy.writes() == []


def test_one_port_serves_health_and_metrics(cluster, run):
    cluster.create(node("n0"), pod("fits"), pod("big", gpu=1))
    scheduler = run("--listen", "127.0.0.1:0")
    eventually(lambda: scheduler.metric("binds_total") == 1)
    assert scheduler.page("healthz") == scheduler.page("readyz") == "ok\n"
    eventually(lambda: scheduler.metric('waiting_pods{queue="default",reason="Unschedulable"}') == 1)


def test_a_gang_that_has_waited_reserves_and_evicts_work_that_overruns(cluster, run, tmp_path):
    (tmp_path / "settings.yaml").write_text("reserveAfter: 1s")
    cluster.create(node("n0", gpu=2), pod("first", gpu=1, on="n0", notes={"max-runtime": "1h"}), pod("big", gpu=2))
    run("--config", tmp_path / "settings.yaml")
    eventually(lambda: "it should start by" in cluster.condition("big").get("message", ""))
    cluster.create(pod("long", gpu=1), pod("short", gpu=1, notes={"max-runtime": "1s"}))
    eventually(lambda: cluster.running() == {"first", "short"})
    cluster.patch(f"{PODS}/first/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: cluster.running() == {"big"})
    eventually(lambda: "short" not in cluster.pods())
