"""Stand-ins for names that sort as the names do, since the engine breaks ties by name.

Each scheme is first shown every name, and then fixed. A stand-in is made from the name's place among the others and
from chance, never from a hash of its text.
"""

import re
import string
from collections.abc import Collection, Iterator
from itertools import groupby
from random import Random

_WORD = re.compile(r"[0-9A-Za-z\x80-\U0010ffff]+")
_LENGTH = 5
_TRIES = 20
_BEYOND_ASCII = 0x4E00


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


class Numbered:
    """Numbered stand-ins, for names that are part of no other name."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._stand_ins = {"": ""}

    def __call__(self, name: str) -> str:
        return self._stand_ins.setdefault(name, "")

    def fix(self) -> None:
        names = sorted(self._stand_ins.keys() - {""})
        width = len(str(len(names)))
        self._stand_ins |= {name: f"{self._prefix}{rank:0{width}}" for rank, name in enumerate(names)}


class WordByWord:
    """Stand-ins for each word, with the punctuation kept, so that a name that is joined from others still is.

    The words make a tree of prefixes. At each fork the branches get new characters in the same order and of the same
    sort, so that they also compare with punctuation as before. What follows a word's last fork is dropped.
    """

    def __init__(self, vocabulary: Collection[str]) -> None:
        self._vocabulary = vocabulary  # words that mean something, and stay
        self._kept: set[str] = set()
        self._of_own_length: set[str] = set()
        self._texts: dict[str, str] = {}
        self._stand_ins: dict[str, str] | None = None

    def __call__(self, text: str) -> str:
        stand_ins = self._stand_ins
        if text not in self._texts:
            self._texts[text] = text if stand_ins is None else _WORD.sub(lambda found: stand_ins[found[0]], text)
        return self._texts[text]

    def keep(self, text: str) -> None:
        self._kept.update(words_in(text))

    def keep_length(self, word: str) -> None:
        self._of_own_length.add(word)

    def fix(self, chance: Random) -> None:
        words = sorted({word for text in self._texts for word in words_in(text)} | self._kept)
        self._kept.update(word for word in words if word in self._vocabulary)
        for _ in range(_TRIES):  # a stand-in must not happen to mean something
            stand_ins = self._stand_ins = dict(self._draw(words, chance))
            if not any(new in self._vocabulary and new != old for old, new in stand_ins.items()):
                break
        self._texts.clear()

    def _draw(self, words: list[str], chance: Random) -> Iterator[tuple[str, str]]:
        forks = [("", words)] if words else []
        while forks:
            stem, below = forks.pop()
            depth = len(stem)
            if len(below) == 1:
                yield below[0], self._ending(below[0], stem, chance)
                continue
            if len(below[0]) == depth:
                yield below[0], stem
                below = below[1:]
            branches = {char: list(group) for char, group in groupby(below, key=lambda word: word[depth])}
            staying = {char for char, group in branches.items() if not self._kept.isdisjoint(group)}
            for char, new in _in_the_same_order(list(branches), staying, chance):
                forks.append((stem + new, branches[char]))

    def _ending(self, word: str, stem: str, chance: Random) -> str:
        if word in self._kept:
            return word
        length = len(word) if word in self._of_own_length else _LENGTH
        stem = stem or chance.choice(_sort_of(word[0]) or string.ascii_lowercase)
        return stem + "".join(chance.choices(string.ascii_lowercase, k=max(length - len(stem), 0)))


def _sort_of(char: str) -> str:
    return next((sort for sort in (string.digits, string.ascii_uppercase, string.ascii_lowercase) if char in sort), "")


def _in_the_same_order(chars: list[str], staying: set[str], chance: Random) -> Iterator[tuple[str, str]]:
    yield from ((char, char) for char in staying)
    for sort, of_a_sort in groupby(chars, key=_sort_of):
        moving = [char for char in of_a_sort if char not in staying]
        if not sort:
            yield from ((char, chr(_BEYOND_ASCII + rank)) for rank, char in enumerate(moving))
            continue
        for _, between in groupby(sort, key=staying.__contains__):
            room = list(between)
            here = [char for char in moving if char in room]
            # The lowest digits, so that a run of indexes still reads as one.
            new = room[: len(here)] if sort is string.digits else sorted(chance.sample(room, len(here)))
            yield from zip(here, new, strict=True)
