"""Gangs whose members are all unlike. The work for one must grow with its size, and not with the square of that."""

import cProfile

import pytest

from gangline.engine.api import Engine
from gangline.model.settings import Settings
from tests.support.builders import KEY, NOW, beside, nodes, pod
from tests.support.planning import read


def following(index, size):
    """Each member has affinity for the next, so the last must be placed first."""
    return {"labels": {"index": str(index)}} | (
        {"affinity": beside("zone", index=str(index + 1))} if index + 1 < size else {}
    )


# For each kind of gang: a member's fields by its index and the gang's size, the part needed, and the part bound.
GANGS = {
    "a chain": (following, 1, 1),
    "a role each": (lambda index, _: {"labels": {KEY + "role": f"r{index}"}, "notes": {"role-min-members": 1}}, 1, 1),
    "too large": (lambda index, _: {"gpu": 5, "memory": f"{index + 1}Mi"}, 1, 0),
    "too large by half": (lambda index, _: {"gpu": 5, "memory": f"{index + 1}Mi"}, 0.5, 0),
}


def calls_to_plan(size, fields_of, needed, bound):
    members = []
    for index in range(size):
        fields = fields_of(index, size)
        fields["labels"] = fields.get("labels", {}) | {KEY + "gang": "g"}
        fields["notes"] = fields.get("notes", {}) | {"min-members": int(size * needed)}
        members.append(pod(f"p{index}", **fields))
    objects = [read(manifest) for manifest in nodes(4, gpu=8, zone="a") + members]
    with cProfile.Profile() as profile:
        plan = Engine(Settings(), objects).schedule(NOW)
    assert len(plan.binds) == size * bound
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("kind", GANGS)
def test_the_work_grows_with_the_members(kind):
    assert calls_to_plan(320, *GANGS[kind]) < 5 * calls_to_plan(80, *GANGS[kind])
