"""Whose a pod is."""

import pytest

from gangline.model.pods import Pod
from tests.support.builders import node, pod
from tests.support.replay import Replay

OURS, HUBS, OWN = "gangline.dev/user", "hub.jupyter.org/username", "example.com/owner"


def pod_with(labels, annotations):
    made = pod("p")
    made["metadata"] |= {"labels": labels, "annotations": annotations, "namespace": "lab"}
    return made


@pytest.mark.parametrize(
    ("labels", "annotations", "settings", "user"),
    [
        ({}, {}, {}, "lab"),
        ({OURS: "u1"}, {HUBS: "u2"}, {}, "u1"),
        ({}, {OURS: " u1@example.com "}, {}, "u1@example.com"),
        ({HUBS: "u1-40example-2ecom"}, {HUBS: "u1@example.com"}, {}, "u1@example.com"),
        ({OURS: ""}, {OURS: " ", HUBS: "u2"}, {}, "u2"),
        ({HUBS: "u1"}, {OWN: "u2"}, {"user_keys": (OWN, HUBS)}, "u2"),
        ({HUBS: "u1"}, {}, {"user_keys": ()}, "lab"),
    ],
)
def test_the_first_key_names_the_user_in_a_snapshot_too(tmp_path, labels, annotations, settings, user):
    replay = Replay(tmp_path, node("n0"), pod_with(labels, annotations), **settings)
    (read,) = (each for each in replay.objects if isinstance(each, Pod))
    assert (read.user, read.blocker) == (user, None)
    assert "example" not in replay.redacted
