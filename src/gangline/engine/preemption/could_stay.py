"""Whether a victim is still in the way, once the pass has planned more."""

from gangline.engine.context.context import PassContext, requests_by_row
from gangline.engine.context.victim import Victim
from gangline.engine.placement.fit import guard_results
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.quota.limits import caps_exceeded_again
from gangline.engine.quota.tree import QuotaNode
from gangline.model.resources import add_to


def could_stay(context: PassContext, victim: Victim) -> bool:
    """Whether a victim's running pods are in the way of no nomination and no cap."""
    view, running = context.cluster.later, victim.running()
    assert victim.leaf
    assert victim.gang
    if (
        victim.is_elastic
        and victim.gang.min_running.total
        and all(pod.key in context.evictions for pod in victim.gang.running)
    ):
        return False  # the rest of its gang has gone to another preemptor since
    # A node can be over-committed with nobody waiting for it, as when one of its GPUs has failed.
    for row, requests in requests_by_row(running).items():
        for resource in (r for r, amount in requests.items() if amount > view.free(r)[row]):
            if any(resource in each.shape.amounts for each in context.by_row.get(row, {}).values()):
                return False
    charge: dict[str, int] = {}
    for each in running:
        add_to(charge, each.shape.charge)
    if any(_is_planned_in(context, *cap) for cap in caps_exceeded_again(context.quota, victim.leaf, charge)):
        return False
    with context.transaction.savepoint():
        for each in running:
            guards = guard_results(context.transaction, each.shape) if each.shape.footprint.tags else ()
            if any(not result.room[each.row] and _guards_the_plan(context, result, each.row) for result in guards):
                return False
            context.add_to_views([each])
    return True


def _is_planned_in(context: PassContext, queue: QuotaNode | None, resource: str) -> bool:
    """Whether the pass gives any of a resource to this queue or one below it; with None, to any queue."""
    return any(
        (queue is None or queue in context.quota.leaf_of(context.cluster.gang_index.gangs[gang].queue).path)
        and any(resource in dict(each.shape.charge) for each in theirs.values())
        for gang, theirs in context.by_gang.items()
    )


def _guards_the_plan(context: PassContext, result: FilterResult, row: int) -> bool:
    """Whether a planned pod has a part in closing this node. Running pods may well break each other's terms."""
    blocking = result.blocking
    if blocking is None or blocking.pool is not None or blocking.excess is not None:
        return True
    domains = blocking.domains
    rows = [row] if domains is None else [other for other in context.by_row if domains[other] == domains[row]]
    planned = (each for other in rows for each in context.by_row.get(other, {}).values())
    return any(blocking.times(each.shape.footprint.tags) for each in planned)
