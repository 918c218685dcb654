"""The UsageSummary as the engine reads it: a guessed runtime for each gang, and recent use at one time."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property

from gangline.model.gangs import Gang
from gangline.model.past_use import PastUse
from gangline.model.pods import GangId, Pod

SHORT = 1800  # seconds. Work that is guessed to end within them gains most from going first, and delays others least.
_RUNTIMES_YIELDED = 4

UserAndSize = tuple[str, int]


class GangSizes:
    """Each gang's GPUs, by which runtimes are learnt."""

    def __init__(self, gpus_of: Callable[[Pod], int]) -> None:
        self._gpus_of = gpus_of
        self._last: dict[GangId, tuple[Gang, int]] = {}

    def of(self, gang: Gang) -> int:
        known = self._last.get(gang.id)
        if known is None or known[0] is not gang:
            known = self._last[gang.id] = gang, sum(map(self._gpus_of, (*gang.running, *gang.schedulable)))
        return known[1]

    def keep_at_most(self, count: int) -> None:
        if len(self._last) > count:
            self._last.clear()


class Learnt:
    """One value of the summary. Only comparisons are made of recent use, so the time need not be the present."""

    def __init__(self, past: PastUse, sizes: GangSizes) -> None:
        self.past, self._sizes = past, sizes

    def kind_of(self, gang: Gang) -> UserAndSize | None:
        """What its runtime is guessed by. None if there is no guess."""
        has_none = not self.past.runtimes or gang.policy.is_service
        return None if has_none else (gang.user, self._sizes.of(gang))

    def guess_for(self, kind: UserAndSize | None) -> float:
        found = self.past.runtime_of(*kind) if kind else None
        return found.usual if found else math.inf

    def runtime_of(self, gang: Gang) -> float:
        """The guess, which is infinite if there is none."""
        return self.guess_for(self.kind_of(gang))

    def cost_of(self, gang: Gang) -> float:
        """What short work is ordered by: its expected GPU-seconds or, with no guess, its declared runtime."""
        guess, declared = self.runtime_of(gang), gang.policy.runtime
        return declared if guess == math.inf else min(guess, declared) * max(self._sizes.of(gang), 1)

    def longest_of(self, gang: Gang) -> float:
        """The cautious guess: the longest of the last few such runs."""
        found = self.past.runtime_of(*kind) if (kind := self.kind_of(gang)) else None
        return found.longest if found else math.inf

    def is_short(self, gang: Gang) -> bool:
        """Whether it declares no runtime, and is guessed to be short."""
        return gang.policy.runtime == math.inf and self.runtime_of(gang) <= SHORT

    def yields_until(self, gang: Gang, horizon: float) -> float:
        """Until when a gang that has waited longest lets short work go first, which costs a long one little."""
        guess = self.runtime_of(gang) if gang.policy.runtime == math.inf else math.inf
        return gang.waits_since + min(_RUNTIMES_YIELDED * guess, horizon) if guess < math.inf else -math.inf

    def use_by(self, queue: str, user: str) -> float:
        recent = self.past.recent.get((queue, user))
        return recent.at(self._time) if recent else 0

    @cached_property
    def use_by_queue(self) -> Counter[str]:
        sums = Counter[str]()
        for (queue, _), recent in self.past.recent.items():
            sums[queue] += round(recent.at(self._time))
        return sums

    @cached_property
    def _time(self) -> float:
        return max(each.time for each in self.past.recent.values())
