"""How two plans, and the fair shares behind them, differ."""

import operator
from collections import Counter
from collections.abc import Container, Iterator, Mapping

from gangline.engine.plugins.packing import gpus_held
from gangline.model.gangs import Gang
from gangline.model.plans import EvictionReason, Plan
from gangline.model.pods import GangId
from gangline.model.reports import BrokenGang, Comparison, Report, ShareMove, Wait
from gangline.model.settings import Settings


def compare(before: Plan, after: Plan, report_before: Report, report_after: Report) -> Comparison:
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
        reasons=[each for key, each in waits.items() if key not in bound and operator.ne(*each.codes)],
        shares=list(_share_moves(report_before, report_after)),
        reservations=[each for each in report_after.reservations if each not in report_before.reservations],
    )


def broken_gangs(
    before: Plan, after: Plan, gangs: Mapping[GangId, Gang], drained: Container[str], settings: Settings, now: float
) -> list[BrokenGang]:
    """The gangs that run below their minimum after a change, and did not before it.

    `gangs` are as they stood before any plan, and `drained` has the keys of the pods that the change removes.
    """
    were_broken, broken = _below_minimum(before, now), _below_minimum(after, now)
    placed: dict[GangId, list[str]] = {}
    for each in (*after.binds, *after.nominations):
        placed.setdefault(each.pod.membership.gang, []).append(each.pod.membership.role)
    for key, gang in gangs.items():
        kept = [pod.membership.role for pod in gang.running if pod.key not in drained]
        if len(kept) < len(gang.running) and not key.is_lone and _is_short(gang, Counter(kept + placed.get(key, []))):
            broken.setdefault(key, None)
    return [
        BrokenGang(key, gpus_held((pod.spec for pod in gangs[key].running), settings.gpu_resources), when)
        for key, when in sorted(broken.items())
        if key not in were_broken and key in gangs
    ]


def _below_minimum(plan: Plan, now: float) -> dict[GangId, float | None]:
    """The gangs that a plan leaves below their minimum or evicts for that, each with the time of its eviction."""
    evicted = (each.preemptor for each in plan.evictions if each.reason is EvictionReason.GANG_INCOMPLETE)
    return {each.gang: each.evicted_at for each in plan.incomplete} | dict.fromkeys(evicted, now)


def _is_short(gang: Gang, roles: Counter[str]) -> bool:
    minimum = gang.min_running
    return roles.total() < minimum.total or any(roles[role] < count for role, count in minimum.roles)


def _share_moves(old: Report, new: Report) -> Iterator[ShareMove]:
    before, after = (
        {(each.queue.name, resource): amount for each in report.queues for resource, amount in each.share.items()}
        for report in (old, new)
    )
    governed = {(each.queue.name, resource): None for each in (*new.queues, *old.queues) for resource in each.governed}
    for key in governed:
        if before.get(key, 0) != after.get(key, 0):
            yield ShareMove(*key, before.get(key, 0), after.get(key, 0))
