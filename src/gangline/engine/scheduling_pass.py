"""One pass over the waiting gangs."""

import math
from collections.abc import Container

from msgspec.structs import replace

from gangline.engine.draft import Draft
from gangline.engine.ledger import Ledger
from gangline.engine.queues.books import Books
from gangline.engine.seating import Seating
from gangline.engine.transaction import Transaction
from gangline.engine.verdicts import Verdicts
from gangline.model.plans import Plan, Restraints
from gangline.model.pods import GangId

_UNRESTRAINED = Restraints()


def decide(
    ledger: Ledger, now: float, restraints: Restraints = _UNRESTRAINED, explained: Container[GangId] = ()
) -> Plan:
    """What should happen next. The ledger is left as it was: carrying out the plan is the caller's work."""
    stuck_at = ledger.advance(now)
    while True:
        transaction = Transaction(ledger)
        with transaction.savepoint():
            seating = Seating(Draft(transaction, Books(ledger)), now, restraints)
            seating.honour_nominations()
            for turn, is_for_spares in seating.calls():  # a refusal skips that gang and no other
                if is_for_spares:
                    seating.add_spares(turn)
                else:
                    seating.start(turn)
            in_vain = seating.evictions.in_vain()
            if not in_vain:
                return _plan_of(seating, explained, now, stuck_at)
        # Nothing is written yet, so begin again, with no evictions for those gangs.
        restraints = replace(restraints, takers=restraints.takers | in_vain)


def _plan_of(seating: Seating, explained: Container[GangId], now: float, stuck_at: float | None) -> Plan:
    draft, verdicts = seating.draft, Verdicts(seating.victims, explained)
    incomplete = tuple(verdicts.incomplete(seating.turns))
    deadlines = [stuck_at, seating.victims.expires, *(gang.evicted_at for gang in incomplete)]
    return Plan(
        binds=draft.binds(),
        nominations=draft.nominations(ours=True),
        foreign_nominations=draft.nominations(ours=False),
        waiting=tuple(waiting for turn in seating.turns.values() for waiting in verdicts.on(turn)),
        evictions=seating.evictions.in_order(),
        incomplete=incomplete,
        shapes=len({draft.ledger.shape_of(pod) for turn in seating.turns.values() for pod in turn.gang.waiting()}),
        expires=min((time for time in deadlines if time is not None and now < time < math.inf), default=None),
    )
