"""Detects gangs that keep evicting each other, and stops them from evicting.

Under the preemption policy, evictions end whenever demand is steady. Something outside it, such as a controller that
raises its pods' priority each time, can still make a loop.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile

from gangline.model.gangs import Gang
from gangline.model.plans import Eviction
from gangline.model.pods import GangId, Pod

WINDOW_SECONDS = 1800
_ROUNDS = 2  # how often each must have evicted the next
_MAX_REMEMBERED = 20_000


def identity(pod: Pod) -> Hashable:
    """A key that stays the same when an evicted pod is recreated. A lone pod may come back under another name."""
    gang = pod.membership.gang
    return pod.controller if gang.is_lone and pod.controller else gang


class LoopBreaker:
    """The evictions of the last 30 minutes, as a graph of who evicted whom.

    The gangs on a repeated cycle are blocked.
    """

    def __init__(self) -> None:
        self._evictions: deque[tuple[float, Hashable, Hashable]] = deque(maxlen=_MAX_REMEMBERED)
        self._until: dict[Hashable, float] = {}

    def record(self, preemptor: Pod, evictions: Sequence[Eviction], now: float) -> bool:
        """Adds one preemptor's evictions. Returns whether they close a loop, whose gangs are then blocked."""
        while self._evictions and self._evictions[0][0] < now - WINDOW_SECONDS:
            self._evictions.popleft()
        ours = identity(preemptor)
        # Evicting the same gang again is a new round only if the preemptor has itself been evicted in between.
        this_round = {
            b for _, a, b in takewhile(lambda entry: entry[2] != ours, reversed(self._evictions)) if a == ours
        }
        self._evictions += (
            (now, ours, victim) for victim in {identity(e.pod) for e in evictions} - this_round - {ours}
        )
        if not any(victim == ours for _, _, victim in self._evictions):
            return False
        repeated = [pair for pair, count in Counter((a, b) for _, a, b in self._evictions).items() if count >= _ROUNDS]
        loop = _reached(ours, repeated) & _reached(ours, [(b, a) for a, b in repeated])
        self._until |= dict.fromkeys(loop, now + WINDOW_SECONDS)
        return bool(loop)

    def blocked(self, waiting: Iterable[Gang], now: float) -> frozenset[GangId]:
        """The waiting gangs that may evict nobody now."""
        self._until = {key: until for key, until in self._until.items() if until > now}
        if not self._until:
            return frozenset()
        return frozenset(gang.id for gang in waiting if identity(gang.waiting()[0]) in self._until)

    @property
    def gangs(self) -> int:
        return len(self._until)


def _reached(start: Hashable, edges: list[tuple[Hashable, Hashable]]) -> set[Hashable]:
    """The vertices that can be reached from `start` in one step or more."""
    reached: set[Hashable] = set()
    frontier = {start}
    while frontier:
        frontier = {b for a, b in edges if a in frontier} - reached
        reached |= frontier
    return reached
