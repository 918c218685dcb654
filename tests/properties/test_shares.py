"""The engine's fair shares against the oracle's, which are worked out from the docs in fractions."""

from random import Random

from tests.oracle.fair_shares import possible_shares
from tests.properties.seeds import for_seeds
from tests.properties.worlds import constrained, contended
from tests.support.builders import GPU, KEY, NOW, queue
from tests.support.planning import AuditedEngine, read


def constrained_in_queues(seed):
    """With cordons, other schedulers' pods, stuck and gated pods, and gangs that could never fit."""
    rng, manifests = Random(seed), constrained(seed, gangs=8)
    for manifest in manifests:
        if manifest["kind"] == "Namespace":
            manifest["metadata"]["labels"][KEY + "queue"] = f"of-{manifest['metadata']['name']}"
    specs = [{"weight": 0}, {"weight": 2}, {"priority": 1}, {"reserve": 3}, {"limit": 5}, {"suspend": True}, {}, {}]
    return manifests + [
        queue(f"of-{name}", rng.choice([None, 2, 6]), **rng.choice(specs)) for name in ("default", "vision")
    ]


@for_seeds(leaves_no_doubt=0.4, is_short_of_demand=0.3)
def test_the_engine_divides_as_the_docs_say(seed):
    objects = [read(manifest) for manifest in (contended(seed) if seed % 4 else constrained_in_queues(seed // 4))]
    engine = AuditedEngine(objects)
    report = engine.report(NOW).queues
    shares = {(each.queue.name, resource): each.share[resource] for each in report for resource in each.governed}
    tables = [{key: table[key] for key in shares} for table in possible_shares(engine.audit().cluster)]
    assert shares in tables
    return {
        "leaves_no_doubt": all(table == shares for table in tables),
        "is_short_of_demand": any(each.share.get(GPU, 0) < each.demand.get(GPU, 0) for each in report),
    }
