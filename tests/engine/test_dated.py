"""Nodes that are set aside from one time to another."""

import pytest

from gangline.render.dated import status_document
from tests.support.builders import MODEL, NOW, gang, node, nodes, pod, pods, queue, reservation
from tests.support.planning import Planned

HOUR, DAY = 3600, 86400


def status_of(*manifests):
    return status_document(Planned(*manifests).engine.reservations(NOW)[0])


@pytest.mark.parametrize(
    ("start", "started"), [(13 * HOUR, {"short", "long", "unknown"}), (2 * HOUR, {"short"}), (-60, set())]
)
def test_only_work_that_ends_in_time_starts_before_maintenance(start, started):
    work = [pod(name, gpu=1, notes={"max-runtime": time}) for name, time in (("short", "1h"), ("long", "3h"))]
    planned = Planned(node("n0", gpu=8), reservation("repairs", start, DAY), work, pod("unknown", gpu=1))
    assert set(planned.binds) == started


def test_booked_nodes_are_the_last_choice_of_work_with_no_runtime():
    booking = reservation("monday", DAY, 2 * DAY, ["n0"], gpus=8, queues=["launch"])
    assert Planned(nodes(2, gpu=8), queue("launch"), booking, pod("p", gpu=1)).binds == {"p": "n1"}


def booked(*work):
    cluster = nodes(3, gpu=8), queue("a", 24), queue("launch", 0)
    return Planned(*cluster, reservation("now", -60, DAY, ["n0", "n1"], gpus=16, queues=["launch"]), *work)


def test_a_booking_evicts_only_when_its_queue_needs_the_room():
    others = pods("a", 3, gpu=8, queue="a", on=["n0", "n1", "n2"])
    assert booked(others).evicted == []
    evictions = booked(others, gang("big", 2, gpu=8, queue="launch")).plan.evictions
    assert sorted((each.pod.name, each.reason) for each in evictions) == [("a-0", "Reserved"), ("a-1", "Reserved")]


@pytest.mark.parametrize(("left", "evicted"), [(40, []), (41, ["theirs"])])
def test_a_booking_evicts_nobody_who_would_stop_only_once_it_has_ended(left, evicted):
    booking = reservation("now", -HOUR, left, ["n0"], gpus=8, queues=["launch"])
    work = pod("theirs", gpu=8, queue="a", on="n0", age=DAY), pod("late", gpu=8, queue="launch")
    assert Planned(node("n0", gpu=8), queue("a", 8), queue("launch", 0), booking, *work).evicted == evicted


def test_work_in_a_booking_is_not_reclaimed():
    planned = booked(pod("theirs", gpu=8, queue="launch", on="n0"), pods("a", 3, gpu=8, queue="a"))
    assert (planned.evicted, planned.where("a")) == ([], ["n2"])


@pytest.mark.parametrize("failed", [[], [node("n0", gpu=8, cordoned=True)]], ids=["gone", "cordoned"])
def test_a_failed_node_is_replaced_and_the_others_are_kept(failed):
    others = [node(name, gpu=8) for name in ("n1", "n2", "n3")]
    booking = reservation("monday", DAY, 2 * DAY, ["n0", "n3"], gpus=16, queues=["default"])
    status = status_of(failed, others, booking)
    assert (status["nodes"], status["met"]) == (("n1", "n3"), True)


def test_the_status_tells_what_will_still_run_and_what_cannot_be_met():
    work = pod("ends", gpu=1, on="n0", notes={"max-runtime": "1h"}), pod("stays", gpu=2, on="n0")
    status = status_of(node("n0", gpu=8), *work, reservation("repairs", DAY, 2 * DAY))
    assert ([each["gang"] for each in status["stillRunning"]], status["met"]) == (["default/stays"], False)
    short = status_of(node("n0", gpu=8), reservation("big", DAY, 2 * DAY, gpus=16, queues=["default"]))
    assert short["problems"] == ["it asks for 16 GPUs, and the nodes that it can have offer 8"]


def test_a_gang_that_is_partly_on_its_booking_keeps_to_one_model():
    machines = [node(name, gpu=4, **{MODEL: model}) for name, model in (("a0", "a"), ("a1", "a"), ("b0", "b"))]
    booking = reservation("now", -60, DAY, ["a0"], gpus=4, queues=["default"])
    busy = pod("busy", gpu=4, on="a1", schedulerName="other")
    assert Planned(machines, booking, busy, gang("g", 2, gpu=4)).count("g") == [0]


def test_a_pod_with_no_runtime_is_not_said_to_have_declared_one():
    planned = Planned(node("n0", gpu=8), reservation("repairs", HOUR, DAY), pod("p", gpu=1))
    assert planned.message("p").endswith("needed for Reservation repairs (the pod is not declared to end by then)")


def test_an_empty_name_stands_for_no_queue():
    cluster = node("n0", gpu=8), queue("a"), reservation("typo", -60, DAY, queues=[""]), pod("p", gpu=1, queue="a")
    assert Planned(*cluster).reasons == {"p": "Unschedulable"}
    assert status_of(*cluster)["problems"] == ['there is no queue ""']


@pytest.mark.parametrize(
    ("start", "end", "holder", "promised"),
    [(4, 9, "launch", False), (4, 9, "default", True), (5, 9, "launch", True), (2.5, 2.75, "launch", True)],
    ids=["closed by then", "its own", "it ends in time", "over by then"],
)
def test_no_start_is_promised_on_nodes_that_a_booking_will_have_closed(start, end, holder, promised):
    booking = reservation("b", start * HOUR, end * HOUR, queues=[holder])
    running = pod("r", gpu=8, on="n0", age=HOUR, notes={"max-runtime": "4h"})
    waiting = pod("p", gpu=8, age=900, notes={"max-runtime": "2h"})
    (entry,) = Planned(node("n0", gpu=8), queue("launch"), booking, running, waiting).plan.waiting
    assert entry.reserved.start == (NOW + 3 * HOUR if promised else None)
