import pytest

from gangline.simulate.models import labels_meant
from gangline.simulate.statistics import summarise
from tests.support import devices as dra
from tests.support.builders import GPU, MODEL, node, queue
from tests.support.replays import job, machine, replayed, starts

HOUR = 3600
LABELS = {
    "NVIDIA-A100-SXM4-80GB": "NVIDIA-A100-SXM4-80GB",
    "NVIDIA-A100-PCIE-40GB": "NVIDIA-A100-PCIE-40GB",
    "NVIDIA-A10": "NVIDIA-A10",
    "NVIDIA-L4": "small",
    "NVIDIA-L40S": "NVIDIA-L40S",
    "NVIDIA-GeForce-RTX-4090": "NVIDIA-GeForce-RTX-4090",
}
TWO = node("h", gpu=8, **{MODEL: "H100"}), node("l", gpu=4, **{MODEL: "L4"})


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        ("a100", {"NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-PCIE-40GB"}),
        ("a100_80gb", {"NVIDIA-A100-SXM4-80GB"}),
        ("A10", {"NVIDIA-A10"}),
        ("l4 | rtx4090", {"NVIDIA-L4", "NVIDIA-GeForce-RTX-4090"}),
        ("Small", {"NVIDIA-L4"}),
        ("v100", set()),
        ("nvidia", set()),
    ],
)
def test_a_traces_name_for_a_model_finds_the_nodes_labels(asked, meant):
    assert labels_meant(asked, LABELS) == meant


def test_jobs_wait_for_their_model_and_others_take_any():
    jobs = job("x", 0, HOUR, 8, model="h100"), job("y", 0, HOUR, 4, model="H100"), job("z", 0, HOUR, 4)
    history = replayed(machine(*TWO), *jobs)
    assert starts(history) == {"x": 0, "y": HOUR, "z": 0}
    assert {model: each.jobs for model, each in summarise(history.lives, 12).by_model.items()} == {"H100": 2, "L4": 1}


def test_a_job_is_split_for_the_nodes_of_its_model_and_a_component_has_its_own():
    nodes = *TWO, node("l2", gpu=4, **{MODEL: "L4"})
    both = job("both", HOUR, 10, 12, components=((8, 1), (4, 1)), component_models=("H100", "L4"))
    history = replayed(machine(*nodes), job("x", 0, 10, 8, model="L4"), both)
    assert [life.model for life in history.lives] == ["L4", "H100+L4"]


def test_a_node_whose_gpus_are_devices_has_their_model():
    cluster = dra.classes(), node("d"), dra.resource_slice("d", [dra.gpu(index, model="GB200") for index in range(4)])
    history = replayed(machine(*TWO, *cluster), job("x", 0, 10, 4, model="gb200"), job("y", 0, 10, 4, model="gb200"))
    assert (starts(history), [life.model for life in history.lives]) == ({"x": 0, "y": 10}, ["GB200"] * 2)


def test_a_model_that_no_node_has_is_named():
    history = replayed(machine(*TWO), job("x", 0, 10, 1, model="H10O"), job("y", 0, 10, 8, model="L4", pods=1))
    assert [each.reason for each in history.unplayed] == [
        "no node has the model H10O; the nearest is H100",
        "a pod larger than any node's 4 GPUs of L4",
    ]


@pytest.mark.parametrize(
    ("flag", "own", "lost"), [(0, None, 2500), (1000, None, 500), (1000, 600, 100), (1000, 0, 2500)]
)
def test_an_evicted_job_goes_on_from_its_last_checkpoint(flag, own, lost):
    jobs = job("low", 0, 3000, 4, checkpoint=own), job("high", 2500, 100, 4, priority=1)
    low, _ = replayed(machine(gpus=4), *jobs, grace=0, checkpoint=flag).lives
    assert (low.gpu_seconds_lost, low.end, low.wait) == (4 * lost, 3100 + lost, 100 + lost)


def test_the_engine_evicts_the_job_that_has_just_checkpointed():
    queues = queue("a", {f"{GPU}@H100": 4}), queue("b")
    old, young = job("old", 0, 9 * HOUR, 4, queue="b", checkpoint=HOUR), job("young", 4 * HOUR, 9 * HOUR, 4, queue="b")
    history = replayed(machine(TWO[0], *queues), old, young, job("owner", 5 * HOUR + 60, 10, 4, queue="a"))
    assert [life.job.id for life in history.lives if life.lost] == ["old"]


def test_the_weighted_wait_is_that_of_the_gpu_hours():
    history = replayed(machine(gpus=4), job("small", 0, 100, 1), job("large", 0, 975, 4))
    waits = summarise(history.lives, 4).overall.wait_seconds
    assert (waits.mean, waits.weighted) == (50, 97.5)
