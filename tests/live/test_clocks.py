"""The API server's time is "now", whatever this machine's clock says."""

import asyncio
import json
import math
import random
import subprocess
import sys
import time
from email.utils import formatdate
from unittest.mock import patch

import pytest

from gangline.formats.quantities import parse_time
from gangline.live import clock
from gangline.live.server_time import ServerTime
from tests.support.builders import NOW, node, pod
from tests.support.live import eventually, isolated_environment
from tests.support.virtual import FakeApi, on_virtual_time, scheduling

EPOCH = 1_800_000_000.37  # the server's time when the monotonic clock reads 0
SKEWS = [360, -360]


def answer(estimate, moment, offset=EPOCH, before=0.01, after=0.01):
    """An answer that arrives at this moment. Returns the estimate's error."""
    estimate.observe(math.floor(moment - after + offset), moment - after - before, moment)
    return estimate.at(moment) - (moment + offset)


def test_a_clock_that_agrees_with_the_server_is_never_corrected():
    estimate = ServerTime(EPOCH)
    assert {answer(estimate, step * 0.137) for step in range(500)} == {0}


@pytest.mark.parametrize("drift", [0, 5e-4, -5e-4])
@pytest.mark.parametrize("skew", [*SKEWS, 1.5, -1.5, 0.4])
def test_the_estimate_is_right_from_the_first_answer_and_never_runs_backwards(skew, drift):
    estimate, chance, moment, last = ServerTime(EPOCH + skew), random.Random(1), 0, 0
    estimate.at(0)
    assert abs(answer(estimate, 0)) < 1.02
    for _ in range(5000):
        moment += chance.choice([0.001, 0.1, 2]) * chance.random()
        before, after = (chance.choice([0.002] * 9 + [20]) for _ in range(2))
        error = answer(estimate, moment, EPOCH + drift * moment, before, after)
        assert abs(error) < 1.02
        assert last <= (last := estimate.at(moment))
    assert abs(error) < 0.1


def test_a_slow_first_answer_is_put_right_by_the_next():
    estimate = ServerTime(EPOCH + 360)
    assert answer(estimate, 30, after=30) < -29
    assert abs(answer(estimate, 30.1)) < 1.02


def test_after_a_failover_an_earlier_clock_is_followed_at_once_and_a_later_one_when_it_lasts():
    estimate = ServerTime(EPOCH)
    answer(estimate, 0)
    assert -1.02 < answer(estimate, 1, EPOCH - 360) <= 0
    assert [round(answer(estimate, moment) / 360) for moment in (2, 10, 16, 17, 18)] == [-1, -1, -1, 0, 0]


def test_between_servers_that_disagree_the_time_does_not_swing():
    estimate = ServerTime(EPOCH)
    for moment in range(100):
        answer(estimate, moment, EPOCH + 360 * (moment % 5 > 0))
        assert estimate.at(moment) == EPOCH + moment


@pytest.mark.parametrize(("step", "due"), [(0, 540), (360, 180), (-360, 900)])
@on_virtual_time
async def test_a_deadline_moves_with_a_step_of_the_servers_clock(step, due):
    api = FakeApi(node("n0", gpu=1), pod("low", gpu=1, on="n0"), pod("high", gpu=1, priority=10, age=60))
    with patch.object(clock, "now", lambda: NOW + clock.monotonic() + step * (clock.monotonic() > 10)):
        async with scheduling(api, eviction_delay=600):
            await asyncio.sleep(due + 5)
    assert api.times("delete") == [pytest.approx(due, abs=0.1)]


