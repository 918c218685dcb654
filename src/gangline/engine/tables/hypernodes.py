"""Volcano's HyperNodes, as if each tier were a label on the nodes."""

from collections.abc import Callable, Iterator, Sequence

import re2  # Volcano's patterns are Go's, and Python's own engine can take for ever on some

from gangline.model.nodes import Node
from gangline.model.selectors import Labels, Operator, Selector, matches
from gangline.model.topologies import HyperNode, Members

_MAX_DIGITS = 20  # of a tier's number; anything longer is a name
_QUIET = re2.Options()
_QUIET.log_errors = False


def domains_at(hypernodes: list[HyperNode], tier: str) -> Callable[[Node], str | None]:
    """A function that gives each node the widest HyperNode above it within this tier, which is a number or a name."""
    named = [hypernode.tier for hypernode in hypernodes if hypernode.tier_name == tier]
    highest = int(tier) if tier.isdecimal() and len(tier) <= _MAX_DIGITS else max(named, default=-1)
    within = sorted((h for h in hypernodes if h.tier <= highest), key=lambda hypernode: (hypernode.tier, hypernode.key))
    of_hypernodes, of_nodes = _Index([h.children for h in within]), _Index([h.nodes for h in within])
    tops = [hypernode.key for hypernode in within]
    for place, hypernode in reversed(list(enumerate(within))):
        parents = (*of_hypernodes.naming(hypernode.key), *of_hypernodes.matching(hypernode.key, {}))
        tops[place] = tops[min((p for p in parents if within[p].tier > hypernode.tier), default=place)]

    def domain(node: Node) -> str | None:
        lowest = min(of_nodes.naming(node.name) or of_nodes.matching(node.name, node.labels), default=None)
        return None if lowest is None else tops[lowest]

    return domain


class _Index:
    """Finds the positions of the member lists that name or match something.

    There is a list for each rack, too many to ask each for every node.
    """

    def __init__(self, lists: Sequence[Members]) -> None:
        self._by_name: dict[str, list[int]] = {}
        self._by_label: dict[tuple[str, str] | None, list[tuple[int, Selector]]] = {}  # one that a match must have
        for place, members in enumerate(lists):
            for name in members.names:
                self._by_name.setdefault(name, []).append(place)
            for selector in members.selectors:
                needed = [[(r.key, value) for value in r.values] for r in selector if r.operator is Operator.IN]
                for label in needed[0] if needed else [None]:
                    self._by_label.setdefault(label, []).append((place, selector))
        patterns = [(place, pattern) for place, members in enumerate(lists) for pattern in members.patterns]
        self._searches = list(_searches(patterns)) if patterns else []

    def naming(self, name: str) -> list[int]:
        return self._by_name.get(name, [])

    def matching(self, name: str, labels: Labels) -> Iterator[int]:
        for search in self._searches:
            yield from search(name)
        if not self._by_label:
            return
        for label in (None, *labels.items()):
            yield from (place for place, selector in self._by_label.get(label, ()) if matches(selector, labels))


def _searches(patterns: list[tuple[int, str]]) -> Iterator[Callable[[str], list[int]]]:
    """Functions that give the positions of the patterns that match a name.

    They are as few as RE2's limit on memory allows.
    """
    if len(patterns) == 1:
        place, compiled = patterns[0][0], re2.compile(patterns[0][1], _QUIET)
        yield lambda name: [place] if compiled.search(name) else []
        return
    together = re2.Set.SearchSet(_QUIET)
    try:
        for _, pattern in patterns:
            together.Add(pattern)
        together.Compile()
    except re2.error:
        yield from _searches(patterns[: len(patterns) // 2])
        yield from _searches(patterns[len(patterns) // 2 :])
    else:
        yield lambda name: [patterns[index][0] for index in together.Match(name) or ()]
