"""Gives a random cluster several GPU models, and quotas that name them."""

from tests.support.builders import GPU, MODEL, REQUIRED, expression

_MODELS = ["A100", "H100", "L4"]
_MIG = "nvidia.com/mig-3g.40gb"


def with_random_models(rng, manifests):
    """Quotas name models, the total or both, alike in all queues or each in its own way. Some nodes are sliced."""
    models, nodes = _MODELS[: rng.choice([2, 2, 3])], [each for each in manifests if each["kind"] == "Node"]
    model_of, offered = {}, dict.fromkeys(models, 0)
    for index, node in enumerate(rng.sample(nodes, len(nodes))):
        model = model_of[node["metadata"]["name"]] = models[index % len(models)]
        node["metadata"]["labels"] |= {MODEL: model} if rng.random() < 0.95 else {}
        offered[model] += int(node["status"]["allocatable"].get(GPU, 0))
    style = rng.choice(["models", "models", "models", "both", "mixed", "mixed", "total"])
    for queue in (each for each in manifests if each["kind"] == "Queue"):
        _by_model(rng, queue["spec"], rng.choice(["models", "both", "total"]) if style == "mixed" else style, offered)
    gangs = {}
    for pod in (each for each in manifests if each["kind"] == "Pod"):
        gangs.setdefault(pod["metadata"]["labels"].get("job", pod["metadata"]["name"]), []).append(pod)
    for members in gangs.values():
        _choose(rng, members, models, model_of)
    if rng.random() < 0.2:
        _slice(rng, rng.choice(nodes), gangs.values())
    specs = [each["spec"] for each in manifests if each["kind"] == "Queue"]
    if rng.random() < 0.3:
        _cap_otherwise(rng, specs, offered)
    if rng.random() < 0.2:
        _leave_out(specs, rng.choice(models))
    return manifests


def _by_model(rng, spec, style, offered):
    for field in ("quota", "limit", "reserve"):
        if style != "total" and GPU in spec.get(field, {}):
            amounts = spec[field] = dict(spec[field])
            gpus = int(amounts[GPU] if style == "both" else amounts.pop(GPU))
            for model in (model for model in offered if rng.random() < 0.85):
                even = round(gpus * offered[model] / max(sum(offered.values()), 1))
                amounts[f"{GPU}@{model}"] = rng.choice([even, even, 0, min(gpus, offered[model])])


def _cap_otherwise(rng, specs, offered):
    """Gives queues a limit or a reserve of a model or the total, whichever their quotas name."""
    for spec in (spec for spec in specs if rng.random() < 0.5):
        field, model = rng.choice(["limit", "limit", "reserve"]), rng.choice(list(offered))
        resource = rng.choice([GPU, f"{GPU}@{model}", f"{GPU}@{model}"])
        spec[field] = spec.get(field, {}) | {resource: rng.randint(0, offered[model])}


def _leave_out(specs, model):
    for spec in (spec for spec in specs if "quota" in spec):
        spec["quota"] = {resource: n for resource, n in spec["quota"].items() if resource != f"{GPU}@{model}"}


def _choose(rng, members, models, model_of):
    """Has some gangs select one model or two, which take in the nodes where they run."""
    used = {model_of[node] for pod in members if (node := pod["spec"].get("nodeName")) in model_of}
    if rng.random() < 0.5:
        return
    allowed = sorted(used or rng.sample(models, rng.choice([1, 1, 2])))
    for spec in (pod["spec"] for pod in members):
        if len(allowed) == 1:
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | {MODEL: allowed[0]}
        else:
            terms = {"nodeSelectorTerms": [{"matchExpressions": [expression(MODEL, "In", *allowed)]}]}
            spec["affinity"] = spec.get("affinity", {}) | {"nodeAffinity": {REQUIRED: terms}}


def _slice(rng, node, gangs):
    """Makes a node's GPUs time-slices, or adds MIG devices that some waiting gangs ask for."""
    if rng.random() < 0.5:
        node["metadata"]["labels"][f"{GPU}.replicas"] = rng.choice("23")
        return
    node["status"]["allocatable"][_MIG] = str(rng.randint(2, 4))
    for members in gangs:
        if rng.random() < 0.4 and not any("nodeName" in pod["spec"] for pod in members):
            for resources in (container["resources"] for pod in members for container in pod["spec"]["containers"]):
                for amounts in resources.values():
                    amounts |= {_MIG: "1"} if amounts.pop(GPU, None) else {}
