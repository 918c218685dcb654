"""How other schedulers describe the network."""

from msgspec import Struct

from gangline.model.selectors import Selector

# A topology key that begins so is no label. A tier's number or name follows, and its domains are HyperNodes.
HYPERNODE_TIER = "HyperNode tier "


class Levels(Struct, frozen=True):
    """KAI's Topology."""

    key: str
    aliases: tuple[tuple[str, str], ...]  # each with its node label


class Members(Struct, frozen=True):
    names: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ()
    selectors: tuple[Selector, ...] = ()


class HyperNode(Struct, frozen=True):
    key: str
    tier: int
    tier_name: str
    nodes: Members
    children: Members
