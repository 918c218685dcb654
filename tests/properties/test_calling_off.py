"""Backlogs in which preemptors lose their room within the pass. The audit judges every eviction that is left."""

from random import Random
from unittest.mock import patch

from gangline.engine.scheduling import rivals
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW, gang, node, queue
from tests.support.planning import Planned


def backlog(rng):
    count, leaves = rng.randint(6, 10), ["a0", "a1", "a2", "b0", "b1"]
    manifests = [queue("a", 4 * count), queue("b", 4 * count)]
    manifests += [queue(leaf, rng.randint(0, 2 * count), parent=leaf[0]) for leaf in leaves]
    appetites = [rng.choice([1, 2, 6]) for _ in leaves]

    def terms():
        return {"queue": rng.choices(leaves, appetites)[0], "priority": rng.choice([0, 0, 1, 2])}

    for name in (f"n{index}" for index in range(count)):
        manifests.append(node(name, gpu=8, model=rng.choice("xy")))
        left = 8
        while left:
            size = rng.choice([each for each in (1, 2, 4, 8, 8) if each <= left])
            manifests += gang(f"{name}-{left}", 1, gpu=size, on=[name], age=rng.choice([900, 9000, 90000]), **terms())
            left -= size
    for index in range(25):
        where = {"nodeSelector": {"model": rng.choice("xy")}} if rng.random() < 0.5 else {}
        size, members = rng.choice([(1, 1), (1, 1), (2, 1), (4, 1), (8, 1), (4, 2)])
        manifests += gang(f"w{index}", members, gpu=size, age=rng.randint(1, 500), **terms(), **where)
    return manifests


@for_seeds(cost=5, also=(1091, 3490, 906693862581), calls_off=0.1, withdraws_others=0.02)
def test_what_is_left_of_the_plan_is_lawful_and_stable(seed):
    withdrawn = []

    def call_off(context, queue, evictions, preemptors, call_off=rivals.call_off):
        states = call_off(context, queue, evictions, preemptors)
        withdrawn.append(len(states) - len(preemptors))
        return states

    with patch.object(rivals, "call_off", call_off):
        planned = Planned(backlog(Random(seed)))
    planned.engine.assume(planned.plan, NOW)
    evicted_next = {eviction.pod.key for eviction in planned.engine.schedule(NOW).evictions}
    assert not evicted_next & {bind.pod.key for bind in planned.plan.binds}
    return {"calls_off": withdrawn, "withdraws_others": any(withdrawn)}
