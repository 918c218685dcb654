"""Nobody starves, over whole histories."""

import math

import pytest

from tests.support.builders import node, nodes, queue
from tests.support.replays import job, machine, replayed, starts

HOUR = 3600


def undeclared(*arguments, **fields):
    return job(*arguments, declared=math.inf, **fields)


@pytest.mark.parametrize("runtime", [60, HOUR])
@pytest.mark.parametrize("sides", ["queue", "user"])
def test_equal_teams_or_users_of_whole_cluster_jobs_take_turns(runtime, sides):
    jobs = [
        undeclared(f"{who}{i}", time, runtime, 8, **{sides: who}) for time, who in enumerate("ba") for i in range(4)
    ]
    queues = [queue("a", 0), queue("b", 0)] if sides == "queue" else []
    started = starts(replayed(machine(node("n0", gpu=8), queues), *jobs))
    assert "".join(name[0] for name in sorted(started, key=started.get)) == "babababa"


def test_a_team_that_comes_days_later_has_the_next_turn_but_one():
    backlog = [undeclared(f"b{i}", 0, 5 * HOUR, 8, queue="b") for i in range(30)]
    late = undeclared("a", 101 * HOUR, HOUR, 8, queue="a")
    assert starts(replayed(machine(node("n0", gpu=8), queue("a", 0), queue("b", 0)), *backlog, late))["a"] <= 110 * HOUR


@pytest.mark.parametrize("runtime", [600, HOUR])
@pytest.mark.parametrize("declares", [True, False])
@pytest.mark.parametrize(
    ("queues", "small", "big"),
    [
        ([queue("a", 4), queue("b", 4)], {"queue": "a"}, {"queue": "b"}),
        ([queue("a", 12, limit=12)], {"queue": "a"}, {"queue": "a"}),
        ([queue("a", 12, limit=12)], {"queue": "a", "user": "u1"}, {"queue": "a", "user": "u2"}),
    ],
    ids=["above its share", "at its limit", "behind a flood"],
)
def test_a_stream_of_small_jobs_starves_no_gang(runtime, declares, queues, small, big):
    make = job if declares else undeclared
    stream = [make(f"s{i}", i * runtime // 17, runtime, 1, **small) for i in range(200)]
    history = replayed(machine(nodes(2, gpu=8), queues), *stream, make("big", 2 * runtime + 1, HOUR, 9, **big))
    assert starts(history)["big"] <= (5 if declares or runtime == HOUR else 8) * runtime + 600
