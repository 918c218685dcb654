"""What the commands, events and the log say that an eviction or a drain costs."""

import json

import pytest
from msgspec.structs import replace

from gangline.cli.gang_tables import eviction_section
from gangline.live.decision_log import log_evictions
from gangline.model.plans import Eviction, EvictionReason, EvictionRight, Plan
from gangline.model.pods import GangId
from gangline.render.documents import plan_document
from gangline.render.queue_messages import eviction_in_words
from tests.support.builders import budget, flatten, gang, node, nodes, pod, queue, stamp
from tests.support.cli import gangline
from tests.support.planning import engine_of, read

JOB = ("Job", "j")
COSTLY = Eviction(
    read(pod("chat", gpu=2, on="n0")),
    GangId("ml", "p"),
    EvictionReason.RECLAIMED,
    work_lost=9000,
    breaks_budget="ml/chat",
    comes_back=False,
    queue="lab",
    right=EvictionRight.WITHIN_QUOTA,
    grace=60,
)
RECLAIM = (
    node("n0", gpu=8),
    queue("lab", 8),
    queue("guest", 0),
    gang("old", 2, gpu=4, on="n0", queue="guest", age=5400, owner=JOB),
    pod("p", gpu=8, queue="lab"),
)


def said(cluster, *arguments):
    done = gangline(*arguments, "-f", "-", "--now", stamp(0), stdin=json.dumps(flatten(*cluster)))
    assert done.returncode == 0, done.stderr
    return done.stdout


def broken_by(cluster, *flags):
    return json.loads(said(cluster, "diff", "-o", "json", *flags))["brokenGangs"]


def test_an_event_gives_the_whole_cost():
    assert eviction_in_words(COSTLY) == (
        "reclaimed for gang ml/p of queue lab, which is within its quota; 2.5 GPU-hours of work are lost; "
        "the PodDisruptionBudget ml/chat is broken; the pod will not come back, since nothing creates it again; "
        "maxGracePeriod cuts the time to stop to 60s"
    )


def test_every_right_has_words_of_its_own():
    assert len({eviction_in_words(replace(COSTLY, right=right)) for right in EvictionRight}) == len(EvictionRight)


def test_the_json_gives_the_whole_cost():
    assert plan_document(Plan((), (), (), evictions=(COSTLY,)))["evictions"] == [
        {"pod": "default/chat", "node": "n0", "for": "ml/p", "reason": "Reclaimed", "forQueue": "lab"}
        | {"right": "WithinQuota", "gpuSecondsLost": 9000, "breaksBudget": "ml/chat", "comesBack": False}
        | {"movesTo": None}
    ]


def test_the_table_gives_the_whole_cost(capsys):
    eviction_section("EVICTED", [COSTLY], engine_of())
    _, row, *notes = filter(None, capsys.readouterr().out.splitlines())
    assert row.split() == ["default/chat", "1", "2", "2.5", "Reclaimed", "ml/p", "lab", "WithinQuota", "n0"]
    assert notes[:2] == [
        "default/chat: the PodDisruptionBudget ml/chat is broken.",
        "default/chat: the pod will not come back, since nothing creates it again.",
    ]


def test_the_log_gives_the_whole_cost(capfd):
    log_evictions("evicted", [COSTLY], "default/chat")
    assert capfd.readouterr().err.endswith(
        "reason=Reclaimed taker=ml/p gpu_hours_lost=2.5 queue=lab right=WithinQuota breaks_budget=ml/chat"
        " not_coming_back=default/chat\n"
    )


@pytest.mark.parametrize("command", [["plan"], ["explain", "p"], ["explain", "old"]], ids=" ".join)
def test_the_work_lost_is_summed_over_the_gang(command):
    assert "12 GPU-hours of work" in said(RECLAIM, *command)
    evictions = json.loads(said(RECLAIM, *command, "-o", "json"))["evictions"]
    assert [eviction["gpuSecondsLost"] for eviction in evictions] == [4 * 5400] * 2


@pytest.mark.parametrize("flags", [[], ["--settle"]], ids=["one pass", "settled"])
class TestADrain:
    def test_breaks_a_gang_that_has_nowhere_to_go(self, flags):
        cluster = nodes(4, gpu=8), gang("llm", 4, gpu=8, on=["n0", "n1", "n2", "n3"], owner=JOB)
        assert broken_by(cluster, "--drain=n0", *flags) == [
            {"gang": "default/llm", "gpus": 32, "evictedAt": stamp(300)}
        ]
        text = said(cluster, "diff", "--drain=n0", *flags)
        assert "1 gang with 32 GPUs would be left below its minimum" in text
        assert ["default/llm", "32", stamp(300)] in map(str.split, text.splitlines())

    def test_breaks_a_gang_that_is_evicted_at_once(self, flags):
        cluster = nodes(2, gpu=8), queue("default", repairTimeout="0"), gang("g", 2, gpu=8, on=["n0", "n1"], owner=JOB)
        assert broken_by(cluster, "--drain=n0", *flags) == [{"gang": "default/g", "gpus": 16, "evictedAt": stamp(0)}]

    def test_breaks_a_gang_whose_member_does_not_come_back(self, flags):
        cluster = nodes(3, gpu=8), gang("g", 2, gpu=8, on=["n0", "n1"])
        assert [each["gang"] for each in broken_by(cluster, "--drain=n0", *flags)] == ["default/g"]

    def test_breaks_a_gang_that_it_takes_whole(self, flags):
        cluster = node("n0", gpu=8), gang("g", 2, gpu=4, on="n0", owner=JOB)
        assert broken_by(cluster, "--drain=n0", *flags) == [{"gang": "default/g", "gpus": 8, "evictedAt": None}]

    @pytest.mark.parametrize(
        "cluster",
        [
            (nodes(3, gpu=8), gang("moves", 2, gpu=8, on=["n0", "n1"], owner=JOB)),
            (nodes(2, gpu=8), gang("shrinks", 2, 1, gpu=8, on=["n0", "n1"], owner=JOB)),
            (nodes(2, gpu=8), gang("was-broken", 3, gpu=8, on=["n0", "n1", None], owner=JOB)),
            (nodes(1, gpu=8), pod("lone", gpu=8, on="n0", owner=JOB)),
        ],
        ids=["moves", "shrinks", "was broken", "lone"],
    )
    def test_breaks_no_other(self, cluster, flags):
        assert broken_by(cluster, "--drain=n0", *flags) == []


def test_a_plan_gives_the_whole_cost_from_the_manifests():
    chat = pod("chat", gpu=2, on="n0", queue="guest", age=4500, labels={"app": "chat"})
    cluster = node("n0", gpu=2), queue("lab", 2), queue("guest", 0), budget("chat", 0, app="chat"), chat
    assert json.loads(said((*cluster, pod("p", gpu=2, queue="lab", age=600)), "plan", "-o", "json"))["evictions"] == [
        {"pod": "default/chat", "node": "n0", "for": "default/p", "reason": "Reclaimed", "forQueue": "lab"}
        | {"right": "WithinQuota", "gpuSecondsLost": 9000, "breaksBudget": "default/chat", "comesBack": False}
        | {"movesTo": None}
    ]
    spared = json.loads(said(RECLAIM, "plan", "-o", "json"))["evictions"]
    assert [(each["breaksBudget"], each["comesBack"]) for each in spared] == [(None, True)] * 2
