"""One pass over the waiting gangs."""

import math
from collections.abc import Container

from msgspec.structs import replace

from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.context import Draft
from gangline.engine.context.gang_state import Turn
from gangline.engine.pending.parked import Parking
from gangline.engine.plugins.interface import PlacedPod
from gangline.engine.scheduling.reasons import Verdicts, left_incomplete
from gangline.engine.scheduling.run import Seating
from gangline.model.plans import Feedback, Plan
from gangline.model.pods import GangId

_UNRESTRAINED = Feedback()


def decide(
    cluster: ClusterState,
    now: float,
    restraints: Feedback = _UNRESTRAINED,
    explained: Container[GangId] = (),
    parking: Parking | None = None,
    gives_reasons: bool = True,
) -> Plan:
    """What should happen next. The ledger is left as it was: carrying out the plan is the caller's work."""
    due = cluster.advance(now)
    cluster.nodes.avoid(restraints.nodes)
    if parking and not cluster.settings.batching:
        cluster.take_changes()
    parking = parking if parking and cluster.settings.batching else Parking(cluster)
    parking.catch_up()
    while True:
        transaction = Transaction(cluster)
        with transaction.savepoint():
            seating = Seating(Draft(transaction, parking.books()), now, restraints, parking)
            for turn, is_for_spares in seating.calls():  # a refusal skips that gang and no other
                if is_for_spares:
                    seating.add_spares(turn)
                else:
                    seating.start(turn)
                    seating.reserve(turn)
            stricter = seating.evictions.restrained(restraints)
            if stricter == restraints:
                plan = _plan_of(seating, parking, now, due)
                return _with_reasons(plan, seating, parking, explained) if gives_reasons else plan
        restraints = stricter  # nothing is written yet, so begin again


def _plan_of(seating: Seating, parking: Parking, now: float, due: float | None) -> Plan:
    draft = seating.draft
    parking.note_seats(draft)
    incomplete = tuple(left_incomplete(draft, seating.turns))
    deadlines = [due, seating.expires(), *(gang.evicted_at for gang in incomplete)]
    return Plan(
        binds=draft.binds(),
        nominations=draft.nominations(ours=True),
        foreign_nominations=draft.nominations(ours=False),
        waiting=(),
        evictions=seating.evictions.in_order(),
        incomplete=incomplete,
        prebinds=draft.cluster.prebinds(
            PlacedPod(key, seat.row, seat.kind is AssignmentKind.BIND) for key, seat in draft.seats.items()
        ),
        expected=draft.expected(),
        in_the_way=seating.victims.restraints.in_the_way,
        parked=parking.gangs,
        expires=min((time for time in deadlines if time is not None and now < time < math.inf), default=None),
    )


def _with_reasons(plan: Plan, seating: Seating, parking: Parking, explained: Container[GangId]) -> Plan:
    draft, verdicts = seating.draft, Verdicts(seating.victims, seating.reservations, explained)
    turns = [*seating.turns.values(), *(Turn(draft, gang) for gang in parking.news(draft, verdicts.reserved))]
    turns.sort(key=lambda turn: turn.place)
    return replace(
        plan,
        waiting=tuple(waiting for turn in turns for waiting in verdicts.on(turn)),
        shapes=len({draft.cluster.shape_of(pod) for turn in turns for pod in turn.gang.waiting()}),
    )
