"""Which leaf has the next turn, and the parked gangs that stay in line for one."""

from random import Random

import pytest

from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending.parked import Parking
from gangline.engine.pending.starving import Elders
from gangline.engine.quota.order import Bids, ticket_for
from gangline.engine.quota.tree import Tree
from gangline.engine.scheduling.schedule import decide
from gangline.model.settings import Settings
from tests.support.builders import GPU, NOW, flatten, node, pod, queue
from tests.support.planning import read


def tree_of(*queues):
    return Tree({each.name: each for each in map(read, queues)}, (GPU,))


def head(created=0, gpus=1):
    return ticket_for((True, 0, created, "default", "g", "")), {GPU: gpus}


def bids_on(tree, heads):
    bids = Bids(tree)
    bids.revise(tree.walk(), heads.get)
    return bids


@pytest.mark.parametrize(
    ("use", "share", "winner"),
    [
        ((3, 2), (4, 20), "a"),  # within its quota, though it uses more of its share
        ((4, 2), (4, 3), "b"),  # within its share
        ((4, 2), (8, 8), "b"),  # it uses less of its share
        ((4, 4), (8, 8), "b"),  # its gang is older
        ((9, 2), (4, 0), "a"),  # any share is better than none
    ],
)
def test_quota_then_share_then_use_then_age(use, share, winner):
    tree = tree_of(queue("a", 4), queue("b", 2))
    a, b = tree.accounts["a"], tree.accounts["b"]
    (a.use[GPU], b.use[GPU]), (a.share[GPU], b.share[GPU]) = use, share
    assert bids_on(tree, {a: head(created=2), b: head(created=1)}).best().name == winner


def test_revised_bids_agree_with_new_ones_and_leave_a_copy_alone():
    tree = tree_of(queue("a", 4), queue("b", 4), queue("a0", 2, parent="a"), queue("a1", 2, parent="a"))
    rng, leaves = Random(0), [tree.accounts[name] for name in ("a0", "a1", "b")]
    heads, bids = {}, Bids(tree)
    for _ in range(300):
        leaf, copy, before = rng.choice(leaves), bids.copy(), bids.best()
        heads[leaf] = rng.choice([None, head(leaves.index(leaf)), head(leaves.index(leaf) + 3, gpus=3)])
        for account in leaf.path:
            account.use[GPU], account.share[GPU] = rng.randint(0, 5), rng.randint(0, 5)
        bids.revise(leaf.path, heads.get)
        assert (bids.best(), copy.best()) == (bids_on(tree, heads).best(), before)


def test_outdated_bids_do_not_pile_up():
    tree = tree_of(queue("a", 4), queue("b", 4))
    a, b = tree.accounts["a"], tree.accounts["b"]
    bids = bids_on(tree, {a: head()})
    for created in range(1, 100):
        bids.revise([b], {b: head(created)}.get)
    assert bids.best() is a
    assert len(bids._below[None]) <= 2 * len(tree.roots) + 1


def parking_of(*manifests):
    ledger = ClusterState(Settings(), map(read, flatten(*manifests)))
    return ledger, Parking(ledger, lasting=True)


def test_a_lot_has_one_elder_and_the_young_come_of_age_in_order():
    _, parking = parking_of(
        node("n0", gpu=8),
        pod("oldest", gpu=8, age=900),
        pod("old", gpu=8, age=800),
        pod("urgent", gpu=8, age=700, priority=1),
        pod("newest", gpu=2, age=100),
        pod("new", gpu=4, age=500),
        pod("capped", gpu=1, age=900),
    )
    lots = list(parking.lots.all.values())
    capped = [lot for lot in lots if lot.sample.id.name == "capped"]
    elders = Elders(parking.books(), lots, capped, NOW - 600, None)
    assert [[each.gang.id.name for each in theirs] for theirs in elders.by_leaf.values()] == [["urgent", "oldest"]]
    assert ([each.gang.id.name for each in elders.young()], elders.capped) == (["new", "newest"], capped)
    assert [elders.hold_at(NOW - age) for age in (601, 600, 501, 500)] == [False, True, True, False]


def test_kept_elders_bid_by_the_use_of_the_day():
    def held(name, gpus, team):
        return pod(name, gpu=gpus, on="n0", queue=team, notes={"max-runtime": "1h"})

    waiting = [pod(f"{team}-waits", gpu=8, queue=team, age=900) for team in "ab"]
    ledger, parking = parking_of(
        node("n0", gpu=8), queue("a", 8), queue("b", 8), held("a", 1, "a"), held("b", 2, "b"), waiting
    )

    def reserves():
        plan = decide(ledger, NOW, parking=parking)
        return [entry.gang.name for entry in plan.waiting if entry.reserved], parking.elders(
            parking.books(), NOW - 600, NOW
        )

    first, elders = reserves()
    ledger.put(read(held("more", 2, "a")))
    assert (first, *reserves()) == (["a-waits"], ["b-waits"], elders)
