"""Random histories: every job runs, within the machine, and no pass that is left out would have done anything."""

import math
from itertools import accumulate
from random import Random

from gangline.engine.api import Engine, Reasons
from gangline.model.settings import Settings
from gangline.simulate.replay import Replay
from gangline.simulate.report.series import runs
from tests.properties.seeds import for_seeds
from tests.support.builders import nodes, queue
from tests.support.replays import job, machine


def random_study(seed):
    rng = Random(seed)
    queues = [queue("a", 5, minRuntime=rng.choice(["0s", "2m"])), queue("b", 3)] if rng.random() < 0.4 else []
    on = machine(queues, gpus=8) if rng.random() < 0.5 else machine(queues, nodes(2, gpu=4))
    priorities, honesty = rng.choice([[0], [0], [0, 1]]), rng.choice([[1, 2], [1, 2, math.inf], [0.5, 2, math.inf]])
    jobs = [
        job(
            str(index),
            submit,
            runtime := 10 * rng.randint(1, 40),
            rng.choice([1, 1, 2, 3, 4, 6, 8]),
            declared=runtime * rng.choice(honesty),
            queue=rng.choice("ab"),
            priority=rng.choice(priorities),
        )
        for index, submit in enumerate(sorted(10 * rng.randint(0, 60) for _ in range(12)))
    ]
    return jobs, on, Settings(reserve_after=rng.choice([0, 60]), reserve_horizon=rng.choice([200, 9000])), 20


class Watched(Replay):
    """Before each step of the clock, asks a fresh engine whether it would have done anything meanwhile."""

    def _next_event(self):
        until = min(super()._next_event(), self._next_pass) - 1.5  # deadlines are given to the second
        for now in (self._now, (self._now + until) / 2, until) if self._now < until < math.inf else ():
            plan = Engine(self._engine.settings, self._engine.objects()).schedule(now, reasons=Reasons.NONE)
            assert (plan.binds, plan.evictions) == ((), ())
        return super()._next_event()


# In seed 37 two jobs overrun, in 41 one wins its room back, and in 228 a guess lapses.
@for_seeds(cost=8, also=(37, 41, 228), evicts=0.15)
def test_every_job_runs_after_its_submission_and_within_the_machine(seed):
    study = random_study(seed)
    history = Watched(*study).run()
    assert [life.job for life in history.lives] == study[0]
    spells = list(runs(history.lives))
    assert all(spell.life.job.submit <= spell.start <= spell.life.start for spell in spells)
    changes = sorted(x for s in spells for x in ((s.start, s.life.job.gpus), (s.end, -s.life.job.gpus)))
    assert max(accumulate(gpus for _, gpus in changes)) <= 8
    return {"evicts": len(spells) > len(history.lives)}
