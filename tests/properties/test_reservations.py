"""Where every job keeps its word, a gang starts no later than it was told."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from gangline.engine.api.settle import carry_out
from gangline.engine.cluster.state import ClusterState
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.support.builders import HOST, NOW, apart, gang, nodes
from tests.support.planning import audited_plan, read


@given(st.integers(0, 2**40))
def test_an_estimated_start_is_kept(seed):
    rng, now = Random(seed), NOW
    ledger = ClusterState(Settings(reserve_after=0), map(read, nodes(rng.randint(1, 3), gpu=4)))
    promised = {}
    for step in range(16):
        name, notes = f"g{step}", {"max-runtime": f"{rng.randint(1, 8)}m"}
        affinity = {"affinity": apart(HOST, job=name)} if rng.random() < 0.2 else {}
        for member in gang(
            name, rng.randint(1, 4), gpu=rng.choice([1, 1, 2, 3]), age=NOW - now, notes=notes, **affinity
        ):
            ledger.put(read(member))
        for pod in [pod for pod in ledger.pods.values() if pod.node and pod.started + pod.policy.runtime <= now]:
            ledger.remove(Pod, pod.key)
        plan = audited_plan(ledger, list(ledger.given.values()), now)
        assert not plan.evictions
        for entry in plan.waiting:
            assert promised.get(entry.gang, now + 1) > now
            if entry.reserved:
                assert entry.reserved.start <= promised.get(entry.gang, entry.reserved.start)
                promised[entry.gang] = entry.reserved.start
        carry_out(ledger, plan, now)
        now += 60
