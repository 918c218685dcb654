"""Every plugin. The filters give the same answers as kube-scheduler's."""

from gangline.engine.plugins.anti_affinity import AntiAffinity
from gangline.engine.plugins.dated import Dated, LastChoice
from gangline.engine.plugins.declared_features import DeclaredFeatures
from gangline.engine.plugins.devices.filters import AllocatedClaims, DevicePreferences, FreeDevices, OfferedDevices
from gangline.engine.plugins.interface import Plugin, Store
from gangline.engine.plugins.node_affinity import NodeAffinity
from gangline.engine.plugins.pod_affinity import PodAffinity
from gangline.engine.plugins.pool import Pool
from gangline.engine.plugins.ports import HostPorts
from gangline.engine.plugins.preferences import PreferredNodes, PreferredPods, Rejections, SoftSpread, SoftTaints
from gangline.engine.plugins.resources import Resources
from gangline.engine.plugins.resting import Resting
from gangline.engine.plugins.spread import TopologySpread
from gangline.engine.plugins.taints import Cordon, Taints
from gangline.engine.plugins.topology import OneDomain
from gangline.engine.plugins.volumes.binding import VolumeBinding
from gangline.engine.plugins.volumes.locations import BoundVolumes, ClaimsNotReady, InstalledDrivers, ObtainableVolumes
from gangline.engine.plugins.volumes.sharing import ExclusiveClaims, InlineDisks, NodeVolumeLimits
from gangline.engine.plugins.volumes.store import VolumeStore

# These say which nodes are open to a pod, as fair share counts them.
OPENING: tuple[type[Plugin], ...] = (Pool, Cordon, Resting, Taints, NodeAffinity, DeclaredFeatures)
FILTERS: tuple[type[Plugin], ...] = (
    *OPENING,
    Dated,
    ClaimsNotReady,
    BoundVolumes,
    ObtainableVolumes,
    InstalledDrivers,
    AllocatedClaims,
    OfferedDevices,
    Resources,
    FreeDevices,
    HostPorts,
    InlineDisks,
    ExclusiveClaims,
    NodeVolumeLimits,
    VolumeBinding,
    OneDomain,
    TopologySpread,
    PodAffinity,
    AntiAffinity,
)
SCORERS: tuple[type[Plugin], ...] = (
    Rejections,
    LastChoice,
    SoftTaints,
    PreferredNodes,
    PreferredPods,
    SoftSpread,
    DevicePreferences,
)
STORES: tuple[type[Store], ...] = (VolumeStore,)
