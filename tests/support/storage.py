"""Storage manifests with defaults, and random storage for a random cluster."""

from tests.support.builders import HOST, expression

DRIVER = "disk.example.com"
ZONE, OLD_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
ONCE, MANY, ONE_POD = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"


def _storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}} | fields


def storage_class(name, provisioner="kubernetes.io/no-provisioner", waits=True, **topology):
    terms = [{"matchLabelExpressions": [{"key": key, "values": values}]} for key, values in topology.items()]
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    return _storage("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, allowedTopologies=terms)


def claim(name, storage_class="local", size=10, mode=ONCE, *, bound=None, selected=None, ns="default", **spec):
    notes = ({"pv.kubernetes.io/bind-completed": "yes"} if bound else {}) | (
        {SELECTED_NODE: selected} if selected else {}
    )
    spec |= {"storageClassName": storage_class, "accessModes": [mode]} | ({"volumeName": bound} if bound else {})
    spec["resources"] = {"requests": {"storage": f"{size}Gi"}}
    metadata = {"name": name, "namespace": ns, "uid": f"uid-claim-{ns}-{name}", "annotations": notes}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def volume(name, storage_class="local", size=10, mode=ONCE, *, on=None, claimed=None, labels=None, handle=None, **spec):
    """`on` is a node's name, or (label, value). `claimed` is a claim's name, or (namespace, name)."""
    spec |= {"storageClassName": storage_class, "accessModes": [mode], "capacity": {"storage": f"{size}Gi"}}
    spec["csi"] = {"driver": DRIVER, "volumeHandle": handle or name}
    if on:
        key, value = (HOST, on) if isinstance(on, str) else on
        spec["nodeAffinity"] = {
            "required": {"nodeSelectorTerms": [{"matchExpressions": [expression(key, "In", value)]}]}
        }
    if claimed:
        namespace, claim_name = ("default", claimed) if isinstance(claimed, str) else claimed
        spec["claimRef"] = {"namespace": namespace, "name": claim_name}
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}


def bound_claim(name, mode=ONCE, ns="default", **fields):
    volume_name = f"pv-{ns}-{name}"
    return [
        claim(name, mode=mode, bound=volume_name, ns=ns),
        volume(volume_name, mode=mode, claimed=(ns, name), **fields),
    ]


def volume_limit(node, count):
    return _storage(
        "CSINode", node, spec={"drivers": [{"name": DRIVER, "nodeID": node, "allocatable": {"count": count}}]}
    )


def attachment(node, volume_name):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return _storage("VolumeAttachment", f"{volume_name}-{node}", spec=spec)


def counted_driver(name):
    return _storage("CSIDriver", name, spec={"storageCapacity": True})


def capacity(name, storage_class, size, **labels):
    made = _storage("CSIStorageCapacity", name, storageClassName=storage_class, capacity=f"{size}Gi")
    made["metadata"]["namespace"] = "default"
    return made | {"nodeTopology": {"matchLabels": labels}}


def mounting(*claims):
    return [{"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}} for index, name in enumerate(claims)]


def with_own_claims(pods, *shared, **fields):
    """The pods, each mounting a new claim of its own name, and those claims."""
    for pod in pods:
        pod["spec"]["volumes"] = mounting(pod["metadata"]["name"], *shared)
    return pods + [claim(pod["metadata"]["name"], **fields) for pod in pods]


def with_random_storage(rng, manifests):
    """Gives some of these pods volumes. Returns them all, with the storage objects first."""
    pick, nodes = rng.choice, [item for item in manifests if item["kind"] == "Node"]
    names = [node["metadata"]["name"] for node in nodes]
    for node in nodes:
        node["metadata"]["labels"] |= pick([{ZONE: pick("abc")}, {ZONE: pick("abc")}, {OLD_ZONE: pick("abc")}, {}])
    made = [
        storage_class("local"),
        storage_class("zonal", DRIVER, zone=["a", "b"]),
        storage_class("counted", "lvm.example.com"),
        storage_class("now", DRIVER, waits=False),
        counted_driver("lvm.example.com"),
        *(capacity(f"room-{zone}", "counted", pick([5, 10, 20]), zone=zone) for zone in "ab"),
        *(volume_limit(name, pick([1, 2, 2, 3])) for name in names if rng.random() < 0.6),
    ]
    sites = pick([[pick(names)], names, names, [("zone", zone) for zone in "abc"], [*names, ("zone", "a"), None]])
    for index in range(rng.randint(0, 3 * len(names))):
        kind, labels = pick(["local", "local", "local", "zonal", "counted"]), {"tier": pick(["fast", "slow"])}
        made.append(
            volume(f"free-{index}", kind, pick([10, 20]), pick([ONCE] * 4 + [MANY]), on=pick(sites), labels=labels)
        )

    def new_claim(name, ns):
        if rng.random() < 0.4:
            labels = pick([{}, {}, {pick([ZONE, OLD_ZONE]): pick(["a", "b__c"])}])
            where, handle = pick([None, None, pick(names), ("zone", pick("abc"))]), pick([None, None, None, "same"])
            made.extend(bound_claim(name, pick([ONCE, ONE_POD]), ns, on=where, labels=labels, handle=handle))
            made.extend([attachment(pick(names), f"pv-{ns}-{name}")] if rng.random() < 0.15 else [])
        elif rng.random() < 0.95:
            kind = pick(["local"] * 8 + ["zonal", "counted"] * 3 + ["now", "gone"])
            more = pick([{}] * 6 + [{"selector": {"matchLabels": {"tier": "fast"}}}, {"selected": pick(names)}])
            made.append(claim(name, kind, pick([10, 10, 20]), pick([ONCE] * 5 + [MANY]), ns=ns, **more))
            if rng.random() < 0.08:
                made.append(volume(f"promised-{ns}-{name}", kind, 10, on=pick(names), claimed=(ns, name)))
        return name

    common = {ns: [new_claim(f"common-{index}", ns) for index in range(3)] for ns in ("default", "vision")}
    for pod in (item for item in manifests if item["kind"] == "Pod" and rng.random() < 0.7):
        name, ns = pod["metadata"]["name"], pod["metadata"]["namespace"]
        own = [new_claim(f"{name}-data{index}", ns) for index in range(pick([0, 1, 1, 1, 2]))]
        pod["spec"]["volumes"] = mounting(*own, *([pick(common[ns])] if rng.random() < 0.3 else []))
        if rng.random() < 0.1:
            disk = {"targetPortal": "127.0.0.1:3260", "iqn": f"iqn.2026-01.com.example:{pick('ab')}", "lun": 0}
            pod["spec"]["volumes"].append({"name": "raw", "iscsi": disk | {"readOnly": pick([True, False])}})
    return made + manifests
