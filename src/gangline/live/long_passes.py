"""Says in the log for which gangs a pass ran long, or left others to the next."""

import heapq
import math
from operator import itemgetter

from gangline.engine.api import PassBudget
from gangline.live import clock, metrics
from gangline.live.logs import log

_LONG_SECONDS = 0.5
_BETWEEN_LINES_SECONDS = 60
_GANGS_NAMED = 5


class LongPasses:
    """Writes at most a line a minute, since such passes come in runs."""

    def __init__(self) -> None:
        self._logged_at = -math.inf

    def record(self, seconds: float, budget: PassBudget) -> None:
        metrics.UNREACHED_GANGS.set(budget.unreached)
        now = clock.monotonic()
        if (seconds < _LONG_SECONDS and not budget.unreached) or now < self._logged_at + _BETWEEN_LINES_SECONDS:
            return
        self._logged_at, slowest = now, heapq.nlargest(_GANGS_NAMED, budget.spent_on.items(), key=itemgetter(1))
        log.info(
            "long pass",
            seconds=round(seconds, 2),
            searched=len(budget.spent_on),
            left_to_the_next=budget.unreached,
            slowest=",".join(f"{gang}:{spent * 1000:.0f}ms" for gang, spent in slowest),
        )
