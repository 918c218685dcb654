"""An evicted gang stays its queue's demand between its end and its return."""

import pytest

from tests.support.builders import NOW, gang, nodes, pod, queue
from tests.support.planning import Planned
from tests.support.troubles import deleted, terminating

OWNED = {"gpu": 8, "queue": "v", "owner": ("Job", "big")}


def after_an_eviction(ago, replacements=0):
    """Queues b, c and v have equal claims to 32 GPUs. Without v's demand, b would have a right to half of c's."""
    gone = [
        deleted(terminating(member, by_us=True), ago) for member in gang("big", 2, on=["n0", "n1"], age=900, **OWNED)
    ]
    running = [
        pod("b0", gpu=8, on="n0", queue="b", age=9000),
        *(pod(f"c{n}", gpu=8, on=f"n{n}", queue="c", age=9) for n in (1, 2, 3)),
    ]
    made = gang("big", 4, minimum=2, age=0, **OWNED)[2 : 2 + replacements]
    return Planned(
        nodes(4, gpu=8), queue("b", 0), queue("c", 0), queue("v", 0), gone, running, made, pod("b1", gpu=8, queue="b")
    )


def test_nobody_is_evicted_on_the_strength_of_its_absence():
    planned = after_an_eviction(ago=2)
    assert (planned.shares(), planned.evicted, planned.plan.expires) == ({"b": 11, "c": 11, "v": 10}, [], NOW + 28)


@pytest.mark.parametrize("replacements", [1, 2])
def test_a_replacement_is_not_counted_twice(replacements):
    statuses = after_an_eviction(2, replacements).engine.report(NOW).queues
    assert next(each.demand["nvidia.com/gpu"] for each in statuses if each.queue.name == "v") == 16


def test_an_owner_that_makes_none_in_time_has_no_demand():
    planned = after_an_eviction(ago=30)
    assert (planned.shares(), len(planned.evicted)) == ({"b": 16, "c": 16, "v": 0}, 1)
