"""The audit's own fair shares, on figures that can be worked out by hand."""

import pytest

from gangline.model.settings import Settings
from tests.oracle.fair_shares import possible_shares
from tests.oracle.plans import Audit
from tests.support.builders import GPU, NOW, flatten, node, pod, pods, queue
from tests.support.planning import read


def shares(*manifests):
    """Of queues a and b, on a node of 12 GPUs."""
    objects = [read(manifest) for manifest in flatten(node("n0", gpu=12), *manifests)]
    (table,) = possible_shares(Audit(objects, Settings(), NOW).cluster)
    return table["a", GPU], table["b", GPU]


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ([queue("a", 4), queue("b", 0)], (8, 4)),
        ([queue("a", 12), queue("b", 6)], (8, 4)),
        ([queue("a", 1), queue("b", 0)], (7, 5)),
        ([queue("a", 0, weight=3), queue("b", 0)], (9, 3)),
        ([queue("a", 2), queue("b", 0, priority=1)], (2, 10)),
        ([queue("a", 0, limit=2), queue("b", 0)], (2, 10)),
    ],
)
def test_two_queues_that_each_want_everything(queues, expected):
    assert shares(queues, pods("a", 12, gpu=1, queue="a"), pods("b", 12, gpu=1, queue="b")) == expected


def test_demand_is_at_least_the_reserve_and_leaves_out_what_could_never_fit():
    work = pod("huge", gpu=13, queue="a"), pods("b", 12, gpu=1, queue="b")
    assert shares(queue("a", 6, reserve=2), queue("b", 0), *work) == (2, 10)
