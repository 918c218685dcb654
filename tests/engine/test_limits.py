"""A queue's limits on each user, and its default, maximum and enforced runtimes."""

import json

import pytest

from gangline.model.pods import Pod
from gangline.model.queues import Queue
from tests.support.builders import GPU, KEY, MODEL, NOW, budget, flatten, gang, node, pod, pods, queue, stamp
from tests.support.cli import gangline
from tests.support.operators import job, job_pods
from tests.support.planning import AuditedEngine, Planned, read
from tests.support.replay import Replay

HOUR = 3600


def by(user):
    return {"labels": {KEY + "user": user}}


def test_each_user_has_the_limit_that_the_queue_inherits():
    queues = queue("top", 8, userLimit={GPU: 3}), queue("a", 4, parent="top"), queue("b", 4, parent="top", userLimit={})
    work = [pods(user, 4, gpu=1, queue="a", **by(user)) for user in ("u1", "u2")]
    planned = Planned(node("n0", gpu=16), *queues, *work, pods("free", 5, gpu=1, queue="b", **by("u1")))
    assert planned.count("u1", "u2", "free") == [3, 3, 5]
    assert planned.message("u1-3") == f"it needs 1 {GPU}, and user u1 has 0 left of the userLimit of 3 in queue a"


def test_a_user_limit_may_name_a_model_and_caps_elastic_pods():
    machines = node("h", gpu=8, **{MODEL: "H100"}), node("l", gpu=2, **{MODEL: "L4"})
    planned = Planned(*machines, queue("default", userLimit={f"{GPU}@H100": 3}), pods("p", 8, gpu=1))
    assert planned.where("p") == ["h"] * 3 + ["l"] * 2
    assert Planned(node("n0", gpu=8), queue("default", userLimit={GPU: 5}), gang("g", 8, 2, gpu=1)).count("g") == [5]


def test_a_user_gets_under_the_limit_only_by_preempting_their_own_work():
    running = pod("theirs", gpu=2, on="n0", age=10, **by("u2")), pod("own", gpu=2, on="n0", age=HOUR, **by("u1"))
    cluster = node("n0", gpu=8), queue("default", 8, userLimit={GPU: 2}), *running
    assert Planned(*cluster, pod("urgent", gpu=2, priority=9, **by("u1"))).evicted == ["own"]
    assert Planned(*cluster, pod("equal", gpu=2, **by("u1"))).reasons == {"equal": "OverLimit"}


def test_a_parked_user_wakes_although_the_queues_use_stays_the_same():
    first, waits = pod("first", gpu=1, on="n0", **by("u1")), pod("waits", gpu=1, **by("u1"))
    engine = AuditedEngine(map(read, [node("n0", gpu=8), queue("default", 8, userLimit={GPU: 1}), first, waits]))
    assert engine.audited_plan().parked == 1
    engine.remove(Pod, "default/first")
    engine.put(read(pod("other", gpu=1, on="n0", **by("u2"))))
    assert [bind.pod.name for bind in engine.audited_plan().binds] == ["waits"]


def test_work_beyond_a_users_limit_is_no_demand():
    queues = queue("a", 0, userLimit={GPU: 2}), queue("b", 0)
    work = pods("a", 8, gpu=1, queue="a"), pods("b", 8, gpu=1, queue="b")
    assert Planned(node("n0", gpu=8), *queues, *work).shares() == {"a": 2, "b": 6}


@pytest.mark.parametrize(
    ("spec", "start"),
    [
        ({"defaultRuntime": "1h"}, 3540),
        ({"maxRuntime": "2h"}, 7140),
        ({"defaultRuntime": "9h", "maxRuntime": "2h"}, 7140),
    ],
)
def test_a_default_runtime_counts_as_declared(spec, start):
    work = pod("running", gpu=1, on="n0", queue="a"), pod("big", gpu=2, age=900, queue="a")
    planned = Planned(node("n0", gpu=2), queue("top", **spec), queue("a", parent="top"), *work)
    assert [entry.reserved.start for entry in planned.plan.waiting] == [NOW + start]


def test_a_pod_that_declares_too_much_waits_until_its_queue_allows_it():
    engine = AuditedEngine(map(read, [node("n0", gpu=2), *gang("g", 2, gpu=1, notes={"max-runtime": "1d12h"})]))
    engine.put(read(queue("default", maxRuntime="8h")))
    planned = Planned(node("n0"), queue("default", maxRuntime="8h"), pod("p", notes={"max-runtime": "1d12h"}))
    assert planned.message("p") == "it declares a runtime of 1d12h, and queue default has a maxRuntime of 8h"
    assert [entry.reason.code for entry in engine.audited_plan().waiting] == ["OverLimit"]
    engine.remove(Queue, "default")
    assert (len(engine.audited_plan().binds), engine.verify(NOW)) == (2, [])


