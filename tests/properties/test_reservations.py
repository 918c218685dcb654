"""Where every job keeps its word, a gang starts no later than it was told."""

from random import Random

from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.support.builders import HOST, NOW, apart, gang, nodes
from tests.support.planning import AuditedEngine, read


@for_seeds(cost=2, keeps_a_promise=0.4)
def test_an_estimated_start_is_kept(seed):
    rng, now = Random(seed), NOW
    engine = AuditedEngine(map(read, nodes(rng.randint(1, 3), gpu=4)), Settings(reserve_after=0))
    promised, started = {}, set()
    for step in range(16):
        name, notes = f"g{step}", {"max-runtime": f"{rng.randint(1, 8)}m"}
        affinity = {"affinity": apart(HOST, job=name)} if rng.random() < 0.2 else {}
        for member in gang(
            name, rng.randint(1, 4), gpu=rng.choice([1, 1, 2, 3]), age=NOW - now, notes=notes, **affinity
        ):
            engine.put(read(member))
        for pod in [pod for pod in engine.given_pods() if pod.node and pod.started + pod.policy.runtime <= now]:
            engine.remove(Pod, pod.key)
        plan = engine.audited_plan(now)
        assert not plan.evictions
        for entry in plan.waiting:
            assert promised.get(entry.gang, now + 1) > now
            if entry.reserved:
                assert entry.reserved.start <= promised.get(entry.gang, entry.reserved.start)
                promised[entry.gang] = entry.reserved.start
        started |= {bind.pod.membership.gang for bind in plan.binds}
        engine.assume(plan, now)
        now += 60
    return {"keeps_a_promise": started & promised.keys()}
