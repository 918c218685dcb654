"""Random variations on any generated cluster, in what decides the right to evict and its cost."""

import copy

from tests.support.builders import GPU, KEY, budget, queue, stamp
from tests.support.operators import annotated
from tests.support.troubles import failed, finished, in_subgroups, owned_by_the_first, stalled, upstream_group
from tests.support.variations import HOUR, gangs_in, set_age


def with_random_terms(rng, manifests, has_troubles=True):
    """Queues get patience, mixed quotas and children. Gangs get ages, grace periods and budgets.

    With `has_troubles`, some are also put out of work, some grow, and some get members that are not interchangeable.
    """
    more = []
    queues = [manifest for manifest in manifests if manifest["kind"] == "Queue"]
    parents = {each["spec"].get("parent") for each in queues}
    is_mixed = rng.random() < 0.4
    for each in queues:
        _vary_queue(rng, each["spec"], is_mixed)
        if (name := each["metadata"]["name"]) not in parents and rng.random() < 0.1:
            more.append(queue(f"{name}-child", rng.randint(0, 2), parent=name))
    gangs = gangs_in(manifests)
    for members in gangs:
        _vary_gang(rng, members)
    running = [members for members in gangs if any("nodeName" in member["spec"] for member in members)]
    for members in running if has_troubles else ():
        if rng.random() < 0.15:
            more += _put_out_of_work(rng, members)
        elif KEY + "gang" in members[0]["metadata"]["labels"] and rng.random() < 0.15:
            members.append(_one_more(rng, members[0]))
            more.append(members[-1])
    for members in gangs if has_troubles else ():
        if len(members) > 1 and KEY + "gang" in members[0]["metadata"]["labels"] and rng.random() < 0.3:
            more += _give_parts(rng, members)
    if rng.random() < 0.4:
        more.append(budget("y", rng.choice([0, 0, 1, 2]), kind="y"))
    return manifests + more


def _vary_queue(rng, spec, is_mixed):
    if rng.random() < 0.25:
        spec["patience"] = rng.choice(["0s", "5m", "4h"])
    if rng.random() < 0.2:
        spec["maxGracePeriod"] = rng.choice(["10s", "2m"])
    if is_mixed and "reserve" not in spec:
        gpus, cpus = {GPU: spec.get("quota", {}).get(GPU, 1)}, {"cpu": rng.randint(0, 8)}
        spec["quota"] = rng.choice([gpus, gpus, gpus | cpus, cpus])


def _vary_gang(rng, members):
    is_running = any("nodeName" in member["spec"] for member in members)
    if rng.random() < 0.5:  # about the loss budget, if it runs, and about budgetGrace, if it waits
        set_age(members, rng.choice([700, 1500, HOUR, 10 * HOUR] if is_running else [599, 600, 601, HOUR]))
    grace, is_bare = rng.choice([None, None, None, 0, 120, 3600]), rng.random() < 0.15
    for member in members:
        member["spec"] |= {} if grace is None else {"terminationGracePeriodSeconds": grace}
        if is_bare:
            member["metadata"].pop("ownerReferences", None)
    if rng.random() < 0.1:
        annotated(members, **{"karpenter.sh/do-not-disrupt": "true"})
    if is_running and rng.random() < 0.1:
        annotated(members[:1], **{KEY + "checkpointed-at": stamp(-rng.choice([10, 800]))})


def _one_more(rng, member):
    """A like member that waits."""
    new = copy.deepcopy(member) | {"status": {"phase": "Pending"}}
    new["spec"].pop("nodeName", None)
    new["metadata"].pop("deletionTimestamp", None)
    new["metadata"] |= {key: new["metadata"][key] + "-more" for key in ("name", "uid")}
    set_age([new], rng.choice([5, 60]))
    return new


def _put_out_of_work(rng, members):
    """Its job ends, or a member stalls or fails: lately, or so long ago that the gang gives way."""
    ago, member = rng.choice([10, 400]), rng.choice([each for each in members if "nodeName" in each["spec"]])
    if rng.random() < 0.4:
        return finished(members, ago)[:1]
    set_age(members, ago + 60)
    failed(member, ago) if rng.random() < 0.4 else stalled(member)
    return []


def _give_parts(rng, members):
    """An essential member, subgroups, or a wish to go as one. Returns the PodGroup, if that takes one."""
    metadata, choice = members[0]["metadata"], rng.random()
    name, minimum = metadata["labels"][KEY + "gang"], int(metadata["annotations"][KEY + "min-members"])
    if choice < 0.35 or metadata["namespace"] != "default":
        owned_by_the_first(members)
        return []
    if choice < 0.6:
        return upstream_group(name, minimum, members, disruptionMode={"all": {}})[:1]
    return in_subgroups(name, members, size=2)[:1]
