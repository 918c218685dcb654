"""The short cuts of the victim search, against the prices of every set on every node."""

from random import Random
from unittest.mock import patch

import numpy as np

from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.placement.fit import filter_results
from gangline.engine.placement.progress import Budget
from gangline.engine.preemption.node_victims import covers, obstacles_at
from gangline.engine.preemption.search import VictimSearch
from gangline.engine.scheduling.schedule import decide
from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW, gang, node, pod, queue
from tests.support.planning import Planned, read
from tests.support.tiny_clusters import TinyCluster


def check_every_node(search, shape):
    toll, ledger = search._toll, search._cluster
    limits = filter_results(search._transaction, shape, AssignmentKind.NOMINATE)
    floors = list(search._census.floors(toll, shape, np.array([bool(node) for node in ledger.nodes.nodes])))
    assert floors == sorted(floors)
    assert len(floors) == len(ledger.nodes.row_of)
    for floor, _, row in floors:
        if obstacles := obstacles_at(ledger.later, shape, limits, row):
            every, short = (
                min(map(toll.price, covers(obstacles, toll, True, Budget(10_000), flag)), default=None)
                for flag in (False, True)
            )
            assert short == every
            assert every is None or floor <= every


class Checked(VictimSearch):
    def run(self, hints):
        for group in self._pod_sets:
            check_every_node(self, group.shape)
        return super().run(hints)


@for_seeds(evicts=0.1)
def test_no_set_of_victims_is_cheaper_than_its_nodes_floor_or_than_the_one_taken_for_the_cheapest(seed):
    tiny = TinyCluster(Random(seed))
    ledger = ClusterState(Settings(), map(read, tiny.crowded() if seed % 2 else tiny.eventful()))
    with patch("gangline.engine.scheduling.allocate.VictimSearch", Checked):
        plan = decide(ledger, NOW)
    return {"evicts": plan.evictions}


class Forgetful(VictimSearch):
    def __init__(self, placer, toll, groups, budget, census, _prices):
        super().__init__(placer, toll, groups, budget, census, None)


def like_gangs_on_full_nodes(rng):
    count, gpus, leaves = rng.randint(3, 7), rng.choice([2, 4]), "abc"[: rng.randint(2, 3)]
    manifests = [queue(leaf, rng.randint(0, count * gpus * 2 // 3)) for leaf in leaves]
    for name in (f"n{index}" for index in range(count)):
        manifests.append(node(name, gpu=gpus))
        left = gpus
        while left:
            size = rng.randint(1, min(left, 2))
            terms = {"queue": rng.choice(leaves), "priority": rng.choice([0, 1, 2, 9]), "age": rng.choice([60, 900])}
            manifests.append(pod(f"{name}-{left}", gpu=size, on=name, **terms))
            left -= size
    size = rng.choice([1, 2])
    for index in range(rng.randint(2, 5)):
        manifests += gang(f"w{index}", rng.choice([1, 1, 2, 3]), gpu=size, queue="a", priority=5, age=50 - index)
    return manifests


# In seed 6 a victim is given back, in 272 the queue passes its quota, and in 770 the gangs differ in size.
@for_seeds(also=(6, 272, 770), has_several_preemptors=0.2)
def test_prices_kept_from_the_last_gang_choose_the_same_victims_as_fresh_ones(seed):
    manifests = like_gangs_on_full_nodes(Random(seed))
    kept = Planned(manifests)
    with patch("gangline.engine.scheduling.allocate.VictimSearch", Forgetful):
        fresh = Planned(manifests)
    assert (kept.evicted, kept.nominations) == (fresh.evicted, fresh.nominations)
    return {"has_several_preemptors": len({eviction.preemptor for eviction in kept.plan.evictions}) > 1}
