"""The objects of resource.k8s.io into the model, and a pod's claims."""

import math
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, field

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.pod_spec import read_node_term
from gangline.formats.quantities import parse_time
from gangline.model import devices
from gangline.model.devices import ALL, ClaimSource, ClaimSpec, DeviceId, PodClaim
from gangline.model.nodes import Effect, Taint, Toleration
from gangline.model.quantities import quantity_value
from gangline.model.selectors import NodeTerm

GROUP = "resource.k8s.io"
API_VERSION = f"{GROUP}/v1"
RULE_VERSIONS = API_VERSION, f"{GROUP}/v1beta2", f"{GROUP}/v1alpha3"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
FINALIZER = "resource.kubernetes.io/delete-protection"
COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"
CHANNEL_CONFIG = "ComputeDomainChannelConfig"
_CLOSING_EFFECTS = (Effect.NO_SCHEDULE, Effect.NO_EXECUTE)

Quantity = str | int | float


class Cel(wire.Wire):
    """A selector's text."""

    expression: str


class Selector(wire.Wire):
    """One of the tests that a device must pass."""

    cel: Cel | None = None


class Opaque(wire.Wire):
    """Parameters for one driver."""

    driver: str = ""
    parameters: Raw = Raw(b"{}")


class Config(wire.Wire):
    """An entry of a class's or a claim's `config`."""

    opaque: Opaque | None = None


class _Channel(wire.Wire):
    kind: Any = ""
    domain_id: Any = field(default="", name="domainID")


class ClassSpec(wire.Wire):
    """A DeviceClass's `spec`."""

    selectors: list[Selector] = []
    config: list[Config] = []
    extended_resource_name: str = ""


class DeviceClass(wire.Object):
    """A DeviceClass as the API sends it."""

    spec: ClassSpec = field(default_factory=ClassSpec)


class _Value(msgspec.Struct, rename="camel", omit_defaults=True, gc=False, frozen=True):
    """As `wire.Wire`, for the parts that like devices have in common, which are read once."""


class Attribute(_Value, frozen=True):
    """An attribute's value, in one of four fields."""

    number: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class Range(_Value, frozen=True):
    """The amounts of a capacity that may be asked for."""

    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity = 0


class RequestPolicy(_Value, frozen=True):
    """How requests for a capacity are rounded."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: Range | None = None


class Capacity(_Value, frozen=True):
    """A capacity or a counter."""

    value: Quantity = 0
    request_policy: RequestPolicy | None = None


class Counters(wire.Wire):
    """A pool's set of counters, or what a device consumes of one."""

    name: str = ""
    counter_set: str = ""
    counters: dict[str, Capacity] = {}


class DeviceTaint(wire.Wire):
    """A device's taint. Effects that we do not know are ignored, as the API asks."""

    key: str = ""
    value: str = ""
    effect: str = ""


class Reach(wire.Wire):
    """The nodes that a slice or a device serves."""

    node_name: str = ""
    node_selector: wire.NodeSelector | None = None
    all_nodes: bool = False


class Device(Reach):
    """An entry of a slice's `devices`."""

    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: list[Counters] = []
    taints: list[DeviceTaint] = []
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: list[str] = []
    binding_failure_conditions: list[str] = []
    basic: wire.Present | None = None  # only v1beta1 has it


class Pool(wire.Wire):
    """The pool that a slice is part of."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Reach):
    """A ResourceSlice's `spec`."""

    driver: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: list[Device] = []
    shared_counters: list[Counters] = []
    per_device_node_selection: bool = False


class ResourceSlice(wire.Object):
    """A ResourceSlice as the API sends it."""

    spec: SliceSpec = field(default_factory=SliceSpec)


class RuleSelector(wire.Wire):
    """The devices that a rule taints."""

    driver: str = ""
    pool: str = ""
    device: str = ""


class RuleSpec(wire.Wire):
    """A DeviceTaintRule's `spec`."""

    device_selector: RuleSelector | None = None
    taint: DeviceTaint = field(default_factory=DeviceTaint)


class DeviceTaintRule(wire.Object):
    """A DeviceTaintRule as the API sends it."""

    spec: RuleSpec = field(default_factory=RuleSpec)


class DeviceToleration(DeviceTaint):
    """A request's toleration."""

    operator: str = ""


class CapacityRequests(wire.Wire):
    """How much of each capacity a request needs."""

    requests: dict[str, Quantity] = {}


