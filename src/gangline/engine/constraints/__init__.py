"""The hard constraints. They give the same answers as kube-scheduler's filters."""

from gangline.engine.constraints.anti_affinity import AntiAffinity
from gangline.engine.constraints.node_affinity import NodeAffinity
from gangline.engine.constraints.pod_affinity import PodAffinity
from gangline.engine.constraints.ports import HostPorts
from gangline.engine.constraints.resources import Resources
from gangline.engine.constraints.spread import TopologySpread
from gangline.engine.constraints.taints import Cordon, Taints
from gangline.engine.rules import Rule

CONSTRAINTS: tuple[type[Rule], ...] = (
    Cordon,
    Taints,
    NodeAffinity,
    Resources,
    HostPorts,
    TopologySpread,
    PodAffinity,
    AntiAffinity,
)