@pytest.mark.parametrize(("notes", "evicted"), [({}, []), ({"max-runtime": "5m"}, ["late"])])
def test_passing_a_default_runtime_is_no_overrun(notes, evicted):
    work = pod("late", gpu=1, on="n0", age=700, notes=notes), pod("big", gpu=2, age=900)
    assert Planned(node("n0", gpu=2), queue("default", defaultRuntime="5m"), *work).evicted == evicted


def strict(**spec):
    return node("n0", gpu=4), queue("default", defaultRuntime="1h", enforceRuntime=True, **spec)


def test_a_gang_past_its_runtime_goes_whole_and_for_good_and_spares_other_victims():
    late = gang(
        "late", 3, 1, gpu=1, on=["n0", "n0", None], age=HOUR, notes={"preemptible": "false"}, owner=("Job", "j")
    )
    others = pod("low", gpu=2, on="n0"), pod("urgent", gpu=2, priority=9)
    planned = Planned(*strict(minRuntime="0s"), late, *others)
    assert [(each.pod.name, each.reason) for each in planned.plan.evictions] == [
        ("late-0", "OutOfTime"),
        ("late-1", "OutOfTime"),
    ]
    assert planned.reasons == {"late-2": "OutOfTime", "urgent": "WaitingForRoom"}
    settled, _ = planned.engine.settle(NOW)
    assert ([bind.pod.name for bind in settled.binds], len(settled.evictions)) == (["urgent"], 2)


@pytest.mark.parametrize(
    ("fields", "more", "settings"),
    [
        ({"notes": {"max-runtime": "3h"}}, [], {}),
        ({"notes": {"max-runtime": "3days"}}, [], {}),
        ({"owner": ("DaemonSet", "d")}, [], {}),
        ({"labels": {"app": "a"}}, [budget("a", 0, app="a")], {}),
        ({}, [], {"pause_evictions": True}),
    ],
    ids=["extended past the maximum", "a mistyped extension", "a daemon", "a disruption budget", "a pause"],
)
def test_what_keeps_a_gang_past_the_default(fields, more, settings):
    late = pod("late", gpu=1, on="n0", age=2 * HOUR, **fields)
    assert Planned(*strict(maxRuntime="1h"), late, more, **settings).evicted == []


@pytest.mark.parametrize(("age", "warned", "wakes_in"), [(2999, 0, 1), (3000, 1, 600), (3599, 1, 1)])
def test_the_warning_comes_ten_minutes_before(age, warned, wakes_in):
    plan = Planned(*strict(), pod("p", gpu=1, on="n0", age=age)).plan
    assert (len(plan.ending_soon), plan.expires, plan.evictions) == (warned, NOW + wakes_in, ())


def with_deadline(seconds, started):
    owner = job("j", 1)
    owner["spec"]["activeDeadlineSeconds"] = seconds
    owner.setdefault("status", {})["startTime"] = stamp(-started)
    return owner


@pytest.mark.parametrize(("ago", "evicted", "warned"), [(5, [], [NOW + 595]), (600, ["old"], [])])
def test_work_that_an_edit_puts_out_of_time_is_warned_first(tmp_path, ago, evicted, warned):
    parent = queue("all", maxRuntime="1h", enforceRuntime=True)
    parent["metadata"]["managedFields"] = [{"time": stamp(-ago)}, {"time": stamp(0), "subresource": "status"}]
    cluster = node("n0", gpu=1), parent, queue("a", parent="all"), pod("old", gpu=1, on="n0", age=86400, queue="a")
    planned = Planned(*cluster)
    assert (planned.evicted, [each.time for each in planned.plan.ending_soon]) == (evicted, warned)
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": cluster}))
    for flags in ([], ["--redact"]):
        snapshot = gangline("snapshot", "-", "-f", tmp_path / "cluster.json", "--now", stamp(0), *flags).stdout
        (tmp_path / "snapshot.json").write_text(snapshot)
        plan = json.loads(gangline("plan", "-f", tmp_path / "snapshot.json", "-o", "json").stdout)
        assert len(plan["evictions"]) == len(evicted)


