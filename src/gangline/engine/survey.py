"""How each queue stands, before any pass."""

from gangline.engine.draft import Draft
from gangline.engine.holds import honour_nominations
from gangline.engine.ledger import Ledger
from gangline.engine.parking.parked import Parking
from gangline.engine.queues.books import Books
from gangline.engine.queues.tree import warnings_on
from gangline.engine.transaction import Transaction
from gangline.model.queues import Standing


def survey(ledger: Ledger, now: float, parking: Parking | None = None) -> tuple[list[Standing], dict[str, int]]:
    """Parents before their children, and queues that are out of service last; and what there is to share."""
    ledger.advance(now)
    parking = parking or Parking(ledger)
    parking.catch_up()
    books, transaction = Books(ledger, parking.lots, with_shares=True), Transaction(ledger)
    with transaction.savepoint():
        honour_nominations(Draft(transaction, books))  # nominees count as use
    standings = [
        Standing(
            a.queue,
            len(a.path) - 1,
            tuple(warnings_on(a)),
            True,
            a.governed,
            a.share,
            _nonzero(a.use),
            _nonzero(a.demand),
        )
        for a in books.tree.walk()
        if a.name
    ]
    broken = [Standing(books.tree.queues[name], 0, (fault,), False) for name, fault in books.tree.broken.items()]
    return standings + broken, books.capacity


def _nonzero(amounts: dict[str, int]) -> dict[str, int]:
    return {resource: amount for resource, amount in amounts.items() if amount}
