"""A bind may be valid only after another, by affinity or spread. When one is struck out, those are checked again."""

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, Draft
from gangline.engine.placement.fit import filter_results


def withdraw_dependants(draft: Draft, withdrawn: list[Assignment]) -> list[Assignment]:
    """Returns the seats of the gangs that are no longer valid where they were, and strikes them out as well."""
    tags = {tag for seat in withdrawn for tag in seat.shape.footprint.tags}
    doubtful: list[list[Assignment]] = []
    for seat in list(draft.seats.values()) if tags else ():
        if seat.kind is AssignmentKind.BIND and seat.pod.key in draft.seats and seat.shape.relies_on & tags:
            doubtful.append(list(draft.by_gang[seat.pod.membership.gang].values()))
            draft.release(doubtful[-1])
            tags.update(tag for other in doubtful[-1] for tag in other.shape.footprint.tags)
    # One gang's company may be another that comes after it in this list.
    while len(rest := [seats for seats in doubtful if not _reseat(draft, seats)]) < len(doubtful):
        doubtful = rest
    return [seat for seats in doubtful for seat in seats]


def _reseat(draft: Draft, seats: list[Assignment]) -> bool:
    with draft.transaction.savepoint() as savepoint:
        for seat in seats:
            if not all(limit.room[seat.row] for limit in filter_results(draft.transaction, seat.shape, seat.kind)):
                return False
            draft.enter([seat])
        savepoint.keep()
    draft.record(seats)
    return True
