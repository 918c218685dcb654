"""Use by the hour, the day and the week, so that summing a year reads few rows. Days and weeks are UTC's."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from gangline.history.records import Account

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
LENGTHS = HOUR, DAY, WEEK
A_MONDAY = 4 * DAY  # periods are counted from here


def start_of(time: float, length: int) -> int:
    """The start of the period of this length that has this time."""
    return int(time - A_MONDAY) // length * length + A_MONDAY if time >= A_MONDAY else 0


def end_of(time: float, length: int) -> int:
    """The first start of a period at or after this time."""
    start = start_of(time, length)
    return start if start == time else max(start + length, A_MONDAY)


def covering(since: int, until: int, longest: int = WEEK) -> Iterator[tuple[int, int, int]]:
    """The fewest periods that make up these whole hours: ranges of them, each with its periods' length first."""
    if longest == HOUR:
        yield from [(HOUR, since, until)] * (since < until)
        return
    shorter, first, last = LENGTHS[LENGTHS.index(longest) - 1], end_of(since, longest), start_of(until, longest)
    if first >= last:
        yield from covering(since, until, shorter)
    else:
        yield from (*covering(since, first, shorter), (longest, first, last), *covering(last, until, shorter))


class Meter:
    """Counts GPU-seconds. It is told of starts and ends late, even from before the time that it has counted to."""

    def __init__(self, until: float) -> None:
        self.until = until
        self._held: dict[Account, float] = {}  # GPUs, as counted
        self._changes: dict[Account, list[tuple[float, float]]] = defaultdict(list)

    def change(self, account: Account, time: float, gpus: float) -> None:
        """From this time on, the account holds so many GPUs more, or fewer."""
        if gpus:
            self._changes[account].append((time, gpus))

    def take(self, until: float, kept_since: float) -> dict[tuple[int, int, Account], float]:
        """Counts up to this time. Returns what to add to each period, which is negative for an end that came late."""
        use: dict[tuple[int, int, Account], float] = defaultdict(float)
        until = max(until, self.until)
        for account in self._held.keys() | self._changes.keys():
            steps = [(self.until, self._held.pop(account, 0)), *self._changes.pop(account, ()), (until, 0)]
            held = 0.0
            for (time, gpus), (next_time, _) in pairwise([*sorted(steps), (until, 0)]):
                if held := round(held + gpus, 6):
                    for hour, seconds in _by_hour(max(time, kept_since), min(next_time, until)):
                        for length in LENGTHS:
                            use[length, start_of(hour, length), account] += held * seconds
            if held:
                self._held[account] = held
        self.until = until
        return use


def _by_hour(since: float, until: float) -> Iterator[tuple[int, float]]:
    for hour in range(start_of(since, HOUR), int(until) + 1, HOUR):
        if (seconds := min(hour + HOUR, until) - max(hour, since)) > 0:
            yield hour, seconds
