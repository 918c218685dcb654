"""Dated reservations and moves, on the real API server."""

from datetime import UTC, datetime, timedelta

import pytest

from gangline.formats.kubernetes.kinds import MOVE, RESERVATION
from gangline.live.errors import ApiError
from tests.support.builders import KEY, nodes, pod, queue, reservation
from tests.support.live import eventually
from tests.support.operators import template


def test_a_booking_records_its_nodes_and_replaces_one_that_fails(cluster, run):
    booking, now = reservation("monday", 0, 0, gpus=2, queues=["default"]), datetime.now(UTC)
    booking["spec"] |= {key: f"{now + timedelta(days):%Y-%m-%dT%H:%M:%SZ}" for key, days in (("start", 1), ("end", 2))}
    cluster.create(nodes(3, gpu=1), booking)
    run()

    def recorded():
        return cluster.get(RESERVATION.path_of("monday")).get("status", {}).get("nodes")

    eventually(lambda: recorded() == ["n0", "n1"])
    cluster.delete("/api/v1/nodes/n0")
    eventually(lambda: recorded() == ["n1", "n2"])


def test_a_status_lists_what_would_still_run_without_names_since_every_user_may_read_it(cluster, run):
    booking, now = reservation("firmware", 0, 0), datetime.now(UTC)
    booking["spec"] |= {key: f"{now + timedelta(days):%Y-%m-%dT%H:%M:%SZ}" for key, days in (("start", 1), ("end", 2))}
    cluster.create(nodes(1, gpu=8), pod("secret", gpu=8, on="n0"), booking)
    run()
    status = eventually(lambda: cluster.get(RESERVATION.path_of("firmware")).get("status"))
    assert status["stillRunning"] == [{"queue": "default", "pods": 1, "gpus": 8, "evictable": False}]
    assert status["problems"] == ["1 gang is not declared to have left its nodes, and maintenance evicts nobody"]


def test_the_server_refuses_a_queue_with_no_name(cluster):
    with pytest.raises(ApiError, match=r"spec\.queues\[0\]"):
        cluster.create(reservation("typo", 0, 60, queues=[""]))


def test_a_jobs_pod_is_moved_and_its_record_goes_once_it_runs_again(cluster, run, tmp_path):
    cluster.create(nodes(2, gpu=2), queue("a", 2, movable=True), queue("b", 2))
    cluster.create(pod("fixed", gpu=1, on="n0", queue="a"), pod("filler", gpu=1, on="n0", queue="b"))
    (tmp_path / "settings.yaml").write_text("reserveAfter: 0s")
    run("--config", str(tmp_path / "settings.yaml"))
    spec = {"template": template()}
    spec["template"]["metadata"]["labels"] = {KEY + "queue": "a"}
    metadata = {"name": "train", "namespace": "default"}
    cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    def places():
        return {name.partition("-")[0]: node for name, node in cluster.bound().items()}

    eventually(lambda: places().get("train") == "n1")
    cluster.delete("/api/v1/namespaces/default/pods/filler", gracePeriodSeconds=0)
    cluster.create(pod("whole", gpu=2, queue="b"))
    eventually(lambda: places() == {"fixed": "n0", "train": "n0", "whole": "n1"})
    eventually(lambda: not cluster.get(MOVE.path)["items"])
