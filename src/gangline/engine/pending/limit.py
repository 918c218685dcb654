"""Which gangs a pass lets in and searches for. A live pass has a budget (`budget`); any other reaches all.

What a live pass left out is a value, `Skipped`. A pass that is given that value leaves out the same, and so replays it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gangline.engine.pending.classes import EquivalenceClass
from gangline.model.gangs import Gang
from gangline.model.plans import Skipped
from gangline.model.pods import GangId

IsParked = Callable[[EquivalenceClass], bool]  # the precheck


class Chosen(NamedTuple):
    """What became of some classes."""

    admitted: list[Gang]
    unchecked: list[EquivalenceClass]  # the precheck was not asked, and none of their gangs is let in


class PassLimit:
    """Leaves out what a live pass did, which by default is nothing."""

    def __init__(self, skipped: Skipped) -> None:
        self._left_out, self._not_reserving = skipped.left_out, skipped.not_reserving
        self._most_turns, self._turns = dict(skipped.turns), Counter[GangId]()

    def choose(self, classes: Iterable[EquivalenceClass], is_parked: IsParked) -> Chosen:
        """Prechecks these classes, and returns the gangs of those that pass."""
        chosen, left_out = Chosen([], []), self._left_out
        for each in classes:
            gangs = (
                [gang for key, gang in each.gangs.items() if key not in left_out] if left_out else each.gangs.values()
            )
            if not gangs:
                chosen.unchecked.append(each)
            elif not is_parked(each):
                chosen.admitted.extend(gangs)
        return chosen

    def may_search(self, gang: Gang) -> bool:
        """Whether a gang whose turn has come is searched for. Once it is not, it is not again in this pass."""
        if gang.id not in self._most_turns:
            return True
        self._turns[gang.id] += 1
        return self._turns[gang.id] <= self._most_turns[gang.id]

    def may_reserve(self, gang: Gang) -> bool:
        return gang.id not in self._not_reserving

    def note_outcome(self, gang: Gang, is_refused: bool, has_placed: bool, has_evicted: bool) -> None:
        """Takes note of how a search ended. One that only confirms a nomination does none of these."""

    def end_turn(self, gang: Gang) -> None:
        """Takes note that all the work since the last turn was for this gang."""
