"""Manifests for Dynamic Resource Allocation, in the shape of NVIDIA's driver and of dranet."""

from tests.support.builders import GPU, flatten, node

API = "resource.k8s.io/v1"
NVIDIA, NET, MIG, CHANNELS = "gpu.nvidia.com", "dra.net", "mig.nvidia.com", "compute-domain.nvidia.com"
ROOT = "resource.kubernetes.io/pcieRoot"
CLIQUE = "nvidia.com/gpu.clique"


def _object(kind, name, spec, ns=None):
    metadata = {"name": name, "uid": f"uid-{kind}-{name}"} | ({"namespace": ns} if ns else {})
    return {"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec}


def _selectors(texts):
    return [{"cel": {"expression": text}} for text in texts]


def having(name, value, driver=NVIDIA):
    return f"device.attributes['{driver}'].{name} == '{value}'"


def device_class(name, *selectors, extended=None, **spec):
    spec |= {"selectors": _selectors(selectors)} | ({"extendedResourceName": extended} if extended else {})
    return _object("DeviceClass", name, spec)


def classes(extended=GPU):
    return [
        device_class(NVIDIA, f"device.driver == '{NVIDIA}' && {having('type', 'gpu')}", extended=extended),
        device_class(MIG, f"device.driver == '{NVIDIA}' && {having('type', 'mig')}"),
        device_class(NET, f"device.driver == '{NET}'"),
        device_class(CHANNELS, f"device.driver == '{CHANNELS}'"),
    ]


def device(name, memory=None, shared=False, root=None, spec=None, **attributes):
    def typed(value):
        return value if isinstance(value, dict) else {{int: "int", bool: "bool", str: "string"}[type(value)]: value}

    attributes |= {ROOT: root} if root else {}
    made = {"name": name, "attributes": {key: typed(value) for key, value in attributes.items()}}
    made |= {"capacity": {"memory": {"value": f"{memory}Gi"}}} if memory else {}
    return made | ({"allowMultipleAllocations": True} if shared else {}) | (spec or {})


def gpu(index, memory=80, model="H100", **fields):
    return device(f"gpu-{index}", memory, type="gpu", productName=model, uuid=f"GPU-{index}", **fields)


def resource_slice(on, devices, driver=NVIDIA, pool=None, generation=1, of=1, part=0, **spec):
    """`on` is a node's name, or the labels of the nodes; None is all nodes."""
    if isinstance(on, dict):
        terms = [{"matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in on.items()]}]
        spec |= {"nodeSelector": {"nodeSelectorTerms": terms}}
    else:
        spec |= {"nodeName": on} if on else {"allNodes": True}
    spec |= {"driver": driver, "pool": {"name": pool or on, "generation": generation, "resourceSliceCount": of}}
    return _object("ResourceSlice", f"{pool or on}-{driver}-{generation}-{part}", spec | {"devices": devices})


def dra_node(name, cards=8, shared=False, model="H100", **fields):
    """A node whose GPUs come through claims, and its slice."""
    return [node(name, **fields), resource_slice(name, [gpu(i, shared=shared, model=model) for i in range(cards)])]


def partitioned(on, cards=1):
    """A slice of cards that can each be used whole, or as a 4g and a 3g, or as a 4g and three 1g."""

    def drawing(card, places):
        counters = {f"slice-{place}": {"value": "1"} for place in places}
        return {"consumesCounters": [{"counterSet": f"card-{card}", "counters": counters}]}

    def instance(card, size, start):
        spec = drawing(card, range(start, start + size))
        attributes = {
            "type": "mig",
            "profile": f"{size}g.{size}0gb",
            "parentUUID": f"GPU-{card}",
            "productName": "H100",
        }
        return device(f"gpu-{card}-mig-{size}g-{start}", size * 10, spec=spec, **attributes)

    places = (4, 0), (3, 4), (1, 4), (1, 5), (1, 6)
    devices = [[gpu(i, spec=drawing(i, range(7))), *(instance(i, *x) for x in places)] for i in range(cards)]
    sets = [
        {"name": f"card-{i}", "counters": drawing(i, range(7))["consumesCounters"][0]["counters"]} for i in range(cards)
    ]
    return resource_slice(on, flatten(*devices), sharedCounters=sets)


def taint_rule(name, key="broken", **selector):
    rule = _object("DeviceTaintRule", name, {"deviceSelector": selector, "taint": {"key": key, "effect": "NoSchedule"}})
    return rule | {"apiVersion": "resource.k8s.io/v1alpha3"}


def request(name="gpu", count=1, of=NVIDIA, where=(), memory=None, **fields):
    """A `count` of 0 asks for all."""
    exactly = {"deviceClassName": of, "selectors": _selectors(where)} | fields
    exactly |= {"allocationMode": "ExactCount", "count": count} if count else {"allocationMode": "All"}
    return {
        "name": name,
        "exactly": exactly | ({"capacity": {"requests": {"memory": f"{memory}Gi"}}} if memory else {}),
    }


def first_available(name, *requests):
    return {"name": name, "firstAvailable": [{"name": each["name"], **each["exactly"]} for each in requests]}


def claim(name, *requests, match=None, ns="default", **devices):
    devices |= {"requests": list(requests or [request()])} | (
        {"constraints": [{"matchAttribute": match}]} if match else {}
    )
    return _object("ResourceClaim", name, {"devices": devices}, ns)


def claim_template(name, *requests, ns="default", **fields):
    return _object("ResourceClaimTemplate", name, {"spec": claim(name, *requests, **fields)["spec"]}, ns)


def channel(domain):
    """The template that NVIDIA's controller makes for a ComputeDomain."""
    parameters = {"kind": "ComputeDomainChannelConfig", "domainID": f"id-of-{domain}"}
    config = [{"requests": ["channel"], "opaque": {"driver": CHANNELS, "parameters": parameters}}]
    return claim_template(domain, request("channel", of=CHANNELS), config=config)


def result(on, name, request="gpu", driver=NVIDIA, memory=None, **fields):
    made = {"request": request, "driver": driver, "pool": on, "device": name} | fields
    share = {"consumedCapacity": {"memory": f"{memory}Gi"}, "shareID": "00000000-0000-4000-8000-000000000000"}
    return made | (share if memory else {})


def allocated(manifest, on, results, *pods):
    """The claim with these devices, reserved for these pods."""
    here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]}
    consumers = [{"resource": "pods", "name": x["metadata"]["name"], "uid": x["metadata"]["uid"]} for x in pods]
    allocation = {"devices": {"results": results}} | ({"nodeSelector": here} if on else {})
    return manifest | {"status": {"allocation": allocation, "reservedFor": consumers}}


def using(pods, *claims, templates=()):
    """The pods, each with these claims."""
    for each in flatten(pods):
        entries = each["spec"].setdefault("resourceClaims", [])
        entries += [{"name": name, "resourceClaimName": name} for name in claims]
        entries += [{"name": name, "resourceClaimTemplateName": name} for name in templates]
    return flatten(pods)


def claiming(pods, *requests, **fields):
    """Waiting pods, each with a claim of its own name."""
    names = [each["metadata"]["name"] for each in flatten(pods)]
    return [
        *(claim(name, *requests, **fields) for name in names),
        *(using(each, name)[0] for each, name in zip(flatten(pods), names, strict=True)),
    ]


def holding(pod, *cards, memory=None):
    """A running pod, and its claim for these of its node's cards."""
    on, name = pod["spec"]["nodeName"], pod["metadata"]["name"]
    results = [result(on, f"gpu-{index}", memory=memory) for index in cards]
    return [allocated(claim(name, request(count=len(cards), memory=memory)), on, results, pod), *using(pod, name)]
