"""Manifests with defaults, as the API server would return them."""

from datetime import UTC, datetime

from gangline.formats.kubernetes.kinds import deleted_pod_kind, kinds_for

GPU, HOST, KEY = "nvidia.com/gpu", "kubernetes.io/hostname", "gangline.dev/"
MODEL = "nvidia.com/gpu.product"
NOW = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()
REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


def stamp(seconds):
    return datetime.fromtimestamp(NOW + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node(name, gpu=0, cpu=64, memory="512Gi", slots=110, taints=(), cordoned=False, **labels):
    """A taint is written as kubectl takes it, key=value:Effect."""
    room = {"cpu": str(cpu), "memory": memory, "pods": str(slots)} | ({GPU: str(gpu)} if gpu else {})
    parts = [(*taint.split(":")[0].partition("="), taint.split(":")[1]) for taint in taints]
    spec = {
        "taints": [{"key": k, "value": v, "effect": effect} for k, _, v, effect in parts],
        "unschedulable": cordoned,
    }
    metadata = {"name": name, "labels": {HOST: name} | labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": {"allocatable": room}}


def booting(manifest, age=60, has_gpus=True):
    """A node that has just registered: not ready, or ready and without its GPUs."""
    manifest["metadata"]["creationTimestamp"] = stamp(-age)
    if has_gpus:
        manifest["spec"]["taints"].append({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"})
    else:
        manifest["status"]["allocatable"].pop(GPU, None)
    return manifest


def nodes(count, prefix="n", **fields):
    return [node(f"{prefix}{index}", **fields) for index in range(count)]


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def queue(name, quota=None, limit=None, reserve=None, **spec):
    """A number stands for so many GPUs."""
    amounts = {"quota": quota, "limit": limit, "reserve": reserve}
    spec |= {
        key: value if isinstance(value, dict) else {GPU: value} for key, value in amounts.items() if value is not None
    }
    return {"apiVersion": "gangline.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def reservation(name, start, end, nodes=None, age=None, **spec):
    """Times are seconds from now. `nodes` are those that its status records."""
    metadata = {"name": name} | ({} if age is None else {"creationTimestamp": stamp(-age)})
    manifest = {"apiVersion": "gangline.dev/v1alpha1", "kind": "Reservation", "metadata": metadata}
    return manifest | {"spec": {"start": stamp(start), "end": stamp(end)} | spec, "status": {"nodes": nodes or []}}


def usage_summary(runtimes=None, recent=None):
    """`runtimes` are seconds by user and GPUs, and `recent` GPU-seconds by queue and user."""
    times = {"time": stamp(-60), "lastSubmitted": stamp(-7200), "lastStarted": stamp(-3600)}
    spec = {
        "runtimes": [{"user": user, "gpus": gpus, "seconds": n} for (user, gpus), n in (runtimes or {}).items()],
        "recentUse": [
            {"queue": name, "user": user, "gpuSeconds": n} | times for (name, user), n in (recent or {}).items()
        ],
    }
    return {
        "apiVersion": "gangline.dev/v1alpha1",
        "kind": "UsageSummary",
        "metadata": {"name": "gangline"},
        "spec": spec,
    }


def budget(name, allowed, **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return {"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec, "status": status}


def container(name="main", gpu=0, cpu=0, memory=0, **fields):
    asked = {key: str(amount) for key, amount in ((GPU, gpu), ("cpu", cpu), ("memory", memory)) if amount}
    return {"name": name, "image": "app", "resources": {"requests": asked, "limits": dict(asked)}} | fields


def pod(
    name,
    gpu=0,
    cpu=0,
    memory=0,
    *,
    on=None,
    age=60,
    ns="default",
    labels=None,
    notes=None,
    port=None,
    phase=None,
    deleted=None,
    disrupted=False,
    nominated=None,
    nominated_by=None,
    owner=None,
    queue=None,
    **spec,
):
    """`notes` are annotations under gangline.dev/, `owner` is (kind, name), and other keywords go in the spec."""
    metadata = {"name": name, "namespace": ns, "uid": f"uid-{ns}-{name}", "creationTimestamp": stamp(-age)}
    metadata |= {"labels": dict(labels or {}), "annotations": {KEY + k: str(v) for k, v in (notes or {}).items()}}
    metadata["labels"] |= {KEY + "queue": queue} if queue else {}
    main = container(gpu=gpu, cpu=cpu, memory=memory, ports=[{"containerPort": 80, "hostPort": port}] if port else [])
    spec = {"schedulerName": "gangline", "containers": [main]} | ({"nodeName": on} if on else {}) | spec
    status = {"phase": phase or ("Running" if on else "Pending")}
    if deleted is not None:
        metadata["deletionTimestamp"] = stamp(deleted)
    if owner:
        metadata["ownerReferences"] = [
            {"kind": owner[0], "name": owner[1], "uid": f"uid-{owner[1]}", "controller": True}
        ]
    if disrupted:
        status["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
    if nominated:
        status["nominatedNodeName"] = nominated
    if nominated_by:
        metadata["managedFields"] = [{"manager": nominated_by, "fieldsV1": {"f:status": {"f:nominatedNodeName": {}}}}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def pods(name, count, on=None, **fields):
    """name-0, name-1 and so on. `on` is one node for all, or a list with a node or None for each."""
    where = on if isinstance(on, list) else [on] * count
    return [pod(f"{name}-{index}", on=where[index], **fields) for index in range(count)]


def gang(name, count, minimum=None, *, part=None, role_minimum=None, labels=None, notes=None, **fields):
    """With `part`, the pods are named after it and have it as their role. All carry the label job=name."""
    labels = {KEY + "gang": name, "job": name} | ({KEY + "role": part} if part else {}) | (labels or {})
    notes = (
        {"min-members": minimum or count} | ({"role-min-members": role_minimum} if role_minimum else {}) | (notes or {})
    )
    return pods(part or name, count, labels=labels, notes=notes, **fields)


def term(key=HOST, **labels):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key}


def apart(key=HOST, **labels):
    return {"podAntiAffinity": {REQUIRED: [term(key, **labels)]}}


def beside(key=HOST, **labels):
    return {"podAffinity": {REQUIRED: [term(key, **labels)]}}


def spread(key, skew=1, when="DoNotSchedule", **labels):
    return term(key, **labels) | {"maxSkew": skew, "whenUnsatisfiable": when}


def expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def flatten(*parts):
    return [item for part in parts for item in (part if isinstance(part, list) else [part])]


def kind_of(manifest):
    named = (kind for kind in (*kinds_for(), deleted_pod_kind()) if kind.name == manifest["kind"])
    return next(kind for kind in named if manifest.get("apiVersion", kind.api_version) == kind.api_version)
