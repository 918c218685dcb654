"""One pass over the waiting gangs."""

from gangline.engine.ledger import Ledger
from gangline.engine.seating import Seating
from gangline.engine.transaction import Transaction
from gangline.engine.turns import Turn, place_in_line
from gangline.engine.verdicts import Verdicts
from gangline.model.plans import Plan


def decide(ledger: Ledger, now: float) -> Plan:
    """What should happen next. The ledger is left as it was: carrying out the plan is the caller's work."""
    expires = ledger.advance(now)
    gangs = sorted(ledger.roster.waiting_gangs().values(), key=place_in_line)
    line = [Turn(ledger, gang, place) for place, gang in enumerate(gangs)]
    transaction = Transaction(ledger)
    with transaction.savepoint():
        seating = Seating(transaction, line)
        seating.honour_nominations()
        for turn, is_for_spares in seating.turns():  # a refusal skips that gang and no other
            if is_for_spares:
                seating.add_spares(turn)
            else:
                seating.start(turn)
        verdicts = Verdicts(transaction, seating.holds)
        return Plan(
            binds=tuple(seating.binds),
            nominations=seating.holds.nominations(ours=True),
            foreign_nominations=seating.holds.nominations(ours=False),
            waiting=tuple(waiting for turn in line for waiting in verdicts.on(turn)),
            shapes=len({ledger.shape_of(pod) for turn in line for pod in turn.gang.waiting()}),
            expires=expires,
        )
