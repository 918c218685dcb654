"""Declared histories on the virtual clock."""

import pytest

from gangline.model.gangs import Gang
from gangline.simulate.history import LostRun
from gangline.simulate.statistics import Waits, summarise
from tests.support.builders import node, nodes, queue
from tests.support.replays import job, machine, replayed, starts


def test_a_job_starts_the_moment_that_there_is_room():
    history = replayed(machine(gpus=4), job("a", 10, 100, 3), job("b", 20, 0, 2), job("c", 30, 5, 4))
    assert starts(history) == {"a": 10, "b": 110, "c": 110}


def test_a_stream_of_small_jobs_starves_a_large_one_only_until_it_reserves():
    stream = [job(f"s{index}", 50 * index, 100, 1) for index in range(40)]
    assert starts(replayed(machine(gpus=3), *stream, job("big", 1, 10, 3), reserve_after=600))["big"] == 700
    assert starts(replayed(machine(gpus=3), *stream, job("big", 1, 10, 3), reserve_after=9999))["big"] == 2050


def test_an_evicted_job_keeps_its_gpus_for_the_grace_period_and_begins_again():
    history = replayed(machine(nodes(2, gpu=2)), job("low", 0, 1000, 4), job("high", 100, 50, 3, priority=1))
    assert starts(history) == {"low": 180, "high": 130}
    assert history.lives[0].lost == (LostRun(0, 130, history.lives[0].lost[0].reason),)
    summary = summarise(history.lives, 4)
    assert (summary.evictions_by_reason, summary.overall.gpu_hours_lost) == ({"Preempted": 1}, 4 * 130 / 3600)
    assert (summary.utilisation, summary.useful_utilisation) == pytest.approx((4670 / 4720, 4150 / 4720))


def test_an_eviction_does_not_cost_a_job_its_place_in_line():
    jobs = job("old", 0, 100, 1), job("young", 1, 100, 1), job("high", 10, 10, 1, priority=1)
    assert starts(replayed(machine(gpus=1), *jobs, grace=0)) == {"high": 10, "old": 20, "young": 120}


@pytest.mark.parametrize(
    ("borrower", "settings", "start"),
    [
        (queue("b", 0), {}, 130),
        (queue("b", 0, minRuntime="5m"), {}, 330),
        (queue("b", 0), {"eviction_delay": 60}, 190),
        (queue("b", 0), {"pause_evictions": True}, 1000),
    ],
)
def test_a_queue_reclaims_as_soon_as_it_may(borrower, settings, start):
    on = machine(queue("a", 2, namespaces=["elsewhere"]), borrower, gpus=2)
    jobs = job("borrower", 0, 1000, 2, queue="b"), job("owner", 100, 10, 2, queue="a")
    assert starts(replayed(on, *jobs, **settings))["owner"] == start


def test_the_cap_on_evictions_runs_on_the_virtual_clock():
    jobs = [job(f"{priority}{name}", priority, 500, 1, priority=priority) for priority in (0, 1) for name in "ab"]
    found = starts(replayed(machine(gpus=2), *jobs, grace=0, max_evictions_per_minute=1))
    assert (found["1a"], found["1b"]) == (1, 61)


def test_work_that_fills_a_gap_and_overruns_is_evicted():
    jobs = job("first", 0, 1000, 1), job("big", 1, 10, 2), job("liar", 700, 5000, 1, declared=200)
    history = replayed(machine(gpus=2), *jobs)
    assert (starts(history)["big"], summarise(history.lives, 2).evictions_by_reason) == (1030, {"Overran": 1})


def test_nodes_fragment_where_a_pool_does_not():
    jobs = job("a", 0, 10, 3), job("b", 0, 10, 3), job("c", 0, 10, 2)
    assert starts(replayed(machine(gpus=8), *jobs))["c"] == 0
    assert starts(replayed(machine(nodes(2, gpu=4)), *jobs))["c"] == 10
    assert starts(replayed(machine(nodes(2, gpu=4)), *jobs[:2], job("c", 0, 10, 2, pods=2)))["c"] == 0


def test_a_job_is_cut_into_pods_that_unlike_nodes_can_take():
    on = machine(node("large", gpu=8, taints=["gpu:NoSchedule"]), nodes(2, gpu=4), node("off", gpu=8, cordoned=True))
    assert (on.gpus, starts(replayed(on, job("all", 0, 10, 16), job("odd", 0, 10, 15)))) == (16, {"all": 0, "odd": 10})


def test_jobs_that_could_never_start_are_explained_and_hold_up_nobody():
    on = machine(nodes(2, gpu=4), queue("small", limit=1))
    jobs = job("huge", 0, 1, 9), job("wide", 0, 1, 8, pods=1), job("over", 0, 1, 2, queue="small"), job("ok", 900, 1, 8)
    history = replayed(on, *jobs)
    assert starts(history) == {"ok": 900}
    assert [skipped.reason for skipped in history.unplayed] == [
        "larger than the machine's 8 GPUs",
        "a pod larger than any node's 4 GPUs",
        "it could never start, as OverLimit",
    ]


def test_figures_by_queue_and_size():
    history = replayed(
        machine(gpus=4), job("a", 0, 100, 4, queue="10"), job("b", 0, 2, 3, queue="9"), job("c", 2, 8, 1)
    )
    summary = summarise(history.lives, 4)
    assert (list(summary.by_queue), list(summary.by_size)) == (["9", "10", "default"], ["1", "3-4"])
    assert summary.by_size["3-4"].wait_seconds == Waits(mean=50, median=50, p95=95, longest=100, weighted=100 * 6 / 406)
    assert summary.overall.mean_bounded_slowdown == pytest.approx((1 + 10.2 + 10.6) / 3)


def test_two_jobs_that_overrun_do_not_evict_each_other_for_ever():
    jobs = job("a", 0, 2000, 1, declared=1000), job("b", 0, 2000, 1, declared=1000)
    history = replayed(machine(gpus=1), *jobs)
    assert [(life.start, len(life.lost)) for life in history.lives] == [(2062, 1), (4062, 1)]


def test_work_that_overruns_within_its_quota_wins_its_room_back_only_once():
    on = machine(queue("a", 1), queue("b", 1), gpus=2)
    history = replayed(on, job("big", 0, 10, 2, queue="a"), job("late", 0, 2000, 1, queue="b", declared=1000))
    assert [(life.start, len(life.lost)) for life in history.lives] == [(3031, 0), (1031, 1)]


def test_a_loop_of_evictions_would_not_keep_the_replay_from_ending(monkeypatch):
    monkeypatch.setattr(Gang, "may_have_retried", lambda gang, member: False)
    history = replayed(machine(gpus=1), job("a", 0, 2000, 1, declared=1000), job("b", 0, 2000, 1, declared=1000))
    assert (list(starts(history)), history.unplayed[0].reason[:8]) == (["b"], "given up")
