"""What a scheduler writes for resource claims: allocations, reservations, and the claim for extended resources."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from gangline.formats.kubernetes import devices, wire
from gangline.formats.kubernetes.requests import amounts
from gangline.formats.quantities import format_amount, format_time
from gangline.model.devices import AllocatedDevice, Allocation, Consumer
from gangline.model.resources import MEMORY
from gangline.model.selectors import NodeTerm, Selector

Json = dict[str, Any]


class ExtendedRequests(NamedTuple):
    """A pod's extended resources as the requests of one claim."""

    requests: list[Json]
    mappings: list[Json]  # for the pod's status
    of_each: dict[str, list[str]]  # by resource, the request for each of its devices


def allocation_of(allocation: Allocation, spec: Json, config_of: Callable[[str], Iterable[bytes]], now: float) -> Json:
    """`status.allocation` for a claim with this `spec.devices`. `config_of` gives a class's configuration."""
    requests = dict(_requests_in(spec))
    chosen = list(dict.fromkeys(each.request for each in allocation.devices))
    by_class: dict[str, list[str]] = {}
    for name in chosen:
        by_class.setdefault(requests[name]["deviceClassName"], []).append(name)
    config = [
        {"source": "FromClass", "requests": names, **msgspec.json.decode(entry)}
        for name, names in by_class.items()
        for entry in config_of(name)
    ]
    applying = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for entry in spec.get("config") or ():
        if not entry.get("requests") or applying.intersection(entry["requests"]):
            config.append({"source": "FromClaim", **entry})
    results = [_result(each, requests[each.request].get("tolerations")) for each in allocation.devices]
    waits = any(each.binding_conditions for each in allocation.devices)
    whole = {
        "devices": _without_empty({"results": results, "config": config}),
        "nodeSelector": node_selector_of(allocation.nodes),
        "allocationTimestamp": format_time(now) if waits else None,
    }
    return {key: value for key, value in whole.items() if value is not None}


def reservation_for(consumer: Consumer) -> Json:
    return {"resource": consumer.resource, "name": consumer.name, "uid": consumer.uid}


def node_selector_of(terms: tuple[NodeTerm, ...] | None) -> Json | None:
    def expressions(selector: Selector) -> list[Json]:
        return [_without_empty({"key": x.key, "operator": x.operator.value, "values": [*x.values]}) for x in selector]

    written = [{"matchExpressions": expressions(x.labels), "matchFields": expressions(x.names)} for x in terms or ()]
    return None if terms is None else {"nodeSelectorTerms": list(map(_without_empty, written))}


def result_of(device: AllocatedDevice) -> Json:
    """A result with no share ID and no tolerations."""
    driver, pool, name = device.device
    consumed = {name: _quantity(thousandths) for name, thousandths in device.consumed or ()}
    optional = {
        "adminAccess": device.is_admin,
        "consumedCapacity": consumed,
        "bindingConditions": list(device.binding_conditions),
        "bindingFailureConditions": list(device.failure_conditions),
    }
    return {"request": device.request, "driver": driver, "pool": pool, "device": name} | _without_empty(optional)


def extended_requests(spec: wire.PodSpec, classes: Mapping[str, str]) -> ExtendedRequests:
    """A request for each container and each of these resources. An init container that ends reuses later ones'."""
    containers, made = [*spec.init_containers, *spec.containers], ExtendedRequests([], [], {})
    asked = [amounts(each.resources.limits | each.resources.requests, "requests") for each in containers]
    ending = {place for place, each in enumerate(spec.init_containers) if not each.is_sidecar}
    for resource, device_class in sorted(classes.items()):
        own: dict[int, tuple[str, int]] = {}
        # The last first, since a container can reuse only what is for those that start after it.
        for place in (each for each in reversed(range(len(containers))) if asked[each].get(resource)):
            lacking, used = asked[place][resource], list[str]()
            for name, count in sorted(own.values(), key=lambda each: -each[1]) if place in ending else ():
                if lacking > 0:
                    lacking, used = lacking - count, [*used, name]
            if lacking > 0:
                own[place] = f"container-{place}-request-{sorted(asked[place]).index(resource)}", lacking
                used.append(own[place][0])
            container = containers[place].name
            made.mappings.extend({"containerName": container, "resourceName": resource, "requestName": x} for x in used)
        for name, count in sorted(own.values()):
            exactly = {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": count}
            made.requests.append({"name": name, "exactly": exactly})
            made.of_each.setdefault(resource, []).extend([name] * count)
    return made


def extended_claim(key: str, pod: Consumer, requests: list[Json]) -> Json:
    namespace, _, name = key.partition("/")
    metadata = {
        "name": name,
        "namespace": namespace,
        "annotations": {devices.EXTENDED_CLAIM: "true"},
        "finalizers": [devices.FINALIZER],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}],
    }
    heading = {"apiVersion": devices.API_VERSION, "kind": "ResourceClaim"}
    return heading | {"metadata": metadata, "spec": {"devices": {"requests": requests}}}


def _result(device: AllocatedDevice, tolerations: object) -> Json:
    share = str(uuid.uuid4()) if device.consumed is not None else None
    return result_of(device) | _without_empty({"shareID": share, "tolerations": tolerations})


def _requests_in(spec: Json) -> Iterator[tuple[str, Json]]:
    for request in spec.get("requests") or ():
        if request.get("exactly"):
            yield request["name"], request["exactly"]
        for each in request.get("firstAvailable") or ():
            yield f"{request['name']}/{each['name']}", each


def _quantity(thousandths: int) -> str:
    return f"{thousandths}m" if thousandths % 1000 else format_amount(MEMORY, thousandths // 1000)


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}
