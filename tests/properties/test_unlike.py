"""Jobs that each have selectors of their own, and pods that are like no other."""

from random import Random

from gangline.engine.tables.summands import summands_of
from gangline.model.selectors import Operator, PodSelector, Requirement
from tests.properties.seeds import for_seeds
from tests.properties.test_completeness import can_start
from tests.properties.worlds import constrained, tiny
from tests.support.builders import HOST, PREFERRED, REQUIRED, expression, node, pod
from tests.support.planning import Planned
from tests.support.random_clusters import RandomCluster
from tests.support.variations import gangs_in

LABELS = {"run": "1234", "team": "abc"}


def with_odd_selectors(rng, manifests):
    """Most gangs get a term of some kind, whose selector has any operators, and often several on one label."""

    def requirement():
        key, operator = rng.choice([*LABELS]), rng.choice(["In", "NotIn", "NotIn", "Exists", "DoesNotExist"])
        return expression(key, operator, *rng.sample(LABELS[key], rng.randint(1, 2) * operator.endswith("In")))

    def selecting():
        selector = {"matchExpressions": [requirement() for _ in range(rng.choice([0, 1, 1, 2, 3]))]}
        return {"labelSelector": selector, "topologyKey": rng.choice([HOST, "zone"])}

    def terms():
        by_team = {"namespaceSelector": {"matchExpressions": [expression("team", rng.choice(["In", "NotIn"]), "a")]}}
        scopes = [
            {},
            {},
            by_team,
            by_team | {"namespaces": ["default"]},
            {"namespaceSelector": {}},
            {"namespaces": ["default", "vision"]},
        ]
        return [selecting() | rng.choice(scopes) for _ in range(rng.choice([1, 1, 2, 3]))]

    def spread(when):
        return {"topologySpreadConstraints": [selecting() | {"maxSkew": 1, "whenUnsatisfiable": when}]}

    for members in gangs_in(manifests):
        labels = {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.8}
        preferred = [{"weight": 50, "podAffinityTerm": term} for term in terms()]
        rules = [
            {},
            {"affinity": {"podAntiAffinity": {REQUIRED: terms()}}},
            {"affinity": {"podAffinity": {REQUIRED: terms()}}},
            {"affinity": {"podAffinity": {PREFERRED: preferred}}},
            spread("DoNotSchedule"),
            spread("ScheduleAnyway"),
        ]
        (rule,) = rng.choices(rules, [2, 2, 2, 1, 3, 1])
        for member in members:
            member["metadata"]["labels"] = member["metadata"]["labels"] | labels
            member["spec"] |= rule
    return manifests


@for_seeds(selects=0.3, is_long=0.1)
def test_a_selectors_summands_add_up_to_whether_it_selects(seed):
    rng, keys = Random(seed), "abcdefghij"
    operators = [Operator.IN, Operator.EXISTS, Operator.DOES_NOT_EXIST, *[Operator.NOT_IN] * 9]

    def requirement():
        operator = rng.choice(operators)
        return Requirement(rng.choice(keys), operator, tuple(rng.sample("12345", 2 * operator.endswith("In"))))

    labels = tuple(requirement() for _ in range(rng.randint(0, 8)))
    selector = PodSelector(labels, frozenset(rng.sample("xy", rng.randint(0, 2))), rng.choice([None, (requirement(),)]))
    summands, selected = summands_of((selector,)), 0
    for _ in range(50):
        own, of_namespace = ({key: rng.choice("12345") for key in rng.sample(keys, 3)} for _ in range(2))
        subject = own, rng.choice("xyz"), of_namespace
        total = sum(sign for parts, sign in summands if all(part.selects(*subject) for part in parts))
        assert total == selector.selects(*subject)
        selected += total
    return {"selects": selected, "is_long": len({each.key for each in labels}) > 4}


@for_seeds(cost=2, binds=0.3, nominates=0.05, evicts=0.05)
def test_plans_with_odd_selectors_pass_the_audit(seed):
    planned = Planned(with_odd_selectors(Random(seed), constrained(seed) if seed % 2 else tiny(seed)))
    return {"binds": planned.binds, "nominates": planned.nominations, "evicts": planned.evicted}


@for_seeds(cost=2, binds=0.1, is_refused=0.2)
def test_a_gang_with_odd_selectors_starts_whenever_it_can(seed):
    rng = Random(seed)
    manifests = RandomCluster(rng, spice=0.5).whole(nodes=5, running=4, gangs=1, members=4, nominations=False)
    for manifest in manifests:
        manifest.get("spec", {}).pop("priority", None)
    planned = Planned(with_odd_selectors(rng, manifests))
    assert bool(planned.binds) == can_start(planned, "now")
    return {"binds": planned.binds, "is_refused": "Unschedulable" in planned.reasons.values()}


@for_seeds(cost=4, binds_ten=0.5, is_refused=0.3)
def test_unlike_pods_on_unlike_nodes_go_where_the_reference_puts_them(seed):
    rng = Random(seed)

    def taints():
        effects = rng.sample(["NoSchedule", "PreferNoSchedule", "NoExecute"], rng.choice([0, 0, 1, 2]))
        return [f"{rng.choice('ab')}={rng.choice('xy')}:{effect}" for effect in effects]

    def toleration():
        given = {"key": rng.choice("abc"), "value": rng.choice("xy")}
        made = rng.choice([given, given, {"key": given["key"], "operator": "Exists"}, {"operator": "Exists"}])
        return made | rng.choice([{}, {}, {"effect": "NoSchedule"}])

    machines = [
        node(
            f"n{index}", rng.choice([0, 4, 8, 8]), rng.choice([8, 16, 64]), f"{rng.randint(30, 99)}Gi", taints=taints()
        )
        for index in range(10)
    ]
    waiting = [
        pod(
            f"p{index}",
            rng.choice([0, 1, 1, 2]),
            f"{rng.randint(1, 9000)}m",
            f"{rng.randint(1, 30_000)}Mi",
            tolerations=[toleration() for _ in range(rng.randint(0, 2))],
        )
        for index in range(30)
    ]
    planned = Planned(machines, waiting)
    return {"binds_ten": len(planned.binds) >= 10, "is_refused": planned.reasons}
