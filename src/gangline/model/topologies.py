"""The network: how it is described, and where on it pods ask to be."""

from msgspec import Struct

from gangline.model.selectors import Selector

# A topology key that begins so is no label. A tier's number or name follows, and its domains are HyperNodes.
HYPERNODE_TIER = "HyperNode tier "
EVERY_TIER = HYPERNODE_TIER + "*"
# Joins labels, widest first, into one key. Two racks of one name in different zones are then different domains.
WITHIN = " > "

# A series of pods, such as one role's, and a place in it.
Rank = tuple[str, int]


class Topology(Struct, frozen=True):
    """What some pods ask for. A level is a topology key, or an alias for one."""

    required: str = ""
    preferred: tuple[str, ...] = ()  # the narrowest first
    source: str = ""  # the object that has the levels

    def __bool__(self) -> bool:
        return bool(self.required or self.preferred)


class Segments(Struct, frozen=True):
    """A request that each run of so many ranks have a topology of its own."""

    size: int
    topology: Topology
    extra: int = 0  # how many ranks the first has beyond its size


class TopologyRequest(Struct, frozen=True):
    """What the annotations of a pod, or of its owner, ask for."""

    gang: Topology = Topology()
    segments: Segments | None = None

    def __bool__(self) -> bool:
        return bool(self.gang or self.segments)


class Subgroup(Struct, frozen=True):
    """Some of a PodGroup's pods. Those that agree on the label `keys` share a topology."""

    name: str
    pods: Selector
    topology: Topology
    keys: tuple[str, ...] = ()


class TopologyConstraint(Struct, frozen=True, cache_hash=True):
    """A domain to share: the pods with a constraint of one name must be in one domain of a key, or would like to be."""

    name: str
    required: str
    preferred: tuple[str, ...]


class Levels(Struct, frozen=True):
    """KAI's Topology: the node labels that are a network's levels."""

    key: str
    labels: tuple[str, ...]  # the widest first
    aliases: tuple[tuple[str, str], ...]  # each with its node label


class Members(Struct, frozen=True):
    """The nodes or HyperNodes in a HyperNode: by name, by a pattern of names, or by labels."""

    names: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ()
    selectors: tuple[Selector, ...] = ()


class HyperNode(Struct, frozen=True):
    """Volcano's HyperNode: one domain of the network, at one tier."""

    key: str
    tier: int
    tier_name: str
    nodes: Members
    children: Members


def narrowest_label(key: str) -> str:
    """What users know a topology key by."""
    return key.rpartition(WITHIN)[2]
