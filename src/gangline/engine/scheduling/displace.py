"""What follows when pods that this pass had placed lose their room to a gang with a better right."""

from collections.abc import Iterable

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.placement.fit import filter_results
from gangline.engine.reservation.reservations import Reservations
from gangline.engine.scheduling.order import ActiveQueue


def displace(context: PassContext, queue: ActiveQueue, reservations: Reservations, victims: list[Victim]) -> None:
    """Withdraws what was planned for these victims, which are out of the views, and gives their gangs new turns."""
    planned = [each for victim in victims for each in victim.planned()]
    withdrawn = [each for each in planned if each.kind is AssignmentKind.BIND]
    if planned:
        context.unassign(planned, in_views=False)
        withdrawn += withdraw_dependants(context, withdrawn)
    for victim in victims:
        if victim.gang and victim.is_elastic and (subgroup := victim.assignments[0].pod.membership.subgroup):
            rest = [each for each in context.nominations_of(victim.gang.id) if each.pod.membership.subgroup == subgroup]
            context.unassign(rest)
            planned += rest
        if victim.is_running and not victim.is_elastic and victim.gang and (state := queue.gangs.get(victim.gang.id)):
            state.lose_running_members()
            reservations.end(state.gang.id)  # it was for the missing members alone
            queue.push(state)
    note_lost_nominations(queue, (each for each in planned if each.kind is AssignmentKind.NOMINATE))
    for state in {queue.gangs[each.pod.membership.gang] for each in withdrawn}:
        state.reset()
        if state.withdrawn_in != queue.round:  # once a round, so that a round ends whatever happens
            state.withdrawn_in = queue.round
            queue.push(state)


def note_lost_nominations(queue: ActiveQueue, lost: Iterable[Assignment]) -> None:
    for nomination in lost:
        if state := queue.state_of(nomination.pod):
            state.was_displaced = True
            state.nominated.discard(nomination.pod.key)


def withdraw_dependants(context: PassContext, withdrawn: list[Assignment]) -> list[Assignment]:
    """Withdraws, and returns, the gangs whose binds were valid only after these, by affinity or spread."""
    tags = {tag for each in withdrawn for tag in each.shape.footprint.tags}
    if not tags:
        return []
    by_gang: dict[object, list[Assignment]] = {}
    for each in context.assignments.values():
        gang = each.pod.membership.gang
        if each.kind is AssignmentKind.BIND and gang not in by_gang and each.shape.relies_on & tags:
            by_gang[gang] = list(context.by_gang[gang].values())
            tags.update(tag for other in by_gang[gang] for tag in other.shape.footprint.tags)
    doubtful = list(by_gang.values())
    with context.lifting([each for theirs in doubtful for each in theirs]):
        # One gang may have affinity for another that comes after it in this list.
        while len(rest := [theirs for theirs in doubtful if not _assign_again(context, theirs)]) < len(doubtful):
            doubtful = rest
    return [each for theirs in doubtful for each in theirs]


def _assign_again(context: PassContext, assignments: list[Assignment]) -> bool:
    """Puts one gang's pods back where they were, if all are still valid there."""
    with context.transaction.savepoint() as savepoint:
        for each in assignments:
            if not all(result.room[each.row] for result in filter_results(context.transaction, each.shape, each.kind)):
                return False
            context.add_to_views([each])
        savepoint.keep()
    context.assign(assignments, in_views=True)
    return True
