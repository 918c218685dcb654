"""Kubernetes quantities, such as `500m`, `1.5Gi` and `1e3`, and the durations and times that go with them."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

from gangline.formats.errors import InputError
from gangline.model.quantities import BINARY, DECIMAL, quantity_value
from gangline.model.queues import UNLIMITED
from gangline.model.resources import CPU, MAX_AMOUNT, MEMORY

# A lone `m` is left out, since it may be meant as a thousandth.
_MISSPELLED_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?(?!(?-i:m)$)([KMGTPE])(i?)B?", re.A | re.I)

_SECONDS = {
    **{"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 0.001},
    **{"s": 1, "m": 60, "h": 3600, "d": 86400},
}
_DURATION_PART = re.compile(rf"(\d{{1,12}}(?:\.\d{{0,12}})?|\.\d{{1,12}})({'|'.join(_SECONDS)})", re.A)
DURATION = re.compile(rf"\+?(?:0|(?:{_DURATION_PART.pattern}){{1,16}})", re.A)


@lru_cache(maxsize=4096)
def parse_thousandths(text: str) -> int:
    """A quantity in thousandths. The API server rounds up to those, so sums of them are exact."""
    value = quantity_value(text.strip())
    if value is None:
        raise InputError(f"{text[:40]!r} is not a quantity{_advice(text.strip())}")
    if value < 0:
        raise InputError(f"{text.strip()!r} is negative")
    return math.ceil(value * 1000)


def _advice(text: str) -> str:
    size = _MISSPELLED_SIZE.fullmatch(text)
    if not size:
        return " (such as 8, 500m, 1.5Gi or 512G)"
    number, letter = size[1], size[2].upper()
    if size[3]:
        return f"; write {number}{letter}i"
    return f"; write {number}{letter}i (powers of 1024) or {number}{letter.replace('K', 'k')} (powers of 1000)"


def to_amount(resource: str, thousandths: int) -> int:
    return min(thousandths if resource == CPU else -(-thousandths // 1000), MAX_AMOUNT)


def format_amount(resource: str, amount: float) -> str:
    if not isinstance(amount, int):  # slices of GPUs
        return format_decimal(amount, 3)
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if _is_bytes(resource):
        units = BINARY | {suffix: 10**power for suffix, power in DECIMAL.items() if power > 0}
        exact = [(amount // size, suffix) for suffix, size in units.items() if amount and amount % size == 0]
        return "{}{}".format(*min(exact, default=(amount, "")))
    return str(amount)


def format_roughly(resource: str, amount: float) -> str:
    """An amount in short, with bytes rounded. A share of memory is seldom a round number."""
    text = "unlimited" if amount >= UNLIMITED else format_amount(resource, amount)
    return f"{amount / 2**30:.1f}Gi" if len(text) > 8 and amount < UNLIMITED and _is_bytes(resource) else text


def _is_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-")


def format_amounts(amounts: Mapping[str, float]) -> dict[str, str]:
    return {resource: format_amount(resource, amount) for resource, amount in sorted(amounts.items())}


def parse_duration(text: str) -> float:
    """Seconds, from Go's notation, with `d` for days."""
    if not DURATION.fullmatch(text):
        raise InputError(f"{text[:40]!r} is not a duration (such as 30s, 1h30m or 2d)")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def format_duration(seconds: float) -> str:
    """A duration as `parse_duration` reads it, such as 1d12h."""
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        count, seconds = divmod(seconds, size)
        parts += [f"{count:.0f}{unit}"] * bool(count)
    return "".join(parts) + (f"{format_decimal(seconds, 3)}s" if seconds or not parts else "")


def format_decimal(number: float, places: int) -> str:
    """The number with no exponent and no trailing zeros."""
    return f"{number:.{places}f}".rstrip("0").rstrip(".")


@lru_cache(maxsize=4096)
def parse_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise InputError(f"{text[:40]!r} is not a time with a zone (such as 2026-06-01T12:00:00Z)")
    return moment.timestamp()


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), 2**37), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_microseconds(seconds: float) -> str:
    """A time with exactly six decimals, as Events and Leases take it."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_count(text: str, key: str, least: int) -> int:
    text = text.strip()
    if not (text.isascii() and text.isdigit() and len(text) <= 9 and int(text) >= least):
        raise InputError(f"{key} is {text[:40]!r}, but must be a whole number from {least} to 999999999")
    return int(text)
