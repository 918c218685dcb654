"""The engine's fair shares against the oracle's, which are worked out from the docs in fractions."""

from itertools import islice
from random import Random

from tests.oracle.fair_shares import possible_shares
from tests.properties.seeds import for_seeds
from tests.properties.worlds import constrained, contended, with_models
from tests.support.builders import GPU, KEY, NOW, queue
from tests.support.planning import AuditedEngine, read

_MOST_TABLES = 512  # with more, too much is in doubt to judge by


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
    return compared(contended(seed) if seed % 4 else constrained_in_queues(seed // 4))


@for_seeds(leaves_no_doubt=0.4, is_short_of_demand=0.2)
def test_the_engine_divides_gpu_models_as_the_docs_say(seed):
    return compared(with_models(seed))


def compared(manifests):
    engine = AuditedEngine(map(read, manifests))
    report, cluster = engine.report(NOW).queues, engine.audit().cluster
    shares = {(s.queue.name, r): round(s.share[r] * cluster.gpus.units_of(r)) for s in report for r in s.governed}
    tables = [{key: table[key] for key in shares} for table in islice(possible_shares(cluster), _MOST_TABLES)]
    assert shares in tables or len(tables) == _MOST_TABLES
    return {
        "leaves_no_doubt": all(table == shares for table in tables),
        "is_short_of_demand": any(each.share.get(GPU, 0) < each.demand.get(GPU, 0) for each in report),
    }
