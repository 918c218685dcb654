"""The order over time: users and queues take turns, reservations do not leak, and runtimes are learnt."""

import json

import pytest

from gangline.formats.kubernetes.past_use import usage_summary_manifest
from gangline.model.past_use import MAX_ENTRIES, EndedRun, PastUse
from tests.engine.test_pass_budget import Live
from tests.support.builders import GPU, NOW, gang, node, nodes, pod, pods, queue, usage_summary
from tests.support.planning import Planned
from tests.support.replay import Replay

HOUR = 3600


def by(user, **notes):
    return {"notes": {"user": user} | {key.replace("_", "-"): value for key, value in notes.items()}}


def places(planned):
    found = planned.engine.places_in_line(NOW)
    return [gang.name for gang in sorted(found, key=lambda gang: found[gang].position)]


@pytest.mark.parametrize("waited", [120, HOUR, 20 * HOUR])
@pytest.mark.parametrize("held", [0, 4])
def test_a_flood_does_not_pass_another_users_only_job(waited, held):
    flood = pods("running", held, gpu=1, on="n0", **by("u1")), pods("flood", 9, gpu=1, age=waited, **by("u1"))
    planned = Planned(node("n0", gpu=held + 3), *flood, pod("only", gpu=2, **by("u2")))
    assert planned.count("only", "flood") == [1, 1]


def test_a_flood_beyond_a_live_passes_allowance_hides_nobody():
    flood = pods("flood", 9, gpu=1, age=120, **by("u1"))
    assert Live(node("n0", gpu=2), flood, pod("only", gpu=1, **by("u2")), gangs=3).step() == ["flood-0", "only"]


def test_priority_comes_before_the_user():
    urgent = pod("held", gpu=1, on="n0", priority=1, **by("u1")), pod("urgent", gpu=1, priority=1, **by("u1"))
    assert list(Planned(node("n0", gpu=2), *urgent, pod("old", gpu=1, age=HOUR, **by("u2"))).binds) == ["urgent"]


def test_the_places_in_line_follow_the_turns():
    work = pods("flood", 3, gpu=1, age=120, **by("u1")), pod("only", gpu=1, **by("u2"))
    assert places(Planned(node("n0"), *work)) == ["flood-0", "only", "flood-1", "flood-2"]
    started = Planned(node("n0", gpu=4), *work).plan.binds
    assert [each.pod.name for each in started] == ["flood-0", "only", "flood-1", "flood-2"]


def test_a_notebook_does_not_cost_its_user_the_reservation():
    running = pod("notebook", gpu=1, on="n1", **by("u1")), pod("r", gpu=2, on="n0", **by("u3"))
    waiting = pod("big", gpu=4, age=900, **by("u1")), pod("small", gpu=1, **by("u2"))
    planned = Planned(node("n0", gpu=4), node("n1", gpu=1), *running, *waiting)
    assert (planned.binds, places(planned)) == ({}, ["big", "small"])


@pytest.mark.parametrize(("held", "started"), [(6, 0), (3, 1)])
def test_reserved_room_goes_only_to_work_within_its_own_quota(held, started):
    running = [pod(f"r{i}", gpu=1, on=f"n{i % 2}", queue="a", notes={"max-runtime": "1h"}) for i in range(held)]
    waiting = gang("big", 16, gpu=1, queue="b", age=900), pods("small", 8, gpu=1, queue="a", age=800)
    small = Planned(nodes(2, gpu=8), queue("a", 4), queue("b", 4), running, *waiting).count("small")
    assert small == [started]


@pytest.mark.parametrize(("held", "started"), [(5, [0, 0]), (0, [1, 0])])
def test_room_is_kept_for_an_elastic_pod_above_its_share_and_is_then_its_own(held, started):
    cluster = node("n0", gpu=8), node("n1", gpu=4), queue("a", 0), queue("b", 0)
    running = pods("r", held, gpu=1, on="n0", queue="a"), pods("s", 3, gpu=1, on="n1", queue="a")
    head = gang("g", 1, 1, part="head", gpu=1, on="n1", queue="b", age=HOUR)
    waiting = gang("g", 1, 1, part="worker", gpu=8, queue="b", age=900), pods("small", 8, gpu=1, queue="a")
    assert Planned(*cluster, *running, head, *waiting).count("worker", "small") == started


def at_the_limit(small, **limit):
    running = pods("running", 2, gpu=1, on="n0", notes={"max-runtime": "1h"})
    return Planned(node("n0", gpu=16), queue("default", **limit), running, gang("big", 4, gpu=1, age=900), small)


@pytest.mark.parametrize("limit", [{"limit": 4}, {"userLimit": {GPU: 4}}])
def test_a_gang_that_waits_for_a_limit_reserves_it(limit):
    planned = at_the_limit(pod("small", gpu=1), **limit)
    assert planned.reasons == {f"big-{index}": "OverLimit" for index in range(4)} | {"small": "OverLimit"}
    assert "once the work ahead of it has started" in planned.message("small")
    for fields in ({"notes": {"max-runtime": "10m"}}, {"priority": 1}, {"priority": -1}, {"age": 999}):
        assert at_the_limit(pod("small", gpu=1, **fields), **limit).count("small") == [1]


def test_only_what_the_gang_needs_of_a_limit_is_kept_and_only_with_an_end_in_sight():
    assert at_the_limit(pods("small", 3, gpu=1), limit=5).count("small") == [1]
    assert at_the_limit(gang("small", 3, 1, gpu=1), limit=5).count("small") == [1]
    assert at_the_limit(pod("small", gpu=1, **by("other")), userLimit={GPU: 4}).count("small") == [1]
    service = pod("web", gpu=2, on="n0", owner=("ReplicaSet", "web"))
    planned = Planned(
        node("n0", gpu=16), queue("default", limit=4), service, pod("big", gpu=4, age=900), pod("s", gpu=1)
    )
    assert planned.count("s") == [1]


