"""What a pod asks of its node and its neighbours."""

from collections.abc import Hashable

from msgspec import Struct

from gangline.model.nodes import Toleration
from gangline.model.resources import Requests
from gangline.model.selectors import NodeTerm, PodSelector, Selector
from gangline.model.topologies import TopologyConstraint
from gangline.model.volumes import Disk

ANY_ADDRESS = "0.0.0.0"


class HostPort(Struct, frozen=True, order=True):
    """A port that a pod takes on its node."""

    number: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS


class PodTerm(Struct, frozen=True):
    """Some pods, and the node label whose value tells which nodes count as near them."""

    pods: PodSelector
    topology_key: str


class Spread(Struct, frozen=True):
    """One topology spread constraint."""

    pods: PodSelector
    topology_key: str
    max_skew: int
    required: bool
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class PodSpec(Struct, frozen=True, cache_hash=True):
    """All that filters and scorers read in a pod's spec. Like pods share one value."""

    requests: Requests  # the pod's slot on its node is one of them
    tolerations: tuple[Toleration, ...] = ()
    node_selector: Selector = ()
    node_terms: tuple[NodeTerm, ...] | None = None  # any one must match; None asks for nothing
    ports: tuple[HostPort, ...] = ()
    disks: tuple[Disk, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    # The widest first: its gang's, then its subgroups', then its segment's.
    topology_constraints: tuple[TopologyConstraint, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    preferred_nodes: tuple[tuple[int, NodeTerm], ...] = ()
    preferred_pods: tuple[tuple[int, PodTerm], ...] = ()  # anti-affinity has negative weights
    features: tuple[str, ...] = ()  # that its node must declare
    claim_templates: tuple[str, ...] = ()  # from which such a pod gets resource claims
    # The engine fills these in for a pod with devices, and adds its cards to `requests`:
    devices: Hashable = None
    charged: Requests | None = None  # in place of the requests
