"""What the report's charts are drawn from."""

import numpy as np

from gangline.model.plans import EvictionReason
from gangline.simulate.history import Life, LostRun
from gangline.simulate.report import series
from tests.support.replays import job


def test_use_and_waiting_are_averaged_between_edges():
    lives, edges = [Life(job("a", 0, 10, 4), 20, (LostRun(5, 10, EvictionReason.PREEMPTED),))], np.arange(0.0, 41, 10)
    assert series.mean_gpus(series.runs(lives), edges).tolist() == [2, 0, 4, 0]
    assert series.mean_gpus(series.waits(lives), edges).tolist() == [2, 4, 0, 0]


def test_a_run_takes_the_lowest_lanes_that_are_free():
    lives = [Life(job("a", 0, 10, 1), 0), Life(job("b", 0, 20, 1), 0), Life(job("c", 0, 5, 3), 10)]
    lives.append(Life(job("d", 0, 5, 4), 20))
    lanes = [(spell.life.job.id, low, high) for spell, low, high in series.stacked(lives, 4)]
    assert lanes == [("a", 0, 1), ("b", 1, 2), ("c", 0, 1), ("c", 2, 4), ("d", 0, 4)]
