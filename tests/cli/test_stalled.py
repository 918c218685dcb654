"""What `explain` says of gangs that hold room and do no work."""

import json

from tests.support.builders import flatten, gang, node, stamp
from tests.support.cli import gangline
from tests.support.troubles import failed, stalled


def explain(*flags, **fields):
    working, pulling, crashed = gang("g", 3, gpu=2, on="n0", **fields)
    items = flatten(node("n0", gpu=8), working, stalled(pulling), failed(crashed, 10))
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    return gangline("explain", "-f", "-", "--now", stamp(0), *flags, stdin=text).stdout


def test_a_stalled_gang_is_reported_although_nobody_waits():
    message = (
        "g-2 failed, with no replacement, and g-1 cannot pull or create containers;"
        f" from {stamp(240)} any waiting gang may evict it"
    )
    (row,) = json.loads(explain("-o", "json"))["stalled"]
    assert row == {"gang": "default/g", "gpus": 4, "givesWayAt": stamp(240), "message": message}
    assert message in " ".join(explain().split())


def test_a_protected_one_is_not_said_to_give_way():
    (row,) = json.loads(explain("-o", "json", notes={"preemptible": "false"}))["stalled"]
    assert (row["givesWayAt"], row["message"].endswith("since it is protected")) == (None, True)
