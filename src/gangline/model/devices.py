"""Dynamic Resource Allocation: the devices that drivers publish, and the claims by which pods ask for them.

Capacities and counters are in thousandths. Names of attributes and capacities have their domain in front.
"""

import math
from collections.abc import Container, Mapping
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.nodes import Taint, Toleration
from gangline.model.selectors import NodeTerm

# In front of a DeviceClass's name, it makes a resource that containers can ask for.
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
NVIDIA_DRIVER = "gpu.nvidia.com"
CLIQUE_LABEL = "nvidia.com/gpu.clique"
MAX_DEVICES = 32  # in one claim
MAX_CONSUMERS = 256  # of one claim
ALL = 0  # as a request's count

Attribute = tuple[str, int | bool | str]  # its type, which is "int", "bool", "string" or "version", and its value
Amounts = tuple[tuple[str, int], ...]


class DeviceId(NamedTuple):
    """What a device is known by."""

    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Capacity(Struct, frozen=True, gc=False):
    """How much of something a device has, and the policy by which requests for a part of it are rounded up."""

    name: str  # as the driver spells it
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    valid_range: tuple[int, int | None, int] | None = None  # the least, the most and the step


class Device(Struct, frozen=True, gc=False):
    """One device of a ResourceSlice."""

    name: str
    attributes: Mapping[str, Attribute]
    capacity: Mapping[str, Capacity]
    # A node's name, or the nodes of a term. None is all nodes.
    reach: str | NodeTerm | None
    counters: tuple[tuple[str, str, int], ...] = ()  # what it consumes: each a set, a counter and an amount
    taints: tuple[Taint, ...] = ()
    is_shareable: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()


class ResourceSlice(Struct, frozen=True, gc=False):
    """Some of a pool's devices, or of its counters."""

    key: str
    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    node: str  # if it names one
    devices: tuple[Device, ...]
    counters: tuple[tuple[str, str, int], ...] = ()


class DeviceClass(Struct, frozen=True):
    """A DeviceClass."""

    key: str
    selectors: tuple[str, ...]
    extended_resource: str = ""
    created: float = math.inf
    config: tuple[bytes, ...] = ()  # JSON, which goes into allocations as it is


class DeviceTaintRule(Struct, frozen=True):
    """A taint on the devices that match. An empty part matches every device, and no selector matches none."""

    key: str
    selector: DeviceId | None
    taint: Taint | None  # None for an effect that is nothing to a scheduler

    def covers(self, device: DeviceId) -> bool:
        selector = self.selector
        return selector is not None and all(ours in ("", its) for ours, its in zip(selector, device, strict=True))


class DeviceRequest(Struct, frozen=True, cache_hash=True):
    """A claim's request, or one of its subrequests."""

    name: str  # as in `gpu` or `gpu/big`
    device_class: str
    count: int = 1
    selectors: tuple[str, ...] = ()
    capacity: Amounts = ()
    tolerations: tuple[Toleration, ...] = ()
    is_admin: bool = False


class DeviceConstraint(Struct, frozen=True):
    """An attribute on which the devices of some requests must agree, or differ. No requests means all."""

    attribute: str
    requests: tuple[str, ...] = ()
    is_distinct: bool = False

    def covers(self, request: str) -> bool:
        return not self.requests or request in self.requests or request.partition("/")[0] in self.requests


class ClaimSpec(Struct, frozen=True, cache_hash=True):
    """What a claim asks for. Like claims have equal values, whatever their drivers' configuration."""

    requests: tuple[tuple[DeviceRequest, ...], ...] = ()  # each with its alternatives, the best first
    constraints: tuple[DeviceConstraint, ...] = ()
    unsupported: str = ""


class AllocatedDevice(Struct, frozen=True, gc=False):
    """One result of an allocation."""

    request: str
    device: DeviceId
    consumed: Amounts | None = None  # None takes the whole device
    is_admin: bool = False
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()


class Allocation(Struct, frozen=True, gc=False):
    """The devices that a claim has, and the nodes from which they can be used. None is all nodes."""

    devices: tuple[AllocatedDevice, ...]
    nodes: tuple[NodeTerm, ...] | None
    time: float | None = None


class Consumer(Struct, frozen=True, gc=False):
    """Something for which a claim is reserved."""

    name: str
    uid: str
    resource: str = "pods"


class ResourceClaim(Struct, frozen=True, gc=False):
    """A ResourceClaim."""

    key: str
    uid: str
    spec: ClaimSpec
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    owner: Consumer | None = None  # the pod or PodGroup that it was made for
    is_deleted: bool = False
    is_extended: bool = False  # a scheduler made it, for its pod's extended resources
    compute_domain: str = ""
    conditions: frozenset[tuple[DeviceId, str]] = frozenset()  # those that drivers report as true

    @property
    def is_ready(self) -> bool:
        """Whether its devices' drivers report all their binding conditions."""
        devices = self.allocation.devices if self.allocation else ()
        return all((each.device, name) in self.conditions for each in devices for name in each.binding_conditions)

    def without(self, pods: Container[str]) -> "ResourceClaim":
        """The claim as its controller leaves it once these pods have gone."""
        namespace = self.key.partition("/")[0]
        left = tuple(x for x in self.reserved_for if x.resource != "pods" or f"{namespace}/{x.name}" not in pods)
        return (
            self
            if left == self.reserved_for
            else replace(self, reserved_for=left, allocation=(left and self.allocation) or None)
        )


class ClaimTemplate(Struct, frozen=True):
    """A ResourceClaimTemplate. It tells what pods that do not exist yet will claim."""

    key: str
    spec: ClaimSpec
    compute_domain: str = ""


class ClaimSource(StrEnum):
    """How a pod comes by a claim."""

    NAMED = "named"
    MADE = "made"  # from a template, by the controller; the pod must own it
    AWAITED = "awaited"  # the controller has yet to make it
    EXPECTED = "expected"  # no controller has seen the pod, so its template stands for the claim
    EXTENDED = "extended"


class PodClaim(Struct, frozen=True, gc=False):
    """One of a pod's claims."""

    name: str  # of the claim; until there is one, of the pod's entry
    source: ClaimSource
    template: str = ""


DeviceObject = DeviceClass | ResourceSlice | DeviceTaintRule | ResourceClaim | ClaimTemplate


def full_name(driver: str, name: str) -> str:
    """An attribute's or a capacity's name with its domain, which is the driver's unless it has one."""
    return name if "/" in name else f"{driver}/{name}"