def gap(*waiting, running=None, **settings):
    """Half a node is in use for what is guessed to be another hour, and a gang has reserved all of it."""
    past = usage_summary({("slow", 2): 2 * HOUR, ("medium", 1): 3000})
    work = pod("r", gpu=2, on="n0", age=HOUR, **by("slow", **running or {})), pod("big", gpu=4, age=900, **by("slow"))
    return Planned(node("n0", gpu=4), past, *work, *waiting, **settings)


def test_a_guess_opens_a_guessed_gap_and_evicts_nobody():
    planned = gap(*(pod(user, gpu=1, **by(user)) for user in ("medium", "slow", "new")))
    assert (list(planned.binds), planned.evicted) == (["medium"], [])
    assert gap(pod("medium", gpu=1, **by("medium", preemptible="false"))).binds == {}


@pytest.mark.parametrize(("waited", "first"), [(900, "quick"), (4 * HOUR, "big")])
def test_a_gang_lets_short_work_pass_for_four_times_its_own_runtime(waited, first):
    past = usage_summary({("slow", 4): HOUR, ("quick", 1): 300})
    planned = Planned(
        node("n0", gpu=4), past, pod("big", gpu=4, age=waited, **by("slow")), pod("quick", gpu=1, **by("quick"))
    )
    assert (list(planned.binds), places(planned)[0]) == ([first], first)


@pytest.mark.parametrize(("waited", "started"), [(47 * HOUR, 1), (48 * HOUR, 0)])
def test_after_two_days_a_gap_is_opened_only_by_the_longest_of_the_last_runs(waited, started):
    past = usage_summary({("medium", 1): 3000})
    past["spec"]["runtimes"][0]["longestSeconds"] = 2 * HOUR
    work = pod("r", gpu=2, on="n0", age=HOUR), pod("big", gpu=4, age=waited), pod("medium", gpu=1, **by("medium"))
    assert Planned(node("n0", gpu=4), past, *work).count("medium") == [started]


@pytest.mark.parametrize(("waited", "started"), [(335 * HOUR, 1), (336 * HOUR, 0)])
def test_after_two_weeks_no_guess_opens_a_gap_since_a_user_can_keep_theirs_low(waited, started):
    past = PastUse().after(EndedRun("default", "u1", 1, 0, 0, seconds) for seconds in (24 * HOUR, *[20] * 30))
    work = pod("r", gpu=2, on="n0", age=HOUR), pod("big", gpu=4, age=waited), pod("long", gpu=1, **by("u1"))
    assert Planned(node("n0", gpu=4), usage_summary_manifest(past), *work).count("long") == [started]


def test_no_guess_has_a_part_in_a_promised_start():
    planned = gap(pod("medium", gpu=1, **by("medium")), running={"max_runtime": "2h"})
    assert (planned.binds, planned.plan.waiting[0].reserved.start) == ({}, NOW + HOUR)


@pytest.mark.parametrize(("order", "first"), [("learnt", "small"), ("age", "large")])
def test_what_is_guessed_shorter_goes_first_unless_the_order_is_by_age(order, first):
    past = usage_summary({("default", 2): HOUR, ("default", 1): 60})
    planned = Planned(node("n0", gpu=2), past, pod("large", gpu=2, age=99), pod("small", gpu=1), order=order)
    assert (list(planned.binds), places(planned)[0]) == ([first], first)


def test_of_equal_queues_the_one_that_has_used_less_lately_goes_first(tmp_path):
    cluster = node("n0", gpu=8), queue("red", 0), queue("blue", 0), usage_summary(recent={("red", "hopper"): 8 * HOUR})
    work = pod("older", gpu=8, queue="red", age=99), pod("younger", gpu=8, queue="blue")
    replay = Replay(tmp_path, *cluster, *work)
    assert (replay.started, "hopper" in replay.redacted) == (["younger"], False)


def test_runtimes_are_learnt_by_user_and_size_and_the_summary_stays_small():
    past = PastUse().after(
        [EndedRun("q", "ada", 8, 0, 0, 1000), EndedRun("q", "ada", 8, 0, 0, 100), EndedRun("q", "bo", 0, 0, 0, 5)]
    )
    guesses = [past.runtime_of(*kind).usual for kind in (("ada", 8), ("ada", 1), ("new", 1), ("new", 0))]
    assert (guesses, past.runtime_of("ada", 8).longest) == ([501.2, 501.2, 501.2, 5], 700)
    assert past.after([EndedRun("q", "ada", 8, 0, 0, 9, is_cut_short=True)]).runtimes == past.runtimes
    crowded = past.after(EndedRun("q", f"user-{index}", 1, 0, 0, 60) for index in range(2 * MAX_ENTRIES))
    assert (len(crowded.runtimes), len(crowded.recent)) == (MAX_ENTRIES, MAX_ENTRIES)


@pytest.mark.parametrize("letter", ["a", "<", "\x01", "名", "🙂"])
def test_no_names_make_the_summary_too_large_to_store(letter):
    names = (f"{index:04}{letter * length}" for length in (40, 249) for index in range(MAX_ENTRIES))
    past = PastUse().after(EndedRun("q" * 253, name, 1, NOW, NOW, NOW + 60) for name in names)
    stored = json.dumps(usage_summary_manifest(past), ensure_ascii=False).replace("<", "\\u003c").encode()
    assert (len(past.recent), len(stored) < 2**20) == (MAX_ENTRIES, True)