def test_a_jobs_deadline_counts_from_the_jobs_start(tmp_path):
    work = with_deadline(HOUR, 1000), job_pods("j", 1, gpu=1, on="n0", age=60), pod("big", gpu=4, age=900)
    assert [entry.reserved.start for entry in Planned(node("n0", gpu=4), *work).plan.waiting] == [NOW + 2600]
    assert Replay(tmp_path, *strict(userLimit={GPU: 8}), *work).plan.waiting[0].reserved.start == NOW + 2600


@pytest.mark.parametrize(("deadline", "evicted"), [(HOUR, []), (9 * HOUR, ["j-0"])])
def test_kubernetes_enforces_a_jobs_deadline_unless_it_was_put_off_past_the_maximum(deadline, evicted):
    work = with_deadline(deadline, 3 * HOUR), job_pods("j", 1, gpu=1, on="n0", age=3 * HOUR)
    assert Planned(*strict(maxRuntime="2h"), *work).evicted == evicted


def test_an_administrator_extends_a_job_by_its_pods_and_its_deadline():
    extended = job_pods("j", 1, gpu=1, on="n0", age=3 * HOUR, notes={"max-runtime": "9h"})
    assert Planned(*strict(maxRuntime="2h"), with_deadline(9 * HOUR, 3 * HOUR + 5), extended).evicted == []


def test_a_deadline_that_could_be_put_off_does_not_hide_what_a_pod_declares():
    work = with_deadline(HOUR, 5), job_pods("j", 1, gpu=1, notes={"max-runtime": "30d"})
    assert Planned(*strict(maxRuntime="2h"), *work).reasons == {"j-0": "OverLimit"}


@pytest.mark.parametrize(("age", "evicted"), [(2 * HOUR - 1, []), (2 * HOUR, ["old-0"])])
def test_a_waiting_member_extends_its_gang_only_to_the_maximum(age, evicted):
    added = gang("g", 1, 1, part="new", gpu=1, notes={"max-runtime": "30d"})
    running = gang("g", 1, 1, part="old", gpu=1, on="n0", age=age)
    assert Planned(*strict(maxRuntime="2h"), running, added).evicted == evicted


@pytest.mark.parametrize("field", ["limit", "userLimit"])
def test_a_gang_that_is_larger_than_a_limit_is_told_so_and_not_who_is_in_its_way(field):
    capped = queue("default", limit=4) if field == "limit" else queue("default", userLimit={GPU: 4})
    manifests = flatten(node("n0", gpu=16), capped, pod("other", gpu=1, on="n0"), gang("g", 2, gpu=4))
    done = gangline("explain", "g", "-f", "-", stdin=json.dumps(manifests))
    assert done.stdout.splitlines()[1:] == [
        f"  It needs 8 {GPU}, which is more than the whole {field} of 4 in queue default."
    ]


@pytest.mark.parametrize("field", ["defaultRuntime", "maxRuntime", "minRuntime", "maxGracePeriod"])
def test_a_time_as_slurm_writes_it_is_refused_with_its_field(field):
    done = gangline("queues", "-f", "-", stdin=json.dumps(queue("a", **{field: "1-00:00:00"})))
    assert f"Queue a: {field}: '1-00:00:00' is not a duration" in done.stderr


@pytest.mark.parametrize("is_enforced", [True, False])
def test_explain_tells_a_running_gang_its_enforced_end(is_enforced):
    course = queue("default", maxRuntime="1h", enforceRuntime=is_enforced)
    manifests = flatten(node("n0", gpu=8), course, gang("g", 2, gpu=1, on="n0", age=600))
    done = gangline("explain", "g", "-f", "-", "--now", stamp(0), stdin=json.dumps(manifests))
    assert "2 pods bound" in done.stdout
    assert (f"is evicted for good at {stamp(3000)}" in done.stdout) == is_enforced


def test_a_gang_that_is_out_of_time_has_no_place_in_line(tmp_path):
    ended = gang("ended", 2, gpu=1, age=HOUR)
    ended[0]["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "OutOfTime"}]
    items = [node("n0", gpu=4), *ended, pod("first", gpu=8, age=90), pod("second", gpu=8)]
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    flags = "-f", tmp_path / "cluster.json", "--now", stamp(0)
    jobs = json.loads(gangline("jobs", *flags, "-o", "json").stdout)["jobs"]
    assert [(each["gang"], each["state"], each["position"]) for each in jobs] == [
        ("default/first", "Waiting", 1),
        ("default/second", "Waiting", 2),
        ("default/ended", "Waiting", None),
    ]
    assert "It is number 2 in line" in gangline("explain", "second", *flags).stdout
