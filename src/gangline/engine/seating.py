"""One gang's turn in a pass: bind it if it can start now, else nominate it if it can start later.

A turn can come again. Placing pods may open nodes to a gang that wants company or balance, and a hold that moves
or ends frees room for anyone. Each try is stamped with how often those have happened, and is repeated only once
its stamp is out of date. Like gangs share a refusal under the same stamp.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gangline.engine.holds import Hold, Holds
from gangline.engine.line import Line
from gangline.engine.placement.groups import Group
from gangline.engine.placement.outlook import Outlook
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Budget, Move, Outcome, Search
from gangline.engine.state.arrays import Ints
from gangline.engine.state.view import Mark
from gangline.engine.transaction import Stage, Transaction
from gangline.engine.turns import Turn, without
from gangline.model.plans import Placement
from gangline.model.pods import FIELD_MANAGER, Pod

# Only a chain of gangs, each needing the company of one behind it in line, takes many. The next pass goes on with it.
_MAX_ROUNDS = 64

_Hints = dict[str, int]  # the row that a pod is nominated to, whether or not that holds
_Seats = list[tuple[Pod, int]]


class Seating:
    def __init__(self, transaction: Transaction, turns: Sequence[Turn]) -> None:
        self.binds: list[Placement] = []
        self.holds = Holds(transaction)
        self._transaction, self._ledger = transaction, transaction.ledger
        self._outlook = Outlook(self._ledger, {turn: (turn.groups, turn.gang.missing) for turn in turns})
        self._turns = {turn.gang.id: turn for turn in turns}
        self._line = Line(turns)
        self._hoping_for: dict[Mark, dict[Turn, None]] = {}  # refused gangs, by the company that could help them
        self._unfit: list[Hold] = []  # nominations that did not hold when the pass began
        self._placings = self._freeings = 0
        self._refusals: dict[Hashable, Outcome] = {}

    def honour_nominations(self) -> None:
        claims = [
            Hold(pod, row, self._turns[pod.membership.gang].rank_of(pod) if self._ledger.is_ours(pod) else pod.priority)
            for pod in self._ledger.nominees.values()
            if (row := self._row_named_by(pod)) is not None
        ]
        self._unfit = self.holds.honour(
            sorted(claims, key=lambda claim: (-claim.rank, claim.pod.created, claim.pod.key))
        )

    def turns(self) -> Iterator[tuple[Turn, bool]]:
        """Each gang, and whether it is its spares' turn. The line is gone through again if anything changed."""
        for _ in range(_MAX_ROUNDS):
            placings, freeings = self._placings, self._freeings
            for turn in self._turns.values():
                if turn.groups and turn.stage is not Stage.BIND:
                    self._line.call(turn)
                if turn.groups and turn.stage:
                    self._line.call(turn, spares=True)
            for due in self._line:
                before = self._freeings
                yield due
                if self._unfit and before != self._freeings:
                    self._honour_late()
            if freeings != self._freeings:
                self._lose(self.holds.review())
            elif placings == self._placings:
                return

    def start(self, turn: Turn) -> None:
        """Places the gang's minimum, whole or not at all."""
        if turn.stage is Stage.BIND or not turn.groups or turn.minimum_tried == self._stamp(turn):
            return
        own, hints = self.holds.of(turn.waiting()), self._hints(turn.groups)
        like_gangs = None if hints else (turn.demand(), turn.gang.priority, self._stamp(turn))
        turn.outcome = self._refusals.get(like_gangs) or self._search(turn, own, hints)
        if turn.outcome is not Outcome.PLACED:
            turn.stage, turn.nominated_minimum = None, set()
            self._give_up(turn, own)
            self._outlook.forget(turn)
            for group in turn.groups:
                for mark in group.shape.relies_on:
                    self._hoping_for.setdefault(mark, {})[turn] = None
            if like_gangs:
                self._refusals[like_gangs] = turn.outcome
        turn.minimum_tried = self._stamp(turn)
        if turn.stage and turn.groups:
            self._line.call(turn, spares=True)

    def add_spares(self, turn: Turn) -> None:
        """Places members above the minimum, each on its own. They take no held room, and none starts early."""
        if turn.stage is None or not turn.groups or turn.spares_tried == self._stamp(turn):
            return
        turn.spares_tried = self._stamp(turn)
        self._outlook.forget(turn)
        for group in turn.spares():
            hints = self._hints([group])
            like_spares = None if hints else (group.shape, turn.stage, self._stamp(turn))
            if like_spares not in self._refusals and not self._place_spares(turn, group, hints) and like_spares:
                self._refusals[like_spares] = Outcome.REFUSED

    def _search(self, turn: Turn, own: list[Hold], hints: _Hints) -> Outcome:
        """Starting now comes before starting later, and either is tried without taking held room first."""
        budget, bias = Budget(self._ledger.settings.search_budget), self._outlook.bias()
        hinted = {group: self._as_room(group, hints) for group in turn.groups} if hints else {}
        verdict = Outcome.REFUSED
        for stage in self._stages(turn):
            for taken in self._takings(turn):
                with self._transaction.savepoint() as savepoint:
                    self.holds.lift(own + taken)
                    search = Search(Placer(self._transaction, stage, bias), turn.groups, turn.gang.missing, budget)
                    outcome = search.run(hinted)
                    if outcome is Outcome.PLACED:
                        savepoint.keep()
                        self._accept(turn, _seats(search.moves, hints), stage, own + taken)
                        return outcome
                if outcome is Outcome.BUDGET_SPENT:
                    verdict = outcome
        return verdict

    def _stages(self, turn: Turn, earliest: Stage = Stage.BIND) -> Iterator[Stage]:
        if earliest is Stage.BIND:
            yield Stage.BIND
        later_may_be_kinder = self._ledger.leaving or (turn.is_sociable and self._transaction.nominees)
        if later_may_be_kinder or earliest is Stage.NOMINATE:
            yield Stage.NOMINATE

    def _takings(self, turn: Turn) -> Iterator[list[Hold]]:
        yield []
        if outranked := self.holds.outranked_by(turn.gang.priority):
            yield outranked

    def _accept(self, turn: Turn, seats: _Seats, stage: Stage, lifted: list[Hold]) -> None:
        self.holds.forget(lifted)
        turn.stage = stage
        turn.nominated_minimum = {pod.key for pod, _ in seats} if stage is Stage.NOMINATE else set()
        self._seat(turn, seats, stage, lifted)
        if lifted:
            seated = {pod.key for pod, _ in seats}
            self._lose(self.holds.honour([hold for hold in lifted if hold.pod.key not in seated]))

    def _place_spares(self, turn: Turn, group: Group, hints: _Hints) -> bool:
        """Tells whether all of them found room."""
        assert turn.stage
        own, stages = self.holds.of(group.members), list(self._stages(turn, turn.stage))
        self.holds.release(own)
        for stage in stages:
            placer = Placer(self._transaction, stage, self._outlook.bias())
            rows = placer.fill(group.shape, len(group.members), self._as_room(group, hints)) if hints else []
            rows += placer.fill(group.shape, len(group.members) - len(rows))
            seats = list(zip(group.assign(rows, hints), rows, strict=True))
            self._seat(turn, seats, stage, own)
            group = group.without({pod.key for pod, _ in seats})
        unseated = {pod.key for pod in group.members}
        self._freeings += sum(hold.pod.key in unseated for hold in own)
        return not unseated

    def _seat(self, turn: Turn, seats: _Seats, stage: Stage, lifted: list[Hold]) -> None:
        """Writes down pods that are in the transaction already."""
        held_at = {hold.pod.key: hold.row for hold in lifted}
        moved = sum(held_at.get(pod.key, row) != row for pod, row in seats) if held_at else 0
        self._freeings += moved
        if self._hoping_for:
            for shape in {self._ledger.shape_of(pod) for pod, _ in seats}:
                for hopeful in (t for mark in shape.footprint.marks for t in self._hoping_for.pop(mark, ())):
                    self._line.call(hopeful)
        if stage is Stage.NOMINATE:
            self._placings += sum(pod.key not in held_at for pod, _ in seats)
            for pod, row in seats:
                self.holds.record(Hold(pod, row, turn.rank_of(pod), planned=True))
            return
        self._placings += len(seats)
        names = self._ledger.nodes.names
        self.binds += [Placement(pod, names[row]) for pod, row in seats]
        turn.groups = without(turn.groups, {pod.key for pod, _ in seats})
        if not turn.groups:
            self._outlook.forget(turn)

    def _give_up(self, turn: Turn, own: list[Hold]) -> None:
        """Ends the nominations of a refused gang that we wrote. Someone else's may be a plan that we cannot see.

        A file from kubectl does not name the writer. There, we end them if we ourselves have broken up that plan.
        """
        writers = (FIELD_MANAGER, "") if turn.displaced else (FIELD_MANAGER,)
        ours = [hold for hold in own if hold.planned or hold.pod.nominated_by in writers]
        self.holds.release(ours)
        self._freeings += len(ours)

    def _lose(self, holds: list[Hold]) -> None:
        self._freeings += len(holds)
        for hold in holds:
            if self._ledger.is_ours(hold.pod):
                self._turns[hold.pod.membership.gang].displaced = True

    def _honour_late(self) -> None:
        """Room that has just been freed goes first to the nominations that it kept from holding."""

        def is_open(pod: Pod) -> bool:
            turn = self._turns[pod.membership.gang] if self._ledger.is_ours(pod) else None
            if turn is None or pod not in turn.gang.ready:
                return True
            if turn.stage is None:
                return turn.minimum_tried is None or not (turn.displaced or pod.nominated_by == FIELD_MANAGER)
            return False

        claims = [claim for claim in self._unfit if claim.pod.key not in self.holds.by_pod and is_open(claim.pod)]
        self._unfit = self.holds.honour(claims)

    def _stamp(self, turn: Turn) -> tuple[int, int]:
        return self._freeings, self._placings if turn.is_sociable else -1

    def _hints(self, groups: Sequence[Group]) -> _Hints:
        if not self._ledger.nominees and not self.holds.by_pod:
            return {}
        pods = [pod for group in groups for pod in group.members]
        named = {pod.key: row for pod in pods if (row := self._row_named_by(pod)) is not None}
        return named | {hold.pod.key: hold.row for hold in self.holds.of(pods)}

    def _row_named_by(self, pod: Pod) -> int | None:
        nodes = self._ledger.nodes
        return nodes.row_of[pod.nominated] if nodes.get(pod.nominated) else None

    def _as_room(self, group: Group, hints: _Hints) -> Ints:
        rows = np.array([hints[pod.key] for pod in group.members if pod.key in hints], np.int64)
        return np.bincount(rows, minlength=self._ledger.nodes.size)


def _seats(moves: list[Move], hints: _Hints) -> _Seats:
    """In the order of the moves, since a member may be valid only after another."""
    rows: dict[Group, list[int]] = {}
    for move in moves:
        rows.setdefault(move.group, []).extend(move.rows)
    members = {group: iter(group.assign(theirs, hints)) for group, theirs in rows.items()}
    return [(next(members[move.group]), row) for move in moves for row in move.rows]
