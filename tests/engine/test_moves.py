"""Moving running work, so that scattered room comes together."""

import pytest

from tests.engine.test_limits import with_deadline
from tests.support.builders import HOST, NOW, budget, nodes, pod, queue, reservation
from tests.support.operators import job_pods
from tests.support.planning import Planned

HOUR = 3600


def scattered(movable=True, quota=8, waited=HOUR, limits=None, **fields):
    running = [
        pod(name, gpu=4, on=on, queue="a", age=age, **{"owner": ("Job", name), "labels": {"app": "a"}} | fields)
        for name, on, age in (("old", "n0", 9 * HOUR), ("young", "n1", 2 * HOUR))
    ]
    queues = queue("a", 8, movable=movable, **limits or {}), queue("b", quota)
    return [*nodes(2, gpu=8), *queues, *running, pod("p", gpu=8, queue="b", age=waited)]


def test_the_pod_that_loses_least_moves_and_runs_again():
    planned = Planned(scattered())
    assert [(each.pod.name, each.reason, each.moves_to) for each in planned.plan.evictions] == [
        ("young", "Moved", "n0")
    ]
    settled, _ = planned.engine.settle(NOW)
    assert {bind.pod.name: bind.node for bind in settled.binds} == {"p": "n1", "young": "n0"}


@pytest.mark.parametrize(
    "cluster",
    [
        scattered(movable=False),
        scattered(quota=7),
        scattered(waited=599),
        scattered(owner=None),
        scattered(notes={"preemptible": "false"}),
        scattered(limits={"maxRuntime": "1d"}, notes={"max-runtime": "3d"}),
        [*scattered(), budget("a", 0, app="a")],
    ],
    ids=[
        "not movable",
        "above quota",
        "too soon",
        "would not come back",
        "protected",
        "would be over the maximum runtime",
        "a disruption budget",
    ],
)
def test_what_keeps_work_in_its_place(cluster):
    assert Planned(cluster).evicted == []


@pytest.mark.parametrize("notes", [{}, {"max-runtime": "1d"}])
def test_work_within_the_maximum_runtime_moves(notes):
    assert Planned(scattered(limits={"maxRuntime": "1d"}, notes=notes)).evicted == ["young"]


@pytest.mark.parametrize(("start", "evicted"), [(9 * HOUR, []), (11 * HOUR, ["j-0"])])
def test_a_replacement_is_judged_by_its_jobs_whole_deadline_as_any_waiting_pod_is(start, evicted):
    cluster = nodes(2, gpu=8), queue("default", 8, movable=True), queue("b", 8)
    repairs = reservation("repairs", start, 20 * HOUR, ["n0"], nodeSelector={HOST: "n0"})
    job = with_deadline(10 * HOUR, 8 * HOUR), job_pods("j", 1, gpu=4, on="n1", age=HOUR)
    others = pod("stays", gpu=4, on="n0"), pod("p", gpu=8, queue="b", age=HOUR)
    assert Planned(*cluster, repairs, *job, *others).evicted == evicted
