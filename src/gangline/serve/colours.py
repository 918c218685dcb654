"""Colours for names, as the names of the style sheet's variables."""

from collections.abc import Iterable
from itertools import islice
from zlib import crc32

COUNT = 9
OTHER = "other"


def colours_for(names: Iterable[str]) -> dict[str, str]:
    """A colour of its own for each of the first names.

    A name keeps its colour from view to view, unless that is taken.
    """
    chosen, taken = list(islice(dict.fromkeys(names), COUNT)), dict[str, int]()
    for name in sorted(chosen):
        wanted = crc32(name.encode(errors="replace"))
        taken[name] = next(each for step in range(COUNT) if (each := (wanted + step) % COUNT) not in taken.values())
    return {name: f"c{taken[name]}" for name in chosen}
