"""What finished gangs have shown: how long each user's gangs run, and who has used the cluster lately."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec import Struct

Key = TypeVar("Key")
Value = TypeVar("Value")

MAX_ENTRIES = 1000  # of each kind; those that have been left alone the longest are dropped
ANY_GPUS = -1  # as a size, it stands for every gang that has some
ANYONE = ""

_MAX_NAME = 253  # bytes as stored, so that a full summary stays within what etcd takes
_MAY_BE_ESCAPED, _ESCAPE_BYTES = re.compile(r'[^ -~]|["\\<>&]'), 6
_WEIGHT = 0.3  # of the latest runtime
_HALF_LIFE = 86400


class EndedRun(NamedTuple):
    """A gang's time on its nodes, now that it is over."""

    queue: str
    user: str
    gpus: int
    submitted: float
    started: float
    ended: float
    is_cut_short: bool = False  # it was evicted, or is a service, so its length tells nothing of others'


class LearntRuntime(NamedTuple):
    """Of one user's gangs of one size, in seconds."""

    usual: float  # a moving geometric mean
    longest: float  # of the last few

    def after(self, seconds: float) -> "LearntRuntime":
        usual, longest = self.usual ** (1 - _WEIGHT) * seconds**_WEIGHT, max(self.longest * (1 - _WEIGHT), seconds)
        return LearntRuntime(round(usual, 1), round(longest, 1))


class RecentUse(NamedTuple):
    """One user's in one queue."""

    gpu_seconds: float  # as of `time`
    time: float
    # Of the gang that started last:
    submitted: float
    started: float

    def at(self, time: float) -> float:
        return float(self.gpu_seconds * 0.5 ** (max(time - self.time, 0) / _HALF_LIFE))


class PastUse(Struct, frozen=True):
    """Learnt runtimes and recent use. Its mappings are in the order in which their entries last changed."""

    name: str = "gangline"
    runtimes: dict[tuple[str, int], LearntRuntime] = {}  # by user and GPUs
    recent: dict[tuple[str, str], RecentUse] = {}  # by queue and user

    @property
    def key(self) -> str:
        return self.name

    def runtime_of(self, user: str, gpus: int) -> LearntRuntime | None:
        """The guess for a gang: from its user's of that size, else of any size, else from everyone's."""
        for key in _keys(user, gpus):
            if key in self.runtimes:
                return self.runtimes[key]
        return None

    def after(self, runs: Iterable[EndedRun]) -> "PastUse":
        """With these runs too. Times and figures are rounded as they are stored."""
        runtimes, recent = dict(self.runtimes), dict(self.recent)
        for run in (run for run in runs if max(_stored_size(run.user), _stored_size(run.queue)) <= _MAX_NAME):
            seconds, who = max(run.ended - run.started, 1), (run.queue, run.user)
            for key in () if run.is_cut_short else dict.fromkeys(_keys(run.user, run.gpus)):
                runtimes[key] = runtimes.pop(key, LearntRuntime(seconds, seconds)).after(seconds)
            time, latest = run.ended // 1, (run.started // 1, run.submitted // 1)
            before = recent.pop(who, RecentUse(0, time, latest[1], latest[0]))
            time, (started, submitted) = max(time, before.time), max(latest, (before.started, before.submitted))
            recent[who] = RecentUse(round(before.at(time) + run.gpus * seconds), time, submitted, started)
        return PastUse(self.name, latest_of(runtimes), latest_of(recent))


def latest_of(entries: dict[Key, Value]) -> dict[Key, Value]:
    excess = len(entries) - MAX_ENTRIES
    return dict(islice(entries.items(), excess, None)) if excess > 0 else entries


def _stored_size(name: str) -> int:
    """The most bytes that it takes in the API server's JSON."""
    return len(name) + (_ESCAPE_BYTES - 1) * len(_MAY_BE_ESCAPED.findall(name))


def _keys(user: str, gpus: int) -> tuple[tuple[str, int], ...]:
    alike = ANY_GPUS if gpus else 0
    return (user, gpus), (user, alike), (ANYONE, alike)
