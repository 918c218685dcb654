"""Expected starts, against what a replay of the same jobs then does."""

import itertools
import random

import pytest

from gangline.engine.api import Engine
from gangline.model.settings import Settings
from gangline.simulate.forecast import forecast
from tests.support.builders import NOW, gang, node, nodes, pod, pods, queue
from tests.support.planning import engine_of
from tests.support.replays import job, machine, replayed

HOUR = {"max-runtime": "1h"}


def future_of(engine, now=NOW, passes=10**6):
    """The meter counts passes."""
    return forecast(engine, engine.schedule(now), now, passes, itertools.count().__next__)


def starts_of(*manifests, **settings):
    return {key.name: start - NOW for key, start in future_of(engine_of(*manifests, **settings)).starts.items()}


@pytest.mark.parametrize("seed", range(12))
def test_it_is_exact_where_runtimes_are_declared_and_kept(seed):
    chance = random.Random(seed)
    cluster = machine(nodes(4, gpu=8), queue("a", quota=16), queue("b", quota=8), queue("c", quota=8))
    jobs = [
        job(
            f"{index:08}",
            0,
            chance.randrange(60, 9000),
            chance.choice([1, 1, 2, 4, 8, 16, 24]),
            queue=chance.choice("abc"),
            priority=chance.choice([0, 0, 5]),
        )
        for index in range(30)
    ]
    true = {life.job.id: life.lost[0].start if life.lost else life.start for life in replayed(cluster, *jobs).lives}
    waiting = [member for each in jobs for member in cluster.pods_for(each, each.id, "gangline", 0, 30)]
    engine = Engine(Settings(), [*cluster.nodes, *cluster.queues.values(), *waiting])
    assert {key.name: start for key, start in future_of(engine, 0).starts.items()} == true
    assert len(set(true.values())) > 5


def test_a_preemptor_starts_when_its_victim_has_had_its_own_grace():
    victim = pod("low", gpu=8, on="n", terminationGracePeriodSeconds=120)
    assert starts_of(node("n", gpu=8), victim, pod("high", gpu=8, priority=9)) == {"high": 120}


def test_a_pod_that_is_stopping_frees_its_room_when_it_is_due_and_a_stuck_one_never():
    assert starts_of(node("n", gpu=8), pod("old", gpu=8, on="n", deleted=20), pod("p", gpu=8)) == {"p": 20}
    assert starts_of(node("n", gpu=8), pod("old", gpu=8, on="n", deleted=-9000), pod("p", gpu=8)) == {}


def test_work_with_no_runtime_lasts_as_long_again():
    assert starts_of(node("n", gpu=8), pod("old", gpu=8, on="n", age=600), pod("p", gpu=8)) == {"p": 600}


def test_no_start_is_in_sight_behind_a_service_or_for_a_gang_that_is_too_large_or_lacks_members():
    service = pod("web", gpu=8, on="n0", owner=("ReplicaSet", "web"))
    waiting = gang("large", 2, gpu=8, notes=HOUR), gang("half", 1, minimum=2, gpu=1), pod("fits", gpu=8)
    assert starts_of(nodes(2, gpu=8), service, pod("a", gpu=8, on="n1", notes=HOUR), *waiting) == {"fits": 3540}


def test_with_too_few_passes_for_every_end_the_later_starts_are_rough_but_there():
    running = [pod(f"r{index}", gpu=1, on=f"n{index // 8}", age=50 * index, notes=HOUR) for index in range(64)]
    cluster = nodes(8, gpu=8), running, pods("w", 120, gpu=1, notes=HOUR)
    exact, rough = future_of(engine_of(*cluster)), future_of(engine_of(*cluster), passes=40)
    assert exact.rough_from is None
    assert rough.starts.keys() == exact.starts.keys()
    assert all(rough.starts[key] == start for key, start in exact.starts.items() if start <= rough.rough_from)
    assert max(abs(rough.starts[key] - start) for key, start in exact.starts.items()) < 300


def test_with_no_time_it_tells_only_who_starts_now():
    future = future_of(engine_of(node("n", gpu=1), pods("p", 2, gpu=1, notes=HOUR)), passes=0)
    assert (list(future.starts.values()), future.is_cut_short) == ([NOW], True)
