"""The reason for every pod that a pass leaves waiting.

Refusals are explained once the pass is over, so the numbers are those that the next pass will find too.
"""

from collections.abc import Hashable, Iterator, Sequence

from gangline.engine.diagnosis import diagnose
from gangline.engine.holds import Holds
from gangline.engine.placement.groups import Group
from gangline.engine.placement.search import Outcome
from gangline.engine.transaction import Transaction
from gangline.engine.turns import Turn, outline, without
from gangline.model.gangs import Minimum
from gangline.model.plans import Waiting
from gangline.model.pods import Pod
from gangline.model.reasons import Reason, SearchBudgetSpent, Unschedulable, WaitingForRoom


class Verdicts:
    def __init__(self, transaction: Transaction, holds: Holds) -> None:
        self._transaction, self._holds = transaction, holds
        self._diagnoses: dict[Hashable, Unschedulable] = {}

    def on(self, turn: Turn) -> Iterator[Waiting]:
        if turn.groups:
            for pods, reason in self._reasons(turn):
                keys = {pod.key for pod in pods}
                yield Waiting(turn.gang.id, tuple(pod for pod in turn.gang.ready if pod.key in keys), reason)
        yield from turn.gang.barred

    def _reasons(self, turn: Turn) -> Iterator[tuple[list[Pod], Reason]]:
        held = self._holds.of(turn.waiting())
        if turn.outcome is Outcome.BUDGET_SPENT:
            yield turn.waiting(), SearchBudgetSpent(self._transaction.ledger.settings.search_budget)
        elif turn.stage is None and held:
            with self._transaction.savepoint():
                self._holds.lift(held)  # a gang is not in its own way
                reason = diagnose(self._transaction, turn.groups, turn.gang.missing)
            yield turn.waiting(), reason
        elif turn.stage is None:
            yield turn.waiting(), self._diagnose(turn.groups, turn.gang.missing)
        else:
            if held:
                yield [hold.pod for hold in held], WaitingForRoom(len({hold.row for hold in held}))
            if spares := without(turn.groups, {hold.pod.key for hold in held}):
                yield [pod for group in spares for pod in group.members], self._diagnose(spares, None)

    def _diagnose(self, groups: Sequence[Group], minimum: Minimum | None) -> Unschedulable:
        like_gangs = outline(groups), minimum
        if like_gangs not in self._diagnoses:
            self._diagnoses[like_gangs] = diagnose(self._transaction, groups, minimum)
        return self._diagnoses[like_gangs]
