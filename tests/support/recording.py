"""The recorder of `serve` on declared manifests, with a real database and a clock that the test sets."""

import asyncio
import copy
import json
from contextlib import contextmanager
from unittest.mock import patch

from gangline.engine.api import Engine
from gangline.history import queries
from gangline.history.database import Database
from gangline.history.queries import Search
from gangline.history.writer import Writer
from gangline.live import clock
from gangline.live.informers import Informer
from gangline.model.settings import Settings
from gangline.serve.recorder import Recorder
from gangline.serve.watched import WatchedCluster
from tests.support.builders import MODEL, NOW, flatten, kind_of, node, stamp

HOUR = 3600


def ended(manifest, at, phase="Succeeded"):
    state = {"terminated": {"finishedAt": stamp(at), "exitCode": int(phase == "Failed")}}
    status = {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
    return manifest | {"status": manifest["status"] | status}


def deleted(manifest, at, grace=30):
    deletion = {"deletionTimestamp": stamp(at + grace), "deletionGracePeriodSeconds": grace}
    return manifest | {"metadata": manifest["metadata"] | deletion}


def evicted(manifest, at, message, reason="PreemptionByScheduler"):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
    return deleted(manifest, at) | {"status": manifest["status"] | {"conditions": [condition]}}


def reclaimed(manifest, at, gang="ml/big", queue="b"):
    words = f"reclaimed for gang {gang} of queue {queue}, which is within its quota; 1 GPU-hours of work are lost"
    return evicted(manifest, at, f"gangline: {words}")


class Recorded:
    """Times are seconds from the builders' NOW. The cluster has the nodes `h` and `l`, of two models."""

    def __init__(self, place):
        self.place, self.time, self.database, self.recorder = place, 0, Database(place, writes=True), None
        self._objects = {}
        self.database.upgrade()
        self.put(node("h", gpu=64, **{MODEL: "H100"}), node("l", gpu=64, **{MODEL: "L4"}))

    def start(self, retention=None, cluster="one"):
        self.cluster, self.writer = WatchedCluster(Engine(Settings())), Writer(self.database, cluster, retention)
        self.recorder, self._informers = Recorder(self.cluster, self.writer), {}
        self.put(*self._objects.values())
        asyncio.run(self.recorder.take_over())
        return self

    def kill(self):
        """What it has not stored is lost."""
        self.recorder = None

    def at(self, time):
        self.time = time
        return self

    def put(self, *manifests):
        for manifest in copy.deepcopy(flatten(*manifests)):
            self._objects[_key(manifest)] = manifest
            if self.recorder:
                self._informer(manifest).put(json.dumps(manifest).encode())
        return self

    def remove(self, *manifests):
        for manifest in flatten(*manifests):
            del self._objects[_key(manifest)]
            if self.recorder:
                self._informer(manifest).delete(json.dumps(manifest).encode())
        return self

    def tick(self):
        if self.recorder:
            asyncio.run(self.recorder.tick())
        return self

    def runs(self, **search):
        """The first first."""
        return queries.finished_runs(self.database, Search(**search), 10_000)[::-1]

    def hours(self, *by, **search):
        sums = queries.usage(self.database, Search(**search), by or ["queue"])
        return {names if len(names) > 1 else names[0]: round(seconds / HOUR, 6) for names, seconds in sums}

    def gaps(self):
        found = queries.coverage(self.database, Search(), NOW + self.time)
        return [(gap.since - NOW, gap.until - NOW) for gap in found.gaps]

    def _informer(self, manifest):
        return self._informers.setdefault(kind := kind_of(manifest), Informer(kind, self.cluster))


def _key(manifest):
    return manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


@contextmanager
def recorded_in(place):
    recorded = Recorded(place)
    with patch.multiple(clock, now=lambda: NOW + recorded.time, monotonic=lambda: recorded.time):
        try:
            yield recorded
        finally:
            recorded.database.close()