@pytest.fixture
def skewed(tmp_path):
    """Sets the wall clock of gangline's processes so far ahead, even as they run. Returns the command for one."""
    script = (
        "import os, runpy, time\n"
        f"real, skew = time.time, lambda: int(os.readlink({str(tmp_path / 'skew')!r}))\n"
        "time.time, time.time_ns = lambda: real() + skew(), lambda: int(time.time() * 1e9)\n"
        "runpy.run_module('gangline', run_name='__main__')"
    )

    def set_to(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").replace(tmp_path / "skew")
        return [sys.executable, "-c", script]

    return set_to


@pytest.fixture
def settings(cluster, tmp_path):
    """Fills the one node with a pod of low priority.

    Returns a function that writes the settings, and gives the flag.
    """
    cluster.create(node("n0", gpu=1), pod("low", gpu=1, on="n0"))
    eventually(cluster.running)

    def with_delay(delay):
        (tmp_path / "settings").write_text(f"evictionDelay: {delay}")
        return f"--config={tmp_path / 'settings'}"

    return with_delay


def deletes(proxy):
    return [path for method, path, body in proxy.requests if method == "DELETE" and "dryRun" not in body]


@pytest.mark.parametrize("skew", SKEWS)
def test_a_command_that_reads_a_cluster_plans_at_its_time(cluster, skewed, settings, skew):
    def output(*arguments):
        command = [*program, *arguments, f"--kubeconfig={cluster.plane.kubeconfig}", settings("5m")]
        done = subprocess.run(command, capture_output=True, text=True, env=isolated_environment(), timeout=120)
        assert f"seconds {'ahead of' if skew > 0 else 'behind'} the API server's" in done.stderr
        return done.stdout

    program, before = skewed(skew), time.time()
    cluster.create(pod("high", gpu=1, priority=10))
    assert json.loads(output("plan", "-o", "json"))["evictions"] == []
    assert before - 2 < parse_time(json.loads(output("snapshot", "-"))["capturedAt"]) < time.time() + 1


def test_a_fast_clock_evicts_nobody_early_not_even_after_a_step(cluster, proxy, run, skewed, settings):
    cluster.create(pod("high", gpu=1, priority=10))
    scheduler = run("--listen=127.0.0.1:0", settings("5m"), program=skewed(360))
    eventually(lambda: cluster.condition("high"))
    assert scheduler.metric("clock_skew_seconds") == pytest.approx(360, abs=10)
    skewed(3600)
    eventually(lambda: scheduler.log.count('event="clock skew"') == 2)
    cluster.create(pod("later"))
    eventually(lambda: "later" in cluster.bound())
    assert (deletes(proxy), cluster.condition("high")["reason"]) == ([], "Unschedulable")


@pytest.mark.parametrize("skew", SKEWS)
def test_a_deadline_fires_and_times_are_written_by_the_servers_clock(cluster, proxy, run, skewed, settings, skew):
    before, deleted = time.time(), []

    async def note_the_time(request, forward):
        deleted.extend([time.time()] * (request.method == "DELETE"))
        return await forward()

    proxy.intercept = note_the_time
    scheduler = run(settings("3s"), program=skewed(skew))
    eventually(lambda: "event=scheduling" in scheduler.log)
    cluster.create(pod("high", gpu=1, priority=10))
    created = parse_time(cluster.pods()["high"]["metadata"]["creationTimestamp"])
    eventually(lambda: "high" in cluster.bound() and cluster.events("high"))
    assert deleted[0] >= created + 3
    written = [event["eventTime"] for event in cluster.events("high")]
    for _, path, body in proxy.requests:
        if body and "/leases" in path:
            written.append(body["spec"]["renewTime"])
        elif body and path.endswith("/status"):
            written += filter(None, (each.get("lastTransitionTime") for each in body["status"].get("conditions", [])))
    assert [text for text in written if not before - 3 < parse_time(text) < time.time() + 1] == []


def test_after_a_failover_to_an_earlier_clock_deadlines_are_by_that_clock(cluster, proxy, run, settings):
    ahead = 360

    async def date(_, forward):
        response = await forward()
        if not response.prepared:
            response.headers["Date"] = formatdate(time.time() + ahead, usegmt=True)
        return response

    async def no_watch_is_dated_otherwise(request, forward):
        while ahead and "watch" in request.query:
            await asyncio.sleep(0.02)
        return await date(request, forward)

    proxy.intercept = no_watch_is_dated_otherwise
    scheduler = run("--listen=127.0.0.1:0", settings("5m"))
    eventually(lambda: scheduler.metric("clock_skew_seconds") < -350 and "event=scheduling" in scheduler.log)
    ahead = 0
    eventually(lambda: abs(scheduler.metric("clock_skew_seconds")) < 5)
    cluster.create(pod("high", gpu=1, priority=10))
    assert eventually(lambda: cluster.condition("high"))["reason"] == "Unschedulable"
    assert deletes(proxy) == []
