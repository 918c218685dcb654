"""What an operator on call can turn: the pool, and the pause, cap and delay on evictions."""

import pytest

from gangline.formats.errors import InputError
from gangline.formats.selectors import parse_selector
from gangline.formats.settings import parse_settings
from gangline.model.plans import Feedback
from gangline.model.settings import Settings
from tests.support.builders import NOW, PREFERRED, apart, expression, gang, node, nodes, pod, pods, queue
from tests.support.planning import Planned

OURS = parse_selector("pool=ours")
FULL = [*nodes(1, gpu=8), *pods("low", 8, gpu=1, on="n0")]
BROKEN = [*nodes(1, gpu=1), *gang("g", 2, gpu=1, on=["n0", None], age=900)]


def test_only_the_pool_is_used_and_shared_out():
    cluster = [node("in", gpu=2, pool="ours"), node("out", gpu=8), queue("a", 8), *pods("p", 3, gpu=1, queue="a")]
    planned = Planned(cluster, pool=OURS)
    assert (planned.where("p"), planned.shares()) == (["in", "in"], {"a": 2})
    assert "1 was outside this scheduler's pool" in planned.message("p-2")


def test_pods_outside_the_pool_count_for_constraints_but_not_for_quota():
    cluster = [
        node("in-a", gpu=1, pool="ours", zone="a"),
        node("in-b", gpu=1, pool="ours", zone="b"),
        node("out", gpu=8, zone="a"),
    ]
    outsider = pod("outsider", gpu=8, on="out", labels={"app": "x"}, queue="a")
    ours = pod("p", gpu=1, queue="a", affinity=apart("zone", app="x"))
    assert Planned(cluster, queue("a", 1, limit=1), outsider, ours, pool=OURS).binds == {"p": "in-b"}


def test_a_gang_that_also_runs_outside_the_pool_is_no_victim():
    cluster = [node("in", gpu=1, pool="ours"), node("out", gpu=1), *gang("g", 2, gpu=1, on=["in", "out"])]
    planned = Planned(cluster, pod("p", gpu=1, priority=9), pool=OURS)
    assert planned.denials("p") == ["1 pod is in a gang that also runs outside this scheduler's pool"]


def test_a_pause_stops_every_kind_of_eviction_and_says_so():
    planned = Planned(FULL, pod("p", gpu=1, priority=9), pause_evictions=True)
    assert planned.denials("p") == ["8 pods stay, since the setting pauseEvictions is on"]
    assert (Planned(BROKEN).evicted, Planned(BROKEN, pause_evictions=True).evicted) == (["g-0"], [])


def test_a_delay_leaves_the_gang_unschedulable_until_it_has_waited():
    preemptor = [*gang("g", 1, 2, gpu=1, priority=9, age=500), *gang("g", 1, 2, part="late", gpu=1, priority=9, age=60)]
    planned = Planned(FULL, preemptor, eviction_delay=100)
    assert (planned.evicted, planned.reasons["g-0"], planned.plan.expires) == ([], "Unschedulable", NOW + 40)
    assert len(Planned(FULL, preemptor, eviction_delay=100, now=NOW + 40).evicted) == 2


@pytest.mark.parametrize(
    ("cap", "lately", "preemptors"), [(8, 0, "abc"), (5, 0, "a"), (6, 0, "ab"), (6, 1, "a"), (2, 0, "a"), (3, 1, "")]
)
def test_a_cap_lets_whole_plans_go_in_order(cap, lately, preemptors):
    waiting = [pod(name, gpu=gpus, priority=9) for name, gpus in (("a", 3), ("b", 3), ("c", 1))]
    planned = Planned(FULL, waiting, max_evictions_per_minute=cap)
    plan = planned.engine.schedule(NOW, Feedback(evicted_lately=lately))
    assert "".join(nomination.pod.name for nomination in plan.nominations) == preemptors
    assert len(plan.evictions) == sum({"a": 3, "b": 3, "c": 1}[name] for name in preemptors)


def test_a_node_that_rejects_pods_comes_after_every_wish_and_every_victim():
    wish = {
        "nodeAffinity": {
            PREFERRED: [{"weight": 100, "preference": {"matchExpressions": [expression("fast", "Exists")]}}]
        }
    }
    cluster, shunned = [node("n0", gpu=1, fast="yes"), node("n1", gpu=1)], Feedback(failing_nodes=frozenset({"n0"}))
    plan = Planned(cluster, pods("p", 2, gpu=1, affinity=wish)).engine.schedule(NOW, shunned)
    assert [bind.node for bind in plan.binds] == ["n1", "n0"]
    running = [pod("cheap", gpu=1, on="n0"), pod("dear", gpu=1, on="n1", priority=5)]
    plan = Planned(cluster, running, pod("p", gpu=1, priority=9)).engine.schedule(NOW, shunned)
    assert [eviction.pod.name for eviction in plan.evictions] == ["dear"]


def test_a_waiting_member_cannot_protect_a_gang_that_runs():
    shield = gang("g", 1, part="shield", notes={"preemptible": "false"}, queue="a")
    cluster = [*nodes(1, gpu=2), queue("a", 1), queue("b", 2), *gang("g", 1, gpu=2, on="n0", queue="a"), *shield]
    assert Planned(cluster).reasons == {"shield-0": "OverLimit"}
    assert Planned(cluster, pod("p", gpu=2, queue="b")).evicted == ["g-0"]


@pytest.mark.parametrize(("lately", "in_the_way"), [(0, ["settling"]), (5, [])])
def test_a_gang_whose_bind_is_on_its_way_is_asked_to_make_way_only_for_a_preemptor_that_may_evict(lately, in_the_way):
    cluster = [
        *nodes(1, gpu=2),
        pod("runs", gpu=1, on="n0"),
        pod("settling", gpu=1, on="n0"),
        pod("p", gpu=2, priority=9),
    ]
    feedback = Feedback(binding={"default/settling"}, evicted_lately=lately)
    plan = Planned(cluster, max_evictions_per_minute=5).engine.schedule(NOW, feedback)
    assert (plan.evictions, [gang.name for gang in plan.in_the_way]) == ((), in_the_way)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("pauseEvictions: true\npauseEvictions: false", "line 2: `pauseEvictions` is given twice$"),
        ("pauseEvictions:", "line 1: pauseEvictions has no value"),
        ("pauseEvictions:true", "a space after each colon"),
    ],
)
def test_a_slip_in_the_settings_does_not_end_a_pause(text, problem):
    with pytest.raises(InputError, match=problem):
        parse_settings(text.encode(), Settings())


def test_daemons_without_gpus_are_not_counted_among_the_pods_that_stay():
    foreign = {"on": "n0", "schedulerName": "default-scheduler"}
    daemon = pod("daemon", cpu=1, owner=("DaemonSet", "d"), **foreign)
    planned = Planned(node("n0", gpu=4), daemon, pod("other", gpu=4, **foreign), pod("p", gpu=4, priority=9))
    assert planned.denials("p") == ["1 pod belongs to another scheduler"]