class Exact(wire.Wire):
    """A request's `exactly`, or one of its subrequests."""

    name: str = ""
    device_class_name: str = ""
    selectors: list[Selector] = []
    allocation_mode: str = ""
    count: Annotated[int, Meta(ge=0)] = 0
    admin_access: bool = False
    tolerations: list[DeviceToleration] = []
    capacity: CapacityRequests | None = None


class Request(wire.Wire):
    """An entry of a claim's `requests`."""

    name: str = ""
    exactly: Exact | None = None
    first_available: list[Exact] = []
    device_class_name: str = ""  # only v1beta1 has it


class Constraint(wire.Wire):
    """An entry of a claim's `constraints`."""

    requests: list[str] = []
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(wire.Wire):
    """A claim's `spec.devices`."""

    requests: list[Request] | None = None
    constraints: list[Constraint] = []
    config: list[Config] = []


class Spec(wire.Wire):
    """A ResourceClaim's `spec`."""

    devices: DeviceClaim = field(default_factory=DeviceClaim)


class Result(RuleSelector):
    """One device of an allocation."""

    request: str = ""
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] | None = None
    share_id: str = field(default="", name="shareID")
    binding_conditions: list[str] = []
    binding_failure_conditions: list[str] = []


class Results(wire.Wire):
    """An allocation's `devices`."""

    results: list[Result] = []


class Allocation(wire.Wire):
    """A claim's `status.allocation`."""

    devices: Results = field(default_factory=Results)
    node_selector: wire.NodeSelector | None = None
    allocation_timestamp: str | None = None


class Consumer(wire.Wire):
    """An entry of a claim's `reservedFor`."""

    resource: str = ""
    name: str = ""
    uid: str = ""


class DeviceStatus(RuleSelector):
    """What a driver reports of an allocated device."""

    conditions: list[wire.Condition] = []


class ClaimStatus(wire.Wire):
    """A ResourceClaim's `status`."""

    allocation: Allocation | None = None
    reserved_for: list[Consumer] = []
    devices: list[DeviceStatus] = []


