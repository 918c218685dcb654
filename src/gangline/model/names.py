"""Names as people read them: what a misspelt one was meant to be, and their order."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_LEAST_LIKENESS = 0.6
_MAX_LENGTH = 320  # of a Kubernetes name


def nearest(name: str, real: Iterable[str]) -> str:
    """The real name that is most like this one, whatever its case, or nothing if none is like it.

    A name is like one that it is a part of, as H100 is of NVIDIA-H100-80GB-HBM3.
    """
    given = name[:_MAX_LENGTH].lower()

    def likeness(other: str) -> tuple[bool, float]:
        is_a_part = bool(given) and (given in other.lower() or other.lower() in given)
        return is_a_part, SequenceMatcher(None, given, other.lower()).ratio()

    best = max(sorted(real), key=likeness, default="")
    return best if best and likeness(best) >= (False, _LEAST_LIKENESS) else ""


def natural_order(name: str) -> str:
    """A key by which the numbers in names sort as numbers."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name) + " " + name
