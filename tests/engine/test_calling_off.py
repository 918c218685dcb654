"""Evictions that a pass takes back, because their preemptor could not keep the room, or has found other room."""

import pytest

from tests.support.builders import gang, node, nodes, pod, queue
from tests.support.planning import Planned


def a_room_that_would_be_taken(victim_age):
    """Queue a is above its share. `b0` may reclaim from it, but only what loses little."""
    cluster = node("n0", gpu=8), node("n1", gpu=8), queue("a", 0), queue("b", 0)
    running = (
        pod("low", gpu=8, on="n0", queue="a", age=victim_age),
        pod("top", gpu=8, on="n1", queue="a", age=36000, priority=9),
    )
    return [*cluster, *running, pod("high", gpu=8, queue="a", priority=9), pod("b0", gpu=8, queue="b")]


def test_nobody_is_evicted_for_room_that_another_gang_would_take():
    planned = Planned(a_room_that_would_be_taken(36000))
    assert (planned.evicted, planned.nominations) == ([], {})
    assert any("would be taken from it again" in words for words in planned.denials("high"))


def test_a_gang_that_may_evict_the_victim_itself_does():
    planned = Planned(a_room_that_would_be_taken(30))
    assert (planned.evicted, planned.nominations) == (["low"], {"b0": "n0"})


@pytest.mark.parametrize("others", [[], [pod("filler", gpu=8, queue="q", age=5)]])
def test_a_dear_victim_stays_if_a_later_one_frees_enough_for_both(others):
    running = [
        pod("old", gpu=8, on="n0", queue="q", age=36000),
        *gang("big", 2, gpu=8, on=["n1", "n2"], queue="r", age=600),
    ]
    waiting = [pod("high", gpu=8, queue="q", age=90, priority=9), pod("rhigh", gpu=8, queue="r", priority=9)]
    planned = Planned(nodes(3, gpu=8), queue("q", 8), queue("r", 16), running, waiting, others)
    assert (planned.evicted, sorted(planned.nominations)) == (["big-0", "big-1"], ["high", "rhigh"])


def test_a_victim_stays_if_a_later_one_takes_its_queue_below_its_quota():
    running = [
        *gang("big", 2, gpu=8, on=["n0", "n1"], queue="v", age=900),
        pod("small", gpu=8, on="n2", queue="v", age=800),
    ]
    waiting = [pod("a0", gpu=8, queue="a", age=90), pod("a1", gpu=8, queue="a"), pod("w1", gpu=8, queue="w")]
    planned = Planned(nodes(3, gpu=8), queue("a", 16), queue("v", 8), queue("w", 0), running, waiting)
    assert (planned.evicted, sorted(planned.nominations)) == (["big-0", "big-1"], ["a0", "a1"])


def test_a_victim_that_stays_gives_no_right_against_another():
    """With `own` gone, b would end within its quota. It is not in the way, so b has only its share, which a is at."""
    cluster = [node("n0", gpu=3), node("n1", gpu=4), node("n2", gpu=3), queue("a", 1), queue("b", 4, limit=5, weight=3)]
    running = [pod("top", gpu=2, on="n2", queue="a", priority=9), pod("low", gpu=1, on="n1", queue="a")]
    own = gang("own", 2, 1, gpu=1, on=["n2", None], queue="b")
    waiting = [pod("big", gpu=4, queue="b", priority=9), gang("small", 2, gpu=1, queue="b", priority=2)]
    assert Planned(cluster, running, own, *waiting).evicted == []
