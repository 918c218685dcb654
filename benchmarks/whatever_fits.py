"""The plainest scheduler, as a yardstick: every waiting job that fits starts, the oldest first, with no quotas."""

import heapq
import math
from collections import deque
from collections.abc import Sequence

from gangline.model.traces import TraceJob
from gangline.simulate.history import Life


def whatever_fits(jobs: Sequence[TraceJob], nodes: Sequence[int]) -> list[Life]:
    """`nodes` has each one's GPUs. A job has the fewest pods that those allow, each on the fullest node with room."""
    coming, waiting, lives, free = deque(jobs), list[TraceJob](), list[Life](), list(nodes)
    ends: list[tuple[float, list[tuple[int, int]]]] = []
    while coming or waiting:
        now = min(ends[0][0] if ends else math.inf, coming[0].submit if coming else math.inf)
        assert now < math.inf, "a job is larger than the cluster"
        while ends and ends[0][0] <= now:
            for node, gpus in heapq.heappop(ends)[1]:
                free[node] += gpus
        while coming and coming[0].submit <= now:
            waiting.append(coming.popleft())
        left, idle = [], sum(free)
        for job in waiting:
            if job.gpus <= idle and (places := _take_room(job.gpus, free, max(nodes))):
                lives.append(Life(job, now))
                heapq.heappush(ends, (now + job.runtime, places))
                idle -= job.gpus
            else:
                left.append(job)
        waiting = left
    return lives


def _take_room(gpus: int, free: list[int], largest: int) -> list[tuple[int, int]]:
    """Each pod's node and GPUs, or nothing."""
    pods, after, places = math.ceil(gpus / largest), free.copy(), []
    for size in (gpus // pods + (index < gpus % pods) for index in range(pods)):
        fullest = min(((room, node) for node, room in enumerate(after) if room >= size), default=None)
        if fullest is None:
            return []
        after[fullest[1]] -= size
        places.append((fullest[1], size))
    free[:] = after
    return places
