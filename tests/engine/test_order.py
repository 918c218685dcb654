"""Which leaf has the next turn, and the parked gangs that stay in line for one."""

from random import Random

import pytest

from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending.classes import EquivalenceClasses
from gangline.engine.pending.starving import StarvingGangs
from gangline.engine.quota.order import QueueOrder, order_key
from gangline.engine.quota.tree import QueueHierarchy
from gangline.engine.quota.usage import QuotaTree
from gangline.model.gangs import GangOrder
from gangline.model.pods import GangId
from gangline.model.settings import Settings
from tests.support.builders import GPU, NOW, node, pod, queue
from tests.support.planning import engine_of, read


def tree_of(*queues):
    return QueueHierarchy({each.name: each for each in map(read, queues)}, (GPU,))


def head(created=0, gpus=1):
    return order_key(GangOrder(True, 0, created, GangId("default", "g"))), [{GPU: gpus}]


def order_of(tree, heads):
    order = QueueOrder(tree, ClusterState(Settings()).learnt)
    order.revise(tree.walk(), heads.get)
    return order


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
    a, b = tree.nodes["a"], tree.nodes["b"]
    (a.use[GPU], b.use[GPU]), (a.share[GPU], b.share[GPU]) = use, share
    assert order_of(tree, {a: head(created=2), b: head(created=1)}).first().name == winner


def test_a_revised_order_agrees_with_a_new_one_and_leaves_a_copy_alone():
    tree = tree_of(queue("a", 4), queue("b", 4), queue("a0", 2, parent="a"), queue("a1", 2, parent="a"))
    rng, leaves = Random(0), [tree.nodes[name] for name in ("a0", "a1", "b")]
    heads, order = {}, QueueOrder(tree, ClusterState(Settings()).learnt)
    for _ in range(300):
        leaf, copy, before = rng.choice(leaves), order.copy(), order.first()
        heads[leaf] = rng.choice([None, head(leaves.index(leaf)), head(leaves.index(leaf) + 3, gpus=3)])
        for each in leaf.path:
            each.use[GPU], each.share[GPU] = rng.randint(0, 5), rng.randint(0, 5)
        order.revise(leaf.path, heads.get)
        assert (order.first(), copy.first()) == (order_of(tree, heads).first(), before)


def test_outdated_keys_do_not_pile_up():
    tree = tree_of(queue("a", 4), queue("b", 4))
    a, b = tree.nodes["a"], tree.nodes["b"]
    order = order_of(tree, {a: head()})
    for created in range(1, 100):
        order.revise([b], {b: head(created)}.get)
    assert order.first() is a
    assert len(order._below[None]) <= 2 * len(tree.roots) + 1


def test_a_class_has_one_starving_gang_and_the_young_come_of_age_in_order():
    manifests = [
        node("n0", gpu=8),
        pod("oldest", gpu=8, age=900),
        pod("old", gpu=8, age=800),
        pod("urgent", gpu=8, age=700, priority=1),
        pod("newest", gpu=2, age=100),
        pod("new", gpu=4, age=500),
        pod("capped", gpu=1, age=900),
    ]
    cluster = ClusterState(Settings(), map(read, manifests))
    classes = EquivalenceClasses(cluster)
    capped = [classes.of[GangId("default", "capped")]]
    starving = StarvingGangs(QuotaTree(cluster, classes.demand_in), classes.by_key.values(), capped, NOW - 600, None)
    assert [[each.gang.id.name for each in theirs] for theirs in starving.by_leaf.values()] == [["urgent", "oldest"]]
    assert ([each.gang.id.name for each in starving.young()], starving.over_limit) == (["new", "newest"], capped)
    assert [starving.holds_at(NOW - age) for age in (601, 600, 501, 500)] == [False, True, True, False]


def test_a_parked_gang_keeps_its_reservation_while_its_queue_is_below_its_share():
    def held(name, gpus, team):
        return pod(name, gpu=gpus, on="n0", queue=team, notes={"max-runtime": "1h"})

    def reserves():
        return [entry.gang.name for entry in engine.schedule(NOW).waiting if entry.reserved]

    waiting = [pod(f"{team}-waits", gpu=8, queue=team, age=900) for team in "ab"]
    engine = engine_of(node("n0", gpu=8), queue("a", 8), queue("b", 8), held("a", 1, "a"), held("b", 2, "b"), waiting)
    assert reserves() == ["a-waits"]
    engine.put(read(held("more", 2, "a")))
    assert reserves() == ["a-waits"]
    engine.put(read(held("still-more", 2, "a")))
    assert reserves() == ["b-waits"]
