"""Replays declared jobs."""

from gangline.engine.api import Engine
from gangline.model.settings import Settings
from gangline.model.traces import TraceJob
from gangline.simulate.machine import Machine
from gangline.simulate.replay import Replay
from tests.support.builders import flatten
from tests.support.planning import read


def job(name, submit, runtime, gpus, **fields):
    """It declares its true runtime, unless `declared` is given."""
    return TraceJob(name, 1, submit, runtime, gpus, **{"declared": runtime} | fields)


def machine(*manifests, gpus=None):
    files = Engine(Settings(), map(read, flatten(*manifests)))
    return Machine.pool(gpus, files) if gpus else Machine.of_nodes(files)


def replayed(on, *jobs, grace=30, checkpoint=0, **settings):
    return Replay(sorted(jobs, key=lambda each: each.submit), on, Settings(**settings), grace, checkpoint).run()


def starts(history):
    return {life.job.id: life.start for life in history.lives}
