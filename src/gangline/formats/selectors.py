"""A label selector as kubectl's `-l` takes it: `pool=gpu,zone in (a, b),!spot`."""

import re

from gangline.formats.errors import InputError
from gangline.model.selectors import Operator, Requirement, Selector

MAX_LENGTH = 10_000

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][a-z0-9.-]{{0,252}}/)?{_NAME}"
_VALUE = re.compile(rf"(?:{_NAME})?")
_PRESENCE = re.compile(rf"(!?) ?({_KEY})")
_COMPARISON = re.compile(rf"({_KEY}) ?(==?|!=|[<>]) ?({_VALUE.pattern})")
_SET = re.compile(rf"({_KEY}) (in|notin) ?\(([^()]*)\)")
_BETWEEN_REQUIREMENTS = re.compile(r",(?![^()]*\))")
_OPERATORS = {"=": Operator.IN, "==": Operator.IN, "in": Operator.IN, "!=": Operator.NOT_IN, "notin": Operator.NOT_IN}
_OPERATORS |= {">": Operator.GREATER, "<": Operator.LESS}


def parse_selector(text: str) -> Selector:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a selector may have at most {MAX_LENGTH:,} characters")
    parts = _BETWEEN_REQUIREMENTS.split(" ".join(text.split()))
    return tuple(sorted({_requirement(part.strip()) for part in parts}))


def _requirement(text: str) -> Requirement:
    if found := _PRESENCE.fullmatch(text):
        return Requirement(found[2], Operator.DOES_NOT_EXIST if found[1] else Operator.EXISTS)
    if found := _COMPARISON.fullmatch(text) or _SET.fullmatch(text):
        values = sorted({value.strip() for value in found[3].split(",")})
        if all(map(_VALUE.fullmatch, values)) and (found[2] not in "<>" or values[0].isdigit()):
            return Requirement(found[1], _OPERATORS[found[2]], tuple(values))
    raise InputError(f"{text[:80]!r} is not a selector (such as pool=gpu, pool!=cpu, 'zone in (a,b)' or '!spot')")
