"""Crashes, outages, second writers and the retention."""

import asyncio
from random import Random
from unittest.mock import patch

import pytest
from sqlalchemy import func, select

from gangline.formats.errors import InputError
from gangline.formats.kubernetes.kinds import POD
from gangline.history import schema
from gangline.history.database import DatabaseError
from gangline.history.hours import DAY
from gangline.history.writer import ReplacedError
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW, gang, pod
from tests.support.recording import HOUR, ended, reclaimed, recorded_in


def test_a_restart_finds_what_ended_meanwhile_and_reports_the_gap(history):
    stays, finishes, vanishes = (pod(name, gpu=1, on="h", age=0) for name in ("stays", "finishes", "vanishes"))
    history.put(stays, finishes, vanishes).at(HOUR).tick().kill()
    history.put(ended(finishes, 2 * HOUR), ended(pod("within", gpu=1, on="h", age=-2 * HOUR), 3 * HOUR))
    history.remove(vanishes).at(4 * HOUR)
    assert history.gaps() == [(HOUR, 4 * HOUR)]  # while nothing records
    history.start().tick().at(5 * HOUR).tick()
    assert [(run.gang, run.outcome, (run.ended - NOW) / HOUR) for run in history.runs()] == [
        ("vanishes", "Unknown", 1),
        ("finishes", "Completed", 2),
        ("within", "Completed", 3),
    ]
    assert (history.hours(), history.gaps()) == ({"default": 5 + 2 + 1 + 1}, [(HOUR, 4 * HOUR)])


def test_a_broken_watch_is_a_gap_too(history):
    history.put(one := pod("one", gpu=1, on="h", age=0)).at(100).tick()
    history.cluster.set_in_sync(POD.path, False)
    history.at(500).tick().at(900).remove(one).cluster.set_in_sync(POD.path, True)
    history.tick()
    assert [(run.outcome, run.ended - NOW) for run in history.runs()] == [("Unknown", 100)]
    assert history.gaps() == [(100, 900)]


def test_a_write_whose_answer_is_lost_counts_once(history):
    history.put(one := pod("one", gpu=1, on="h", age=0)).tick().at(HOUR).put(reclaimed(one, HOUR)).remove(one)
    store, writer = history.writer.store, history.writer

    def store_and_fail(batch):
        before = writer._batch
        store(batch)
        writer._batch = before
        raise DatabaseError("the connection was lost")

    with patch.object(writer, "store", store_and_fail), pytest.raises(DatabaseError):
        history.tick()
    history.tick().at(2 * HOUR).tick()
    assert (len(history.runs()), history.hours(), count(history, schema.evictions)) == (1, {"default": 1}, 1)


def test_nothing_is_lost_while_postgres_is_down(postgres):
    with recorded_in(postgres.new_database()) as history:
        history.start().tick()
        postgres.stop()
        try:
            for hour in (0, 1):
                history.at(hour * HOUR).put(one := pod(f"p{hour}", gpu=1, on="h", age=-hour * HOUR))
                with pytest.raises(DatabaseError):
                    history.at((hour + 1) * HOUR).remove(one).tick()
        finally:
            postgres.start()
        history.tick().tick()
        assert ([run.gang for run in history.runs()], history.hours()) == (["p0", "p1"], {"default": 2})
        assert history.gaps() == []


def test_a_second_recorder_takes_over_and_the_first_writes_no_more(history):
    history.put(pod("one", gpu=1, on="h", age=0)).at(HOUR).tick()
    first = history.recorder
    history.start().at(2 * HOUR)
    with pytest.raises(ReplacedError):
        asyncio.run(first.tick())
    assert history.tick().hours() == {"default": 2}


def test_another_clusters_history_is_refused(history):
    with pytest.raises(InputError, match="another cluster's history"):
        history.start(cluster="two")


def test_the_retention_removes_what_is_old_and_is_remembered(history):
    old, kept, lasting = (pod(name, gpu=1, on="h", age=0) for name in ("old", "kept", "lasting"))
    history.start(retention=10 * DAY).put(old, kept, lasting).tick()
    history.at(DAY).put(ended(reclaimed(old, DAY), DAY, "Failed")).tick()
    history.at(15 * DAY).put(ended(kept, 15 * DAY)).tick().at(20 * DAY).tick()
    for _ in range(2):  # a pod that is still shown does not come back with a restart
        assert ([run.gang for run in history.runs()], count(history, schema.evictions)) == (["kept"], 0)
        assert history.hours() == {"default": (5 + 10) * 24}
        history.start().tick()
    history.at(30 * DAY).tick().remove(old, lasting).tick()
    assert [(run.gang, run.gpu_seconds / DAY) for run in history.runs()] == [("lasting", 30)]


def count(history, table):
    with history.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


@for_seeds(cost=10, restarts=0.9, ends_unwatched=0.5)
def test_no_crash_loses_or_doubles_what_the_cluster_still_shows(seed, tmp_path):
    random, events, expected = Random(seed), [], {}
    for index in range(12):
        start, size, gpus = random.randrange(20 * HOUR), random.randint(1, 3), random.randint(1, 8)
        pods = gang(f"g{index}", size, gpu=gpus, on=random.choice("hl"), age=-start)
        ends = [start + random.randrange(1, 30 * HOUR) for _ in pods]
        events += [(start, pods), *((end, [ended(each, end)]) for each, end in zip(pods, ends, strict=True))]
        expected[f"g{index}"] = size * gpus, NOW + start, NOW + max(ends), sum(gpus * (end - start) for end in ends)
    restarts = ends_unwatched = 0
    with recorded_in(str(tmp_path / f"{seed}.db")) as history:
        history.start()
        for time, pods in sorted(events, key=lambda event: event[0]):
            history.at(time).put(pods)
            ends_unwatched += not history.recorder and pods[0]["status"]["phase"] == "Succeeded"
            if random.random() < 0.6:
                history.tick()
            if random.random() < 0.3:
                restarts += not history.recorder
                history.kill() if history.recorder else history.start()
        runs = history.at(60 * HOUR).start().tick().runs()
        assert sorted((run.gang, (run.gpus, run.started, run.ended, run.gpu_seconds)) for run in runs) == sorted(
            expected.items()
        )
        for since, until in ((0, 61), sorted(random.sample(range(50), 2))):
            first, last = NOW + since * HOUR, NOW + until * HOUR
            overlaps = (
                (min(NOW + end, last) - max(expected[name][1], first), int(_gpus_of(each)))
                for end, (each, *_) in events
                if each["status"]["phase"] == "Succeeded" and (name := each["metadata"]["labels"]["job"])
            )
            hours = sum(max(seconds, 0) * gpus for seconds, gpus in overlaps) / HOUR
            assert sum(history.hours(since=first, until=last).values()) == pytest.approx(hours)
    return {"restarts": restarts, "ends_unwatched": ends_unwatched}


def _gpus_of(manifest):
    return manifest["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"]
