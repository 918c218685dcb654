"""The short cuts of the victim search, against the cost of every set on every node."""

from random import Random
from unittest.mock import patch

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.placement.fit import filter_results
from gangline.engine.placement.progress import Budget
from gangline.engine.preemption.node_victims import deficits_on, victims_for
from gangline.engine.preemption.search import VictimSearch
from tests.properties import worlds
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW, gang, node, pod, queue
from tests.support.planning import Planned, engine_of


def check_every_node(victims, bounds, shape):
    transaction = victims.context.transaction
    results = filter_results(transaction, shape, AssignmentKind.NOMINATE)
    nodes = list(bounds.in_order(shape, transaction.nodes.present))
    assert nodes == sorted(nodes)
    assert len(nodes) == transaction.nodes.count
    for bound, _, row in nodes:
        if deficits := deficits_on(transaction.later, shape, results, row):
            cheapest, taken, allowed = (
                min(
                    map(victims.cost, victims_for(deficits, victims, optimistic, Budget(10_000), is_short)),
                    default=None,
                )
                for optimistic, is_short in ((True, False), (True, True), (False, False))
            )
            assert taken == cheapest
            assert allowed is None or bound <= allowed


class CheckedSearch(VictimSearch):
    """Checks the bounds as soon as they have been made."""

    checks = 0

    def _first_try(self, *arguments, is_hasty):
        for pod_set in self._pod_sets:
            check_every_node(self.victims, self._bounds, pod_set.shape)
        CheckedSearch.checks += 1
        return super()._first_try(*arguments, is_hasty)


@for_seeds(evicts=0.1, checks=0.1)
def test_no_set_of_victims_is_cheaper_than_its_nodes_bound_or_than_the_one_taken_for_the_cheapest(seed):
    with patch("gangline.engine.scheduling.room.VictimSearch", CheckedSearch), patch.object(CheckedSearch, "checks", 0):
        return {"evicts": engine_of(worlds.tiny(seed)).schedule(NOW).evictions, "checks": CheckedSearch.checks}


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
def test_an_order_of_nodes_kept_from_the_last_gang_chooses_the_victims_that_the_reference_does(seed):
    plan = Planned(like_gangs_on_full_nodes(Random(seed))).plan  # which compares the two
    return {"has_several_preemptors": len({eviction.preemptor for eviction in plan.evictions}) > 1}