class ResourceClaim(wire.Object):
    """A ResourceClaim as the API sends it."""

    spec: Spec = field(default_factory=Spec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


class TemplateSpec(wire.Wire):
    """A ResourceClaimTemplate's `spec`."""

    spec: Spec = field(default_factory=Spec)
    devices: wire.Present | None = None  # a slip for `spec.devices`


class ClaimTemplate(wire.Object):
    """A ResourceClaimTemplate as the API sends it."""

    spec: TemplateSpec = field(default_factory=TemplateSpec)


def read_class(source: DeviceClass) -> devices.DeviceClass:
    spec, metadata = source.spec, source.metadata
    config = tuple(msgspec.json.encode(each) for each in spec.config)
    return devices.DeviceClass(
        metadata.name, _expressions(spec.selectors), spec.extended_resource_name, metadata.created, config
    )


def read_slice(source: ResourceSlice) -> devices.ResourceSlice:
    spec, driver = source.spec, sys.intern(source.spec.driver)
    if not driver or not spec.pool.name:
        raise InputError("it needs `spec.driver` and `spec.pool.name`")
    if any(each.basic for each in spec.devices):
        raise InputError(f"its devices are in the form of v1beta1; gangline reads {API_VERSION}")
    return devices.ResourceSlice(
        source.metadata.name,
        driver,
        spec.pool.name,
        spec.pool.generation,
        spec.pool.resource_slice_count,
        spec.node_name,
        tuple([_device(driver, each, each if spec.per_device_node_selection else spec) for each in spec.devices]),
        _counters(spec.shared_counters),
    )


def read_rule(source: DeviceTaintRule) -> devices.DeviceTaintRule:
    selector, taints = source.spec.device_selector, _taints([source.spec.taint])
    return devices.DeviceTaintRule(
        source.metadata.name, _id_of(selector) if selector else None, taints[0] if taints else None
    )


def read_claim(source: ResourceClaim) -> devices.ResourceClaim:
    metadata, status, owner = source.metadata, source.status, source.metadata.controller
    return devices.ResourceClaim(
        metadata.key,
        metadata.uid,
        _read_spec(source.spec),
        read_allocation(status.allocation) if status.allocation else None,
        tuple([devices.Consumer(each.name, each.uid, each.resource or "pods") for each in status.reserved_for]),
        devices.Consumer(owner.name, owner.uid, sys.intern(f"{owner.kind.lower()}s")) if owner else None,
        bool(metadata.deletion_timestamp),
        metadata.annotations.get(EXTENDED_CLAIM) == "true",
        compute_domain_of(source.spec.devices.config),
        frozenset((_id_of(x), each.type) for x in status.devices for each in x.conditions if each.status == "True"),
    )


def read_template(source: ClaimTemplate) -> devices.ClaimTemplate:
    if source.spec.devices:
        raise InputError("its `devices` must be under `spec.spec`")
    spec = source.spec.spec
    return devices.ClaimTemplate(source.metadata.key, _read_spec(spec), compute_domain_of(spec.devices.config))


def read_allocation(source: Allocation) -> devices.Allocation:
    results = [
        devices.AllocatedDevice(
            each.request,
            _id_of(each),
            _amounts(each.consumed_capacity or {}) if each.share_id or each.consumed_capacity else None,
            each.admin_access,
            tuple(each.binding_conditions),
            tuple(each.binding_failure_conditions),
        )
        for each in source.devices.results
    ]
    nodes = tuple(map(read_node_term, source.node_selector.node_selector_terms)) if source.node_selector else None
    time = parse_time(source.allocation_timestamp) if source.allocation_timestamp else None
    return devices.Allocation(tuple(results), nodes, time)


def read_pod_claims(pod: wire.Pod) -> tuple[PodClaim, ...]:
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    unmade = ClaimSource.AWAITED if pod.metadata.resource_version else ClaimSource.EXPECTED
    claims = []
    for entry in pod.spec.resource_claims:
        template = entry.resource_claim_template_name
        if entry.resource_claim_name:
            claims.append(PodClaim(entry.resource_claim_name, ClaimSource.NAMED))
        elif entry.name not in made:
            claims.append(PodClaim(entry.name, unmade, template))
        elif made[entry.name]:  # else it needs no claim
            claims.append(PodClaim(made[entry.name], ClaimSource.MADE, template))
    if extended := pod.status.extended_resource_claim_status:
        claims.append(PodClaim(extended.resource_claim_name, ClaimSource.EXTENDED))
    return tuple(dict.fromkeys(claims))


def compute_domain_of(config: Iterable[Config]) -> str:
    """The ComputeDomain whose channel a claim is configured for, if any."""
    for opaque in (each.opaque for each in config):
        if opaque and opaque.driver == COMPUTE_DOMAIN_DRIVER and bytes(opaque.parameters).lstrip().startswith(b"{"):
            channel = wire.decode(opaque.parameters, _Channel)
            if channel.kind == CHANNEL_CONFIG and isinstance(channel.domain_id, str):
                return channel.domain_id
    return ""


def channel_of(domain: str) -> Raw:
    """All that is kept of a ComputeDomain's configuration."""
    return Raw(msgspec.json.encode({"kind": CHANNEL_CONFIG, "domainID": domain}))


def _read_spec(spec: Spec) -> ClaimSpec:
    """It never fails, or the devices of a claim that is allocated all the same would seem free."""
    try:
        return _spec_of(msgspec.json.encode(DeviceClaim(spec.devices.requests, spec.devices.constraints)))
    except InputError as error:
        return ClaimSpec(unsupported=f"a field that cannot be read, {error}")


@lru_cache(maxsize=1024)
def _spec_of(data: bytes) -> ClaimSpec:
    claim = wire.decode(data, DeviceClaim)
    requests = claim.requests or []
    if unsupported := _unsupported(requests, claim.constraints):
        return ClaimSpec(unsupported=unsupported)
    return ClaimSpec(
        tuple(
            (_request(each.name, each.exactly),)
            if each.exactly
            else tuple(_request(f"{each.name}/{sub.name}", sub) for sub in each.first_available)
            for each in requests
        ),
        tuple(
            devices.DeviceConstraint(
                x.match_attribute or x.distinct_attribute, tuple(x.requests), not x.match_attribute
            )
            for x in claim.constraints
        ),
    )


def _unsupported(requests: list[Request], constraints: list[Constraint]) -> str:
    """A later Kubernetes may add to each of these, and a scheduler must then refuse the claim."""
    if len(requests) > devices.MAX_DEVICES or len(constraints) > devices.MAX_DEVICES:
        return f"more than {devices.MAX_DEVICES} requests or constraints"
    for request in requests:
        alternatives = [request.exactly] if request.exactly else request.first_available
        if not alternatives and request.device_class_name:
            cure = "put its `deviceClassName` and the rest under `exactly`"
            return f"the request {request.name} in the form of v1beta1 ({cure})"
        if not alternatives:
            return f"the request {request.name}, with neither `exactly` nor `firstAvailable`"
        for each in alternatives:
            if each.allocation_mode not in ("", "ExactCount", "All"):
                return f"the allocationMode {each.allocation_mode}"
            if not all(selector.cel for selector in each.selectors):
                return "a selector without `cel`"
    if not all(each.match_attribute or each.distinct_attribute for each in constraints):
        return "a constraint with neither `matchAttribute` nor `distinctAttribute`"
    return ""


def _request(name: str, source: Exact) -> devices.DeviceRequest:
    return devices.DeviceRequest(
        name,
        source.device_class_name,
        ALL if source.allocation_mode == "All" else source.count or 1,
        _expressions(source.selectors),
        _amounts(source.capacity.requests) if source.capacity else (),
        tuple(sorted({Toleration(t.key, t.operator, t.value, t.effect) for t in source.tolerations})),
        source.admin_access,
    )


def _expressions(selectors: list[Selector]) -> tuple[str, ...]:
    """A selector of an unknown sort becomes an empty text, which does not compile."""
    return tuple(each.cel.expression if each.cel else "" for each in selectors)


def _device(driver: str, source: Device, reach: Reach) -> devices.Device:
    return devices.Device(
        sys.intern(source.name),
        dict([_attribute(driver, name, each) for name, each in source.attributes.items()]),
        dict([_capacity(driver, name, each) for name, each in source.capacity.items()]),
        _reach(reach),
        _counters(source.consumes_counters),
        _taints(source.taints),
        source.allow_multiple_allocations,
        source.binds_to_node,
        tuple(source.binding_conditions),
        tuple(source.binding_failure_conditions),
    )


def _reach(source: Reach) -> str | NodeTerm | None:
    if source.node_name or source.all_nodes:
        return source.node_name or None
    terms = source.node_selector.node_selector_terms if source.node_selector else ()
    return read_node_term(terms[0]) if terms else NodeTerm()


@lru_cache(maxsize=1024)
def _attribute(driver: str, name: str, source: Attribute) -> tuple[str, devices.Attribute]:
    given = ("int", source.number), ("bool", source.flag), ("string", source.string), ("version", source.version)
    values = ((kind, value) for kind, value in given if value is not None)
    return sys.intern(devices.full_name(driver, name)), next(values, ("unknown", ""))


@lru_cache(maxsize=1024)
def _capacity(driver: str, name: str, source: Capacity) -> tuple[str, devices.Capacity]:
    policy = source.request_policy or RequestPolicy()
    span, default = policy.valid_range, None if policy.default is None else _thousandths(policy.default)
    most = None if span is None or span.max is None else _thousandths(span.max)
    valid_range = (_thousandths(span.min or 0), most, _thousandths(span.step)) if span else None
    values = tuple(sorted(map(_thousandths, policy.valid_values)))
    return devices.full_name(driver, name), devices.Capacity(
        name, _thousandths(source.value), default, values, valid_range
    )


def _counters(sets: list[Counters]) -> tuple[tuple[str, str, int], ...]:
    return tuple(
        [(x.name or x.counter_set, name, _thousandths(each.value)) for x in sets for name, each in x.counters.items()]
    )


def _taints(given: list[DeviceTaint]) -> tuple[Taint, ...]:
    return tuple([Taint(x.key, Effect(x.effect), x.value) for x in given if x.effect in _CLOSING_EFFECTS])


def _id_of(source: RuleSelector) -> DeviceId:
    return DeviceId(sys.intern(source.driver), source.pool, sys.intern(source.device))


def _amounts(quantities: dict[str, Quantity]) -> devices.Amounts:
    return tuple(sorted((name, _thousandths(each)) for name, each in quantities.items()))


@lru_cache(maxsize=1024)
def _thousandths(quantity: Quantity) -> int:
    """The server lets a negative one through. It counts as nothing, or its claim could make room that is not there."""
    if (value := quantity_value(str(quantity).strip())) is None:
        raise InputError(f"{str(quantity)[:40]!r} is not a quantity (such as 8, 500m, 1.5Gi or 512G)")
    return max(math.ceil(value * 1000), 0)
