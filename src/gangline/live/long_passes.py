"""Says in the log for which gangs a pass ran long, or left others to the next."""

import heapq
import math
from collections.abc import Collection, Mapping
from operator import itemgetter

from gangline.engine.api import PassBudget
from gangline.live import clock, metrics
from gangline.live.logs import log
from gangline.model.pods import GangId

_LONG_SECONDS = 0.5
_BETWEEN_LINES_SECONDS = 10
_NAMED = 5


class LongPasses:
    """Writes at most a line in ten seconds, since such passes come in runs."""

    def __init__(self) -> None:
        self._logged_at = -math.inf

    def record(self, seconds: float, budget: PassBudget, withheld: Collection[GangId]) -> None:
        metrics.UNREACHED_GANGS.set(budget.unreached.total())
        now = clock.monotonic()
        if (seconds < _LONG_SECONDS and not budget.unreached) or now < self._logged_at + _BETWEEN_LINES_SECONDS:
            return
        self._logged_at = now
        log.info(
            "long pass",
            seconds=round(seconds, 2),
            searched=len(budget.spent_on),
            left_to_the_next=budget.unreached.total(),
            left_in=",".join(f"{name}:{count}" for name, count in budget.unreached.most_common(_NAMED)),
            withheld=",".join(map(str, heapq.nsmallest(_NAMED, withheld))),
            slowest=_most_spent(budget.spent_on),
            namespaces=_most_spent(budget.spent_by_namespace),
        )


def _most_spent(spent: Mapping[GangId, float] | Mapping[str, float]) -> str:
    most = heapq.nlargest(_NAMED, [(seconds, str(name)) for name, seconds in spent.items()], key=itemgetter(0))
    return ",".join(f"{name}:{seconds * 1000:.0f}ms" for seconds, name in most)
