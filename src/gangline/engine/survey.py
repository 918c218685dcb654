"""How each queue stands, before any pass."""

from gangline.engine.draft import Draft
from gangline.engine.ledger import Ledger
from gangline.engine.queues.books import Books
from gangline.engine.queues.tree import warnings_on
from gangline.engine.seating import Seating
from gangline.engine.transaction import Transaction
from gangline.model.plans import Restraints
from gangline.model.queues import Standing


def survey(ledger: Ledger, now: float) -> tuple[list[Standing], dict[str, int]]:
    """Parents before their children, and queues that are out of service last; and what there is to share."""
    ledger.advance(now)
    books, transaction = Books(ledger, with_shares=True), Transaction(ledger)
    with transaction.savepoint():
        Seating(Draft(transaction, books), now, Restraints()).honour_nominations()  # nominees count as use
    standings = [
        Standing(a.queue, len(a.path) - 1, tuple(warnings_on(a)), True, a.governed, a.share, a.use, a.demand)
        for a in books.tree.walk()
        if a.name
    ]
    broken = [Standing(books.tree.queues[name], 0, (fault,), False) for name, fault in books.tree.broken.items()]
    return standings + broken, books.capacity
