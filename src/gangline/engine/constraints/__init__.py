"""The hard constraints. They give the same answers as kube-scheduler's filters."""

from gangline.engine.constraints.anti_affinity import AntiAffinity
from gangline.engine.constraints.node_affinity import NodeAffinity
from gangline.engine.constraints.pod_affinity import PodAffinity
from gangline.engine.constraints.pool import Pool
from gangline.engine.constraints.ports import HostPorts
from gangline.engine.constraints.resources import Resources
from gangline.engine.constraints.spread import TopologySpread
from gangline.engine.constraints.taints import Cordon, Taints
from gangline.engine.constraints.topology import OneDomain
from gangline.engine.constraints.volumes.binding import VolumeBinding
from gangline.engine.constraints.volumes.sharing import DeviceLimits, ExclusiveClaims, InlineDisks
from gangline.engine.constraints.volumes.sites import BoundVolumes, ClaimsNotReady, UnboundClaims
from gangline.engine.rules import Rule

CONSTRAINTS: tuple[type[Rule], ...] = (
    Pool,
    Cordon,
    Taints,
    NodeAffinity,
    ClaimsNotReady,
    BoundVolumes,
    UnboundClaims,
    Resources,
    HostPorts,
    InlineDisks,
    ExclusiveClaims,
    DeviceLimits,
    VolumeBinding,
    OneDomain,
    TopologySpread,
    PodAffinity,
    AntiAffinity,
)
