"""A last defence: gangs that keep evicting each other are stopped from evicting.

The rules let evictions end whenever demand is steady. Something outside them, such as a controller that raises its
pods' priority each time, can still make a loop.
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
    """What stays the same when an evicted pod is made anew. A lone pod may come back under another name."""
    gang = pod.membership.gang
    return pod.controller if gang.is_lone and pod.controller else gang


class LoopBreaker:
    def __init__(self) -> None:
        self._evictions: deque[tuple[float, Hashable, Hashable]] = deque(maxlen=_MAX_REMEMBERED)
        self._until: dict[Hashable, float] = {}

    def record(self, taker: Pod, evictions: Sequence[Eviction], now: float) -> bool:
        """Tells whether this has set the brake."""
        while self._evictions and self._evictions[0][0] < now - WINDOW_SECONDS:
            self._evictions.popleft()
        ours = identity(taker)
        # Evicting the same gang again is a new round only if the taker has itself been evicted in between.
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
        self._until = {key: until for key, until in self._until.items() if until > now}
        if not self._until:
            return frozenset()
        return frozenset(gang.id for gang in waiting if identity(gang.waiting()[0]) in self._until)

    @property
    def gangs(self) -> int:
        return len(self._until)


def _reached(start: Hashable, edges: list[tuple[Hashable, Hashable]]) -> set[Hashable]:
    """In one step or more."""
    reached: set[Hashable] = set()
    frontier = {start}
    while frontier:
        frontier = {b for a, b in edges if a in frontier} - reached
        reached |= frontier
    return reached
