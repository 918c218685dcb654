"""Random variations on any generated cluster: what its gangs declare, their twins, and the settings."""

import copy

from tests.support.builders import HOST, KEY, PREFERRED, REQUIRED, booting, expression, stamp
from tests.support.operators import job

HOUR = 3600


def gangs_in(manifests):
    """The pods of each gang that is marked with the label, and each other pod alone."""
    gangs = {}
    for manifest in manifests:
        if manifest["kind"] == "Pod":
            metadata = manifest["metadata"]
            name = metadata["labels"].get(KEY + "gang", metadata["name"])
            gangs.setdefault((metadata["namespace"], name), []).append(manifest)
    return list(gangs.values())


def with_exclusive_jobs(rng, manifests):
    """Some gangs keep away from the pods that differ from them in a label or two, such as those of any other job."""

    def term():
        team = expression("team", rng.choice(["In", "NotIn"]), *rng.sample("abc", rng.randint(1, 2)))
        among = rng.choice([[], [expression("run", "Exists")], [team]])
        return {
            "labelSelector": {"matchExpressions": among},
            "mismatchLabelKeys": rng.choice([["run"], ["run"], ["team"], ["run", "team"], []]),
            "topologyKey": rng.choice([HOST, HOST, "zone"]),
        } | rng.choice([{}, {"namespaceSelector": {}}])

    for members in gangs_in(manifests):
        labels = {"run": rng.choice("1234"), "team": rng.choice("abc")}
        labels = {key: value for key, value in labels.items() if rng.random() < 0.85}
        required = {REQUIRED: [term() for _ in range(rng.choice([1, 1, 2]))]}
        rules = rng.choice([{}, {}, required, required, {PREFERRED: [{"weight": 50, "podAffinityTerm": term()}]}])
        for member in members:
            member["metadata"]["labels"] = member["metadata"]["labels"] | labels
            if rules:
                member["spec"]["affinity"] = member["spec"].get("affinity", {}) | {"podAntiAffinity": rules}
    return manifests


def with_random_policies(rng, manifests):
    """Some gangs declare a runtime and some overrun it; some have waited long enough to reserve; some never preempt."""
    jobs = []
    for members in gangs_in(manifests):
        is_running = any("nodeName" in member["spec"] for member in members)
        if rng.random() < 0.5:
            runtime = rng.choice(["30s", "30s", "5m", "2h"])
            for member in members:
                member["metadata"]["annotations"][KEY + "max-runtime"] = runtime
        if rng.random() < (0.15 if is_running else 0.5):
            set_age(members, rng.choice([700, HOUR, 2 * HOUR]))
        if rng.random() < 0.15:
            rng.choice(members)["spec"]["preemptionPolicy"] = "Never"
        owners = members[0]["metadata"].get("ownerReferences")
        if owners and is_running and rng.random() < 0.1:  # made long before its pods, which are then a second try
            jobs.append(job(owners[0]["name"], len(members), age=3 * HOUR, ns=members[0]["metadata"]["namespace"]))
    return manifests + jobs


def with_twins(rng, manifests):
    """Some waiting gangs get a copy that differs in one thing. An engine that takes them for alike goes wrong."""
    twins = []
    for members in gangs_in(manifests):
        if not any("nodeName" in member["spec"] for member in members) and rng.random() < 0.4:
            twin = _renamed(members, rng.choice(["a-", "z-"]))  # ahead in line, or behind
            rng.choice([_other_policy, _other_age, _other_minimum, _other_namespace, _other_priority])(rng, twin)
            twins += twin
    return manifests + twins


def with_room_to_come(rng, manifests):
    """Some nodes have a twin that is booting, and some pods take long to stop."""
    twins = []
    for manifest in manifests:
        metadata = manifest["metadata"]
        if manifest["kind"] == "Node" and rng.random() < 0.6:
            metadata["labels"]["node.kubernetes.io/instance-type"] = metadata["name"]
            twin = copy.deepcopy(manifest)
            twin["metadata"]["name"] = twin["metadata"]["labels"][HOST] = f"new-{metadata['name']}"
            twins.append(booting(twin, rng.choice([10, 500, 700]), has_gpus=rng.random() < 0.5))
        elif manifest["kind"] == "Pod" and "nodeName" in manifest["spec"] and rng.random() < 0.15:
            metadata["annotations"].pop(KEY + "preemptible", None)
            metadata |= {"deletionTimestamp": stamp(rng.choice([700, HOUR])), "deletionGracePeriodSeconds": 710}
    return manifests + twins


def random_settings(rng):
    """Keywords for `Settings`, mostly none: those that bear on evictions and reservations."""
    choices = [
        (0.15, "hard_disruption_budgets", True),
        (0.03, "pause_evictions", True),
        (0.1, "eviction_delay", 75),
        (0.05, "max_evictions_per_minute", 2),
        (0.15, "reserve_after", 0),
        (0.3, "repair_timeout", 30),
        (0.15, "reclaim_patience", 1800),
        (0.15, "budget_grace", 75),
    ]
    return {name: value for chance, name, value in choices if rng.random() < chance}


def _renamed(members, prefix):
    twin = copy.deepcopy(members)
    for member in twin:
        metadata = member["metadata"]
        for owned in (metadata, *metadata.get("ownerReferences", ())):
            owned["name"], owned["uid"] = prefix + owned["name"], prefix + owned["uid"]
        if KEY + "gang" in metadata["labels"]:
            metadata["labels"][KEY + "gang"] = prefix + metadata["labels"][KEY + "gang"]
        member["status"].pop("nominatedNodeName", None)
    return twin


def set_age(members, seconds):
    for member in members:
        member["metadata"]["creationTimestamp"] = stamp(-seconds)


def _other_policy(_, members):
    were_never = [member["spec"].pop("preemptionPolicy", None) for member in members]
    for member in () if any(were_never) else members:
        member["spec"]["preemptionPolicy"] = "Never"


def _other_age(rng, members):
    """Of all members, or of one: a gang's place in line goes by its oldest, and its patience by its youngest."""
    set_age(rng.choice([members, members[:1]]), rng.choice([20, 3 * HOUR]))


def _other_minimum(_, members):
    for member in members:
        notes = member["metadata"]["annotations"]
        if KEY + "min-members" in notes:
            notes[KEY + "min-members"] = "1" if notes[KEY + "min-members"] != "1" else str(len(members))


def _other_namespace(_, members):
    for member in members:
        member["metadata"]["namespace"] = "vision" if member["metadata"]["namespace"] == "default" else "default"


def _other_priority(rng, members):
    step = rng.choice([-1, 1, 5])
    for member in members:
        member["spec"]["priority"] = member["spec"].get("priority", 0) + step
