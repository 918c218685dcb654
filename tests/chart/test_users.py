"""The policy that holds a pod's user to its submitter, and what administrators may change on a running pod."""

import json
import subprocess

import pytest

from gangline.sandbox.control_plane import control_plane
from tests.support.builders import KEY, pod
from tests.support.chart import creation_refusal, install_chart
from tests.support.live import driving, eventually
from tests.support.operators import template

ADA = "--as=ada", "--as-group=system:masters"


@pytest.fixture(scope="module")
def cluster():
    """One of its own, since the policy would refuse every other test's pods."""
    with control_plane() as plane, driving(plane) as cluster:
        cluster.create(pod("running", on="n0", notes={"max-runtime": "1h", "user": "bo"}))
        admission = {"verifyUser": {"enabled": True}, "protectPods": {"administratorGroups": ["operators"]}}
        install_chart(cluster, admission=admission)
        eventually(lambda: "verify-user" in creation_refusal(cluster, pod("p")))
        eventually(lambda: not is_allowed(cluster, "annotate", "pod", "running", f"{KEY}gang-by=x"))
        yield cluster


def is_allowed(cluster, *arguments, manifest=None):
    try:
        cluster.kubectl(*arguments, "--dry-run=server", *ADA, stdin=manifest and json.dumps(manifest))
    except subprocess.CalledProcessError:
        return False
    return True


def job_of(user):
    spec = {"template": template(notes={KEY + "user": user} if user else {})}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pod("p", notes={"user": "ada"}), True),
        (pod("p", labels={KEY + "user": "ada"}), True),
        (pod("p", schedulerName="other"), True),
        (job_of("ada"), True),
        (pod("p"), False),
        (pod("p", notes={"user": "bo"}, labels={KEY + "user": "ada"}), False),
        (job_of("bo"), False),
        (job_of(None), False),
    ],
)
def test_pods_and_templates_must_name_their_submitter(cluster, manifest, expected):
    assert is_allowed(cluster, "create", "-f-", "--validate=false", manifest=manifest) == expected


@pytest.mark.parametrize(
    ("change", "group", "expected"),
    [
        ("max-runtime=9h", "operators", True),
        ("preemptible=false", "operators", True),
        ("min-members=1", "operators", False),
        ("max-runtime=9h", "students", False),
    ],
)
def test_only_administrators_extend_or_protect_a_running_pod(cluster, change, group, expected):
    arguments = "annotate", "pod", "running", KEY + change, "--overwrite", f"--as-group={group}"
    assert is_allowed(cluster, *arguments) == expected
