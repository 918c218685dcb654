"""Whether a victim is still in the way, once the pass has planned more, and in whose."""

from collections.abc import Callable, Iterator
from functools import partial

from gangline.engine.context.context import Assignment, PassContext, requests_by_row
from gangline.engine.context.victim import Victim
from gangline.engine.plugins.interface import BlockingPods
from gangline.engine.quota.limits import caps_exceeded_again
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.view import PooledTag
from gangline.model.gangs import Gang
from gangline.model.pods import GangId
from gangline.model.resources import add_to

Conflict = Callable[[Assignment], bool]  # tells whether a bind or nomination has a part in it


def could_stay(context: PassContext, victim: Victim) -> bool:
    """Whether a victim's running pods are in the way of no nomination and no cap."""
    return not any(conflicts_with(context, victim))


def conflicts_with(context: PassContext, victim: Victim) -> Iterator[Conflict]:
    """Each way in which the plan would be broken if a victim's running pods stayed."""
    view, running, gang = context.cluster.later, victim.running(), victim.gang
    assert victim.leaf
    assert gang
    if victim.is_elastic and gang.min_running.total and all(pod.key in context.evictions for pod in gang.running):
        # The rest of its gang has gone to another preemptor since.
        yield partial(_is_of, {context.evictions[pod.key].preemptor for pod in gang.running})
    for row, requests in requests_by_row(running).items():
        for resource in (r for r, amount in requests.items() if amount > view.free(r)[row]):
            conflict = partial(_asks_for, row, resource)
            # A node can be over-committed with nobody waiting for it, as when one of its GPUs has failed.
            if any(map(conflict, context.by_row.get(row, {}).values())):
                yield conflict
    charge: dict[str, int] = {}
    for each in running:
        add_to(charge, each.shape.charge)
    for queue, resource in caps_exceeded_again(context.quota, victim.leaf, charge):
        if any(map(conflict := partial(_is_charged_to, context, queue, resource), context.assignments.values())):
            yield conflict
    if user := gang.limited_user:
        use = victim.leaf.use_by_user.get(user, {})
        for r in (
            r for r, limit in victim.leaf.user_limit.items() if r in charge and use.get(r, 0) + charge[r] > limit
        ):
            if any(map(conflict := partial(_is_charged_to_user, context, gang, r), context.assignments.values())):
                yield conflict
    yield from _by_tags(context, running)


def _by_tags(context: PassContext, running: list[Assignment]) -> list[Conflict]:
    found: list[Conflict] = []
    with context.transaction.savepoint():
        for each in running:
            filters = each.shape.pod_filters if each.shape.footprint.tags and context.transaction.nominees else ()
            for result in [x for plugin in filters for x in plugin.guards_on(context.cluster.later, each.row)]:
                if result.room[each.row]:
                    continue
                blocking = result.blocking
                if blocking and blocking.opens:
                    found.append(partial(_is_in_the_pool, blocking, each.row))
                elif blocking is None or blocking.pool is not None or blocking.excess is not None:
                    found.append(_has_tags)
                # Running pods may well break each other's terms.
                elif any(map(conflict := partial(_repels, blocking, each.row), context.assignments.values())):
                    found.append(conflict)
            context.add_to_views([each])
    return found


def _is_of(gangs: set[GangId], each: Assignment) -> bool:
    return each.pod.membership.gang in gangs


def _asks_for(row: int, resource: str, each: Assignment) -> bool:
    return each.row == row and resource in each.shape.amounts


def _is_charged_to(context: PassContext, queue: QuotaNode | None, resource: str, each: Assignment) -> bool:
    """Whether it adds to the use of this queue or one below it; with None, of any queue."""
    if not context.cluster.is_ours(each.pod) or resource not in dict(each.shape.charge):
        return False
    gang = context.cluster.gang_index.gangs[each.pod.membership.gang]
    return queue is None or queue in context.quota.leaf_of(gang.queue).path


def _is_charged_to_user(context: PassContext, victim: Gang, resource: str, each: Assignment) -> bool:
    """Whether it adds to the use of the victim's user in the victim's queue."""
    gang = context.cluster.gang_index.gangs[each.pod.membership.gang] if context.cluster.is_ours(each.pod) else None
    return bool(gang and (gang.queue, gang.user) == (victim.queue, victim.user)) and resource in dict(each.shape.charge)


def _has_tags(each: Assignment) -> bool:
    return bool(each.shape.footprint.tags)


def _is_in_the_pool(blocking: BlockingPods, row: int, each: Assignment) -> bool:
    is_near = each.row == row or blocking.domains is not None
    return is_near and any(
        isinstance(tag, PooledTag) and tag.pool == blocking.pool for tag in each.shape.footprint.tags
    )


def _repels(blocking: BlockingPods, row: int, each: Assignment) -> bool:
    is_near = each.row == row if blocking.domains is None else blocking.domains[each.row] == blocking.domains[row]
    return bool(is_near and blocking.times(each.shape.footprint.tags))
