"""What a pod costs its node, counted as Kubernetes counts it."""

import sys
from collections import Counter
from collections.abc import Callable

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_thousandths, to_amount
from gangline.model.resources import CPU, MEMORY, PODS, Requests, is_device

# In thousandths. Counters add with `+`, and take the larger of each resource with `|`.
_Amounts = Counter[str]


def read_quantities(quantities: wire.Quantities, where: str) -> dict[str, int]:
    """The amount of each resource, in thousandths."""
    amounts = {}
    for resource, quantity in quantities.items():
        try:
            amounts[resource] = parse_thousandths(str(quantity))
        except InputError as error:
            raise InputError(f"{where}, {resource}: {error}") from None
    return amounts


def amounts(quantities: wire.Quantities, where: str) -> dict[str, int]:
    return {sys.intern(name): to_amount(name, amount) for name, amount in read_quantities(quantities, where).items()}


def pod_requests(spec: wire.PodSpec, status: wire.PodStatus) -> Requests:
    total = _of_containers(spec, status)
    for resource, amount in _pod_level(spec, status, total).items():
        total[resource] = amount
    total += Counter(read_quantities(spec.overhead, "overhead"))
    total[PODS] = 1000
    return tuple(sorted((resource, to_amount(resource, amount)) for resource, amount in total.items() if amount))


def _of_containers(spec: wire.PodSpec, status: wire.PodStatus) -> _Amounts:
    """During a resize, the largest of three sums: of what is asked for, what is allocated, and what is in force.

    Only the last includes what the pod's claims take, so that is added to the others.
    """
    total, allocated, in_force = _sum_of(spec, _asked), dict[str, _Amounts](), dict[str, _Amounts]()
    claimed = _of_claims(status)
    total.update(claimed)
    for each in status.container_statuses + status.init_container_statuses:
        if each.resources is not None:
            in_force[each.name] = Counter(read_quantities(each.resources.requests, "status"))
            allocated[each.name] = Counter(read_quantities(each.allocated_resources, "status")) or in_force[each.name]
    if not in_force:
        return total
    held = _sum_of(spec, lambda c: allocated.get(c.name) or _asked(c))
    held.update(claimed)
    held |= _sum_of(spec, lambda c: in_force.get(c.name) or allocated.get(c.name) or _asked(c))
    return held if _is_infeasible(status) else held | total


def _of_claims(status: wire.PodStatus) -> _Amounts:
    """The cpu, memory and the like that come with the pod's DRA devices."""
    total, where = _Amounts(), "nodeAllocatableResourceClaimStatuses"
    for claim in status.node_allocatable_resource_claim_statuses:
        total.update(read_quantities(claim.resources, where))
        for each in claim.mapping + claim.overhead:
            for quantity, times in ((each.quantity, 1), (each.per_pod, 1), (each.per_container, len(claim.containers))):
                total[each.name] += read_quantities({each.name: quantity}, where)[each.name] * times
    return total


def _sum_of(spec: wire.PodSpec, amounts_of: Callable[[wire.Container], _Amounts]) -> _Amounts:
    """The larger of the steady state and of the peak while the init containers run, one after another."""
    sidecars, peak = _Amounts(), _Amounts()
    for container in spec.init_containers:
        if container.is_sidecar:
            sidecars += amounts_of(container)
        else:
            peak |= sidecars + amounts_of(container)
    return sum(map(amounts_of, spec.containers), sidecars) | peak


def _asked(container: wire.Container) -> _Amounts:
    """A container's requests, with its limit for any that is missing.

    The server would copy those, but a manifest has not been through it.
    """
    where = f"container {container.name}"
    limits = read_quantities(container.resources.limits, f"{where}, limits")
    asked = limits | read_quantities(container.resources.requests, f"{where}, requests")
    for resource, amount in asked.items():
        if amount % 1000 and is_device(resource):
            raise InputError(f"{where}, {resource}: {amount / 1000} is not a whole number, as a device's must be")
    return Counter(asked)


def _resized(asked: _Amounts, status: wire.PodStatus) -> _Amounts:
    """What a whole pod holds during a resize: the larger size, unless the new one has been found infeasible."""
    if status.resources is None:
        return asked
    held = Counter(read_quantities(status.resources.requests, "status"))
    held |= Counter(read_quantities(status.allocated_resources, "status"))
    return held if _is_infeasible(status) else held | asked


def _is_infeasible(status: wire.PodStatus) -> bool:
    pending = status.condition("PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _pod_level(spec: wire.PodSpec, status: wire.PodStatus, of_containers: _Amounts) -> dict[str, int]:
    """The requests that replace the containers' sum."""
    if spec.resources is None:
        return {}
    limits = read_quantities(spec.resources.limits, "pod limits")
    named = {r for c in spec.containers + spec.init_containers for r in c.resources.requests | c.resources.limits}
    # The server's defaults: the containers' sum where they name the resource, else the pod's limit.
    asked = {r: of_containers[r] if r in (CPU, MEMORY) and r in named else limit for r, limit in limits.items()}
    asked |= read_quantities(spec.resources.requests, "pod requests")
    resized = _resized(Counter(asked), status)
    return {r: resized[r] for r in asked if r in (CPU, MEMORY) or r.startswith("hugepages-")}
