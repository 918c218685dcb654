"""What is read for the choice of victims, from pods and from Queues."""

import json

import pytest

from gangline.engine.quota.tree import QueueHierarchy
from tests.support.builders import pod, queue
from tests.support.planning import read
from tests.support.replay import Replay

DRIVER, EXECUTOR = {"spark-role": "driver"}, {"spark-role": "executor"}


def annotated(manifest, annotations):
    manifest["metadata"]["annotations"] |= annotations
    return manifest


POLICIES = [
    (pod("bare"), (False, False, 30)),
    (pod("of-a-plain-group", labels={"kueue.x-k8s.io/pod-group-name": "g"}), (False, False, 30)),
    (pod("step", owner=("Workflow", "w")), (False, False, 30)),
    (pod("driver", labels=DRIVER, owner=("SparkApplication", "s")), (False, False, 30)),
    (pod("driver", labels=DRIVER, owner=("Pod", "submitter")), (False, False, 30)),
    (pod("driver", labels=DRIVER, owner=("StatefulSet", "s")), (True, False, 30)),
    (pod("executor", labels=EXECUTOR, owner=("Pod", "driver")), (True, False, 30)),
    (pod("slow", owner=("Job", "j"), terminationGracePeriodSeconds=600), (True, False, 600)),
    (pod("quick", terminationGracePeriodSeconds=0), (False, False, 0)),
    (annotated(pod("p"), {"karpenter.sh/do-not-disrupt": "true"}), (False, True, 30)),
    (annotated(pod("p"), {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}), (False, True, 30)),
    (annotated(pod("p"), {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}), (False, False, 30)),
]


@pytest.mark.parametrize(("manifest", "expected"), POLICIES)
def test_whether_a_pod_comes_back_may_be_disrupted_and_how_long_it_takes_to_stop(manifest, expected):
    policy = read(manifest).policy
    assert (policy.comes_back, policy.do_not_disrupt, policy.grace) == expected


def test_patience_and_the_grace_period_are_inherited():
    declared = queue("top", patience="1d12h", maxGracePeriod="5m"), queue("leaf", parent="top", patience="0")
    tree = QueueHierarchy({each.name: each for each in map(read, declared)}, ()).nodes
    assert {name: (each.patience, each.max_grace_period) for name, each in tree.items()} == {
        "default": (None, None),
        "top": (36 * 3600, 300),
        "leaf": (0, 300),
    }


@pytest.mark.parametrize(("manifest", "expected"), POLICIES)
def test_redaction_keeps_all_of_that(tmp_path, manifest, expected):
    replay = Replay(tmp_path, manifest, queue("q", patience="1d12h", maxGracePeriod="5m"))
    redacted, its_queue = map(read, sorted(json.loads(replay.redacted)["items"], key=lambda item: item["kind"]))
    assert (redacted.policy.comes_back, redacted.policy.do_not_disrupt, redacted.policy.grace) == expected
    assert (its_queue.patience, its_queue.max_grace_period) == (36 * 3600, 300)
