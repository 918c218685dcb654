"""What `explain` says does not depend on who else is asked about, and its cures work."""

import copy
from random import Random

from gangline.model.reasons import CauseKind, Unschedulable
from tests.properties.seeds import for_seeds
from tests.properties.worlds import contended
from tests.support.builders import KEY, REQUIRED, pod
from tests.support.planning import Planned, plan_of, read
from tests.support.random_clusters import RandomCluster


@for_seeds(cost=3, compares_denials=0.3)
def test_a_gang_gets_the_same_answer_alone_as_among_all(seed):
    objects = [read(manifest) for manifest in contended(seed)]
    gangs = {entry.gang for entry in plan_of(objects).waiting}
    among_all = plan_of(objects, explained=gangs).waiting
    with_denials = sorted({entry.gang for entry in among_all if entry.denials})
    for gang in with_denials:
        alone = plan_of(objects, explained={gang}).waiting
        assert [entry for entry in alone if entry.gang == gang] == [entry for entry in among_all if entry.gang == gang]
    return {"compares_denials": len(with_denials) > 1}


def one_gang_of_like_members(rng):
    """The cluster and the gang. A cure speaks for one kind of member, and nobody else is there to take the room."""
    cluster = RandomCluster(rng, spice=rng.choice([1, 1.6]))
    others = cluster.namespaces() + cluster.nodes(rng.randint(2, 6))
    others += [cluster.running(f"run-{index}") for index in range(rng.randint(2, 10))]
    size, spec, labels = rng.randint(1, 4), cluster.spec("g"), cluster.labels() | {"job": "g", KEY + "gang": "g"}
    members = [pod(f"g-{i}", labels=labels, notes={"min-members": size}, **copy.deepcopy(spec)) for i in range(size)]
    return others, members


def containers_of(spec):
    return spec["containers"] + spec.get("initContainers", [])


def without_key(terms, key):
    terms[:] = [term for term in terms if term["topologyKey"] != key]


def required(spec, kind):
    return spec["affinity"].get(kind, {}).get(REQUIRED, [])


def tolerate(spec, taint):
    spec["tolerations"] = [
        *spec.get("tolerations", []),
        {"key": taint.split("=")[0].split(":")[0], "operator": "Exists"},
    ]


def drop_port(spec, port):
    for container in containers_of(spec):
        container["ports"] = [p for p in container.get("ports", []) if f"{p['hostPort']}/{p['protocol']}" != port]


def loosen_spread(spec, key):
    for rule in spec["topologySpreadConstraints"]:
        rule["maxSkew"] += 100 * (rule["topologyKey"] == key)


def free(spec, resource):
    for holder in (spec, *containers_of(spec)):
        for amounts in holder.get("resources", {}).values():
            amounts.pop(resource, None)


# By cause: whose manifests the cure changes, and what it does to the spec of each, given the cause's subject.
CURES = {
    CauseKind.CORDON: ("Node", lambda spec, _: spec.update(unschedulable=False)),
    CauseKind.TAINT: ("member", tolerate),
    CauseKind.NODE_SELECTOR: ("member", lambda spec, label: spec["nodeSelector"].pop(label.split("=")[0])),
    CauseKind.NODE_AFFINITY: ("member", lambda spec, _: spec["affinity"].pop("nodeAffinity")),
    CauseKind.HOST_PORT: ("member", drop_port),
    CauseKind.SPREAD: ("member", loosen_spread),
    CauseKind.POD_AFFINITY: ("member", lambda spec, key: without_key(required(spec, "podAffinity"), key)),
    CauseKind.ANTI_AFFINITY: ("member", lambda spec, key: without_key(required(spec, "podAntiAffinity"), key)),
    CauseKind.OTHERS_ANTI_AFFINITY: ("Pod", lambda spec, key: without_key(required(spec, "podAntiAffinity"), key)),
    CauseKind.IN_USE: ("Pod", free),
}


def can_be_applied(remedy):
    """No manifest can give up a pod slot. A label that nodes lack has no one right value."""
    return all(cause.kind in CURES and cause.subject != "pods" for cause in remedy.causes)


def cured(others, members, remedy):
    others, members = copy.deepcopy((others, members))
    for cause in remedy.causes:
        whose, change = CURES[cause.kind]
        for manifest in members if whose == "member" else [each for each in others if each["kind"] == whose]:
            change(manifest["spec"], cause.subject)
    return others + members


# In seeds 96 and 162 the cure opens further domains to the members' topology spread, which could hold them back.
# In the others it leaves several rules that clash, a part of an affinity, or the same anti-affinity on another pod.
@for_seeds(also=(96, 162, 1599, 1794, 2383, 3043, 3663, 5696, 1051958147152), applies_a_cure=0.14)
def test_a_listed_cure_lets_the_gang_start(seed):
    others, members = one_gang_of_like_members(Random(seed))
    reason = Planned(others, members).why.get("g-0")
    remedies = list(filter(can_be_applied, reason.fits[0].remedies)) if isinstance(reason, Unschedulable) else []
    for remedy in remedies:
        assert len(Planned(cured(others, members, remedy)).binds) == len(members), remedy
    return {"applies_a_cure": remedies}
