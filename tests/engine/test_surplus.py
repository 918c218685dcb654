"""What a large victim frees beyond its preemptor's need."""

from tests.support.builders import gang, node, pod
from tests.support.planning import Planned


def test_it_spares_an_earlier_victim_before_a_later_gang_gets_it():
    planned = Planned(
        node("n0", gpu=1),
        node("n1", gpu=2),
        node("n2", gpu=2),
        pod("small", gpu=1, on="n0"),
        gang("large", 2, gpu=2, on=["n1", "n2"]),
        pod("first", gpu=1, priority=9, age=90),
        pod("second", gpu=2, priority=9),
        pod("filler", gpu=2),
    )
    assert (planned.evicted, sorted(planned.nominations)) == (["large-0", "large-1"], ["first", "second"])
