"""Volcano's HyperNodes, as if each tier were a label on the nodes."""

from collections.abc import Callable

import re2  # Volcano's patterns are Go's, and Python's own engine can take for ever on some

from gangline.model.nodes import Node
from gangline.model.selectors import Labels, matches
from gangline.model.topologies import HyperNode, Members


def domains_at(hypernodes: list[HyperNode], tier: str) -> Callable[[Node], str | None]:
    """Gives each node the widest HyperNode above it that is within this tier, which is a number or a name."""
    named = [hypernode.tier for hypernode in hypernodes if hypernode.tier_name == tier]
    highest = int(tier) if tier.isdecimal() else max(named, default=-1)
    within = sorted((h for h in hypernodes if h.tier <= highest), key=lambda hypernode: (hypernode.tier, hypernode.key))
    tops: dict[str, str] = {}
    for hypernode in reversed(within):
        above = (h for h in within if h.tier > hypernode.tier and _has(h.children, hypernode.key, {}))
        tops[hypernode.key] = next((tops[parent.key] for parent in above), hypernode.key)
    by_name = {name: hypernode.key for hypernode in reversed(within) for name in hypernode.nodes.names}
    by_rule = [hypernode for hypernode in within if hypernode.nodes.patterns or hypernode.nodes.selectors]

    def domain(node: Node) -> str | None:
        lowest = by_name.get(node.name) or next((h.key for h in by_rule if _has(h.nodes, node.name, node.labels)), "")
        return tops.get(lowest)

    return domain


def _has(members: Members, name: str, labels: Labels) -> bool:
    return (
        name in members.names
        or any(re2.search(pattern, name) for pattern in members.patterns)
        or any(matches(selector, labels) for selector in members.selectors)
    )
