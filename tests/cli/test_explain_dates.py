"""What `explain` says of the dated reservations that bear on when a gang can start."""

import json

import pytest

from tests.support.builders import GPU, node, pod, queue, reservation, stamp
from tests.support.cli import gangline

HOUR = 3600
BUSY = pod("busy", gpu=8, on="n0", age=HOUR, notes={"max-runtime": "4h"})


@pytest.fixture
def explain(tmp_path):
    def run(*items, runtime=None, output=()):
        waiting = pod("p", gpu=8, age=900, notes={"max-runtime": runtime} if runtime else {})
        cluster = [node("n0", gpu=8), node("small", gpu=1, size="small"), queue("launch"), waiting, *items]
        (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": cluster}))
        text = gangline("explain", "p", "-f", tmp_path / "cluster.json", "--now", stamp(0), *output).stdout
        return json.loads(text) if output else [x.strip() for x in text.splitlines() if x.startswith("  Reservation")]

    return run


def test_it_tells_when_a_maintenance_ends_and_what_follows_it(explain):
    dates = reservation("now", -HOUR, HOUR), reservation("next", 2 * HOUR, 5 * HOUR, queues=["launch"])
    assert explain(*dates) == [
        f"Reservation now (maintenance) keeps it off 1 node that suits it until {stamp(HOUR)}.",
        f"Reservation next begins at {stamp(2 * HOUR)}, and keeps it off 1 node that suits it until {stamp(5 * HOUR)}.",
    ]


def test_a_node_that_is_cordoned_for_its_maintenance_still_suits(explain):
    drained = node("drained", gpu=8, rack="r7") | {"spec": {"unschedulable": True}}
    assert len(explain(BUSY, drained, reservation("now", -HOUR, HOUR, nodeSelector={"rack": "r7"}))) == 1


def test_it_tells_of_a_booking_that_will_close_its_nodes_before_they_are_free(explain):
    booking = reservation("b", 4 * HOUR, 9 * HOUR, queues=["launch"])
    words = (
        f"Reservation b begins at {stamp(4 * HOUR)}; unless the gang starts by {stamp(2 * HOUR)}, "
        f"that keeps it off 1 node that suits it until {stamp(9 * HOUR)}"
    )
    assert explain(BUSY, booking, runtime="2h") == [f"{words}."]
    assert explain(BUSY, booking, runtime="2h", output=("-o", "json"))["reservations"] == [
        {
            "gang": "default/p",
            "name": "b",
            "start": stamp(4 * HOUR),
            "end": stamp(9 * HOUR),
            "nodes": 1,
            "closesAt": stamp(2 * HOUR),
            "message": words,
        }
    ]


@pytest.mark.parametrize("obstacle", [pod("busy", gpu=8, on="n0", queue="launch"), queue("default", limit={GPU: 0})])
def test_it_tells_of_a_coming_booking_for_its_own_queue(explain, obstacle):
    assert explain(obstacle, queue("launch", 8), reservation("b", HOUR, 9 * HOUR, queues=["default"])) == [
        f"Reservation b gives its queue 1 node that suits it from {stamp(HOUR)} until {stamp(9 * HOUR)}; "
        "it needs no quota there."
    ]


@pytest.mark.parametrize(
    "items",
    [
        [BUSY, reservation("elsewhere", -HOUR, HOUR, nodeSelector={"size": "small"})],
        [BUSY, reservation("after-its-start", 9 * HOUR, 10 * HOUR)],
        [BUSY, reservation("over", -2 * HOUR, -HOUR)],
        [reservation("it-starts-now", 9 * HOUR, 10 * HOUR)],
    ],
    ids=lambda items: items[-1]["metadata"]["name"],
)
def test_it_leaves_out_those_that_decide_nothing(explain, items):
    assert explain(*items, runtime="2h") == []
