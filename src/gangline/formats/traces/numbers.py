"""Numbers as spreadsheets save them, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Iterable

from gangline.formats.errors import InputError

_SPACERS = " '\u2019"
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:[0-9]{{1,40}}|[1-9][0-9]{{0,2}}(?:[{group}{_SPACERS}][0-9]{{3}}){{1,8}}|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]{{1,40}})?(?:[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(mark, ".", group + _SPACERS) for mark, group in (".,", ",.")}


class Numbers:
    """Reads one file's numbers. A cell such as 2,5 can be read only one way, and so tells how to read 2,500."""

    def __init__(self, cells: Iterable[str], prefers_points: bool) -> None:
        self._prefers_points = prefers_points
        readings = map(_readings, (cell for cell in cells if not cell.isdecimal()))
        self._marks = {mark for by_mark in readings if len(by_mark) == 1 for mark in by_mark}

    def read(self, text: str) -> float | None:
        by_mark = _readings(text)
        if len(set(by_mark.values())) < 2:
            return next(iter(by_mark.values()), None)
        if len(self._marks) == 1:
            return by_mark[next(iter(self._marks))]
        if self._prefers_points and "." in text:
            return by_mark["."]
        small, large = sorted(by_mark.values())
        raise InputError(f"{text!r} could be {small:g} or {large:g}; save numbers without separators for thousands")


def _readings(text: str) -> dict[str, float]:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    values = {mark: float(text.translate(_PLAIN[mark])) for mark, form in _FORMS.items() if form.fullmatch(text)}
    return {mark: value for mark, value in values.items() if math.isfinite(value)}
