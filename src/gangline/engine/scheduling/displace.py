"""A bind may be valid only after another, by affinity or spread. When one is struck out, those are checked again."""

from gangline.engine.cluster.transaction import Stage
from gangline.engine.context.context import Draft, Seat
from gangline.engine.placement.fit import limits_on


def withdraw_dependants(draft: Draft, withdrawn: list[Seat]) -> list[Seat]:
    """Returns the seats of the gangs that are no longer valid where they were, and strikes them out as well."""
    marks = {mark for seat in withdrawn for mark in seat.shape.footprint.marks}
    doubtful: list[list[Seat]] = []
    for seat in list(draft.seats.values()) if marks else ():
        if seat.stage is Stage.BIND and seat.pod.key in draft.seats and seat.shape.relies_on & marks:
            doubtful.append(list(draft.by_gang[seat.pod.membership.gang].values()))
            draft.release(doubtful[-1])
            marks.update(mark for other in doubtful[-1] for mark in other.shape.footprint.marks)
    # One gang's company may be another that comes after it in this list.
    while len(rest := [seats for seats in doubtful if not _reseat(draft, seats)]) < len(doubtful):
        doubtful = rest
    return [seat for seats in doubtful for seat in seats]


def _reseat(draft: Draft, seats: list[Seat]) -> bool:
    with draft.transaction.savepoint() as savepoint:
        for seat in seats:
            if not all(limit.room[seat.row] for limit in limits_on(draft.transaction, seat.shape, seat.stage)):
                return False
            draft.enter([seat])
        savepoint.keep()
    draft.record(seats)
    return True
