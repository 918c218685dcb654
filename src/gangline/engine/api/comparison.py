"""How two plans, and the fair shares behind them, differ."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline.model.plans import Eviction, Placement, Plan
from gangline.model.pods import Pod
from gangline.model.queues import QueueStatus
from gangline.model.reasons import Reason


class Wait(NamedTuple):
    """A pod and why it waits, before and after. None where it does not."""

    pod: Pod
    before: Reason | None
    after: Reason | None


class ShareMove(NamedTuple):
    queue: str
    resource: str
    before: int
    after: int


class Comparison(NamedTuple):
    starts: list[Placement]
    no_longer_starts: list[Wait]
    moves: list[tuple[Placement, Placement]]  # it starts either way
    evicted: list[Eviction]
    spared: list[Eviction]
    reasons: list[Wait]
    shares: list[ShareMove]


def compare(before: Plan, after: Plan, stood: Sequence[QueueStatus], stands: Sequence[QueueStatus]) -> Comparison:
    bound, binds = ({bind.pod.key: bind for bind in plan.binds} for plan in (before, after))
    were_victims, victims = ({each.pod.key: each for each in plan.evictions} for plan in (before, after))
    waited = {pod.key: each.reason for each in before.waiting for pod in each.pods}
    waits = {pod.key: Wait(pod, waited.get(pod.key), each.reason) for each in after.waiting for pod in each.pods}
    return Comparison(
        starts=[bind for key, bind in binds.items() if key not in bound],
        no_longer_starts=[waits.get(key, Wait(b.pod, None, None)) for key, b in bound.items() if key not in binds],
        moves=[(bound[key], bind) for key, bind in binds.items() if key in bound and bound[key].node != bind.node],
        evicted=[each for key, each in victims.items() if key not in were_victims],
        spared=[each for key, each in were_victims.items() if key not in victims],
        reasons=[each for key, each in waits.items() if key not in bound and code(each.before) != code(each.after)],
        shares=list(_share_moves(stood, stands)),
    )


def code(reason: Reason | None) -> str | None:
    return reason.code if reason else None


def _share_moves(stood: Sequence[QueueStatus], stands: Sequence[QueueStatus]) -> Iterator[ShareMove]:
    before, after = (
        {(each.queue.name, resource): amount for each in standings for resource, amount in each.share.items()}
        for standings in (stood, stands)
    )
    governed = {(each.queue.name, resource): None for each in (*stands, *stood) for resource in each.governed}
    for key in governed:
        if before.get(key, 0) != after.get(key, 0):
            yield ShareMove(*key, before.get(key, 0), after.get(key, 0))
