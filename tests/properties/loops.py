"""The hunt for eviction loops: with steady demand, evictions must end.

python -m tests.properties.loops 50000    # so many small clusters, of each kind in turn, and without the audit
"""

import math
import sys
from random import Random

from msgspec.structs import replace

from gangline.engine.api import Engine, Reasons
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.properties.worlds import dated, limited, movable, tiny
from tests.support.builders import NOW
from tests.support.gpu_models import with_random_models
from tests.support.planning import read

_MOST_PASSES = 60  # before the cluster must be at rest
_MOST_LEAPS = 30  # in time, before it must stay at rest
_LEAPS = (700, 4000, 20_000)


def come_back(engine, pod, now):
    fresh = {"started": math.inf, "stalled": math.inf, "deleted": None, "disrupted": False, "evicted_by_us": False}
    engine.put(replace(pod, node="", created=now, **fresh))


def hunt(engine, plan_at, rng):
    """Runs the cluster until time changes nothing. Returns how many pods were evicted at once, and how many later.

    Whenever it is at rest, time leaps: waits grow, protections run out, and work that declared a runtime ends.
    """
    now, at_once = _come_to_rest(engine, plan_at, rng, NOW)
    later = quiet = 0
    for _ in range(_MOST_LEAPS):
        now += _LEAPS[quiet]
        for pod in _pods_on_nodes(engine):
            if pod.started + pod.policy.runtime <= now:
                engine.remove(Pod, pod.key)
        now, evicted = _come_to_rest(engine, plan_at, rng, now)
        later, quiet = later + evicted, 0 if evicted else quiet + 1
        if quiet == len(_LEAPS):
            return at_once, later
    raise AssertionError("evictions begin again whenever time has passed")


def _come_to_rest(engine, plan_at, rng, start):
    """Victims linger for a pass or two, and then come back as waiting pods, unless they were out of time."""
    evicted, ended = 0, set()
    for second in range(_MOST_PASSES):
        now = start + second
        plan = plan_at(now)
        evicted += len(plan.evictions)
        leaving = [pod for pod in _pods_on_nodes(engine) if pod.deleted is not None]
        if not (plan.binds or plan.evictions or leaving):
            return now, evicted
        engine.assume(plan, now)
        ended.update(each.pod.key for each in plan.evictions if each.reason == "OutOfTime")
        for pod in (pod for pod in leaving if rng.random() < 0.7):
            engine.remove(Pod, pod.key) if pod.key in ended else come_back(engine, pod, now)
    raise AssertionError("evictions never end")


def _pods_on_nodes(engine):
    return [item for item in engine.objects() if isinstance(item, Pod) and item.occupies]


def _evicts(seed):
    world = (tiny, lambda each: with_random_models(Random(seed), tiny(each)), dated, movable, limited)[seed % 5]
    manifests = world(seed // 5)
    engine = Engine(Settings(), map(read, manifests))
    return any(hunt(engine, lambda now: engine.schedule(now, reasons=Reasons.NONE), Random(seed)))


def main(count, first=0):
    evicting, looping = 0, []
    for seed in range(first, first + count):
        try:
            evicting += _evicts(seed)
        except AssertionError as error:
            looping.append(seed)
            print(f"seed {seed}: {error}", flush=True)
    print(f"{count} clusters: {evicting} evicted and came to rest, and {len(looping)} did not")
    return bool(looping)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
