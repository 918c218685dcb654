"""The periods and outcomes that users ask for, in flags and in links."""

import math
import re
from datetime import UTC, datetime

from gangline.formats.errors import InputError
from gangline.formats.quantities import DURATION, parse_duration
from gangline.history.queries import EVICTED
from gangline.history.records import Outcome
from gangline.model.plans import EvictionReason

OUTCOMES = (*map(str, Outcome), EVICTED, *map(str, EvictionReason))

_LAST_TIME = 2**37


def parse_period(since: str, until: str, now: float) -> tuple[float, float]:
    """Each end is a time, a day or a month in UTC, or a duration before now. An empty one is open."""
    first, last = _moment("since", since, now) if since else 0, _moment("until", until, now) if until else math.inf
    if first >= last:
        raise InputError(f"since, {since[:40]}, is not before until, {until[:40]}")
    return first, last


def parse_outcome(text: str) -> str:
    found = next((each for each in ("", *OUTCOMES) if each.lower() == text.strip().lower()), None)
    if found is None:
        raise InputError(f"{text[:40]!r} is not an outcome; they are {', '.join(OUTCOMES)}")
    return found


def _moment(name: str, text: str, now: float) -> float:
    text = text.strip()
    if DURATION.fullmatch(text):
        return max(now - parse_duration(text), 0)
    try:
        moment = datetime.fromisoformat(text + "-01" * bool(re.fullmatch(r"[0-9]{4}-[0-9]{2}", text)))
        return min(max((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp(), 0), _LAST_TIME)
    except (ValueError, OverflowError):
        raise InputError(
            f"{name}: {text[:40]!r} is not a time (such as 7d for a week ago, 2026-06, 2026-06-01 or 2026-06-01T12:00Z)"
        ) from None
