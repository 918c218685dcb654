"""How two plans, and the fair shares behind them, differ."""

import operator
from collections.abc import Iterator

from gangline.model.plans import Plan
from gangline.model.reports import Comparison, Report, ShareMove, Wait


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
    )


def _share_moves(old: Report, new: Report) -> Iterator[ShareMove]:
    before, after = (
        {(each.queue.name, resource): amount for each in report.queues for resource, amount in each.share.items()}
        for report in (old, new)
    )
    governed = {(each.queue.name, resource): None for each in (*new.queues, *old.queues) for resource in each.governed}
    for key in governed:
        if before.get(key, 0) != after.get(key, 0):
            yield ShareMove(*key, before.get(key, 0), after.get(key, 0))
