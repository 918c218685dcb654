"""The value of a Kubernetes quantity, such as 500m or 1.5Gi."""

import re
from fractions import Fraction

BINARY = {f"{letter}i": 1024 ** (power + 1) for power, letter in enumerate("KMGTPE")}
DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]?))", re.A
)


def quantity_value(text: str) -> Fraction | None:
    """None if the text is no quantity."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    number, exponent, suffix = match.groups()
    scale = BINARY.get(suffix) or Fraction(10) ** (DECIMAL[suffix] if exponent is None else int(exponent))
    return Fraction(number) * scale
