"""The victims that bring a gang under its queue's limits, and out of other queues' reserves.

They can be on any node.
"""

from collections.abc import Iterator

from gangline.engine.placement.progress import Budget
from gangline.engine.preemption.cost_bounds import CostBounds
from gangline.engine.preemption.node_victims import Victims, deficit_under, victims_for
from gangline.engine.preemption.possible import PossibleVictims
from gangline.engine.preemption.victim_set import VictimSet
from gangline.model.reasons import CapKind

_STEPS = 40  # to find the cheapest set for a limit
_FEW_VICTIMS = 32  # backtracking tries every set of so many for a reserve


class CapVictims:
    """Adds to one search's victims what its caps need. With no cap exceeded it does nothing."""

    _bounds: CostBounds

    def __init__(self, victims: VictimSet) -> None:
        self._victims = victims
        self.breaks_a_limit = any(each.kind is not CapKind.RESERVE for each in victims.request.limits_exceeded())

    def choose_among(self, possible: PossibleVictims) -> None:
        """Must come first, if a cap is exceeded."""
        self._bounds = CostBounds(self._victims, possible)

    def get_under_the_limits(self) -> bool:
        """Takes the cheapest set that does. It comes before the nodes are chosen, since it may free those as well."""
        if not self.breaks_a_limit:
            return True
        cheapest = min(self.every_set(Budget(_STEPS), only_the_cheapest=True), key=self._victims.cost, default=None)
        if cheapest is not None:
            self._victims.take(cheapest)
        return cheapest is not None

    def make_good_the_reserves(self, optimistic: bool) -> bool:
        """Takes further victims until the gang uses nothing in reserve. It comes last, since every victim helps."""
        victims = self._victims
        while excess := next(victims.request.limits_exceeded(victims.freed), None):
            for victim in self._bounds.cheapest_toward(excess):
                is_gone = all(each.pod.key in victims.gone for each in victim.assignments)
                if not is_gone and not victims.denial_of(victim) and victims.would_allow([victim], optimistic):
                    victims.take([victim])
                    if excess != next(victims.request.limits_exceeded(victims.freed), None):
                        break
            else:
                return False
        return True

    def are_too_many_to_try(self) -> bool:
        """Whether a reserve alone needs further victims, and there are too many sets of those for `every_set`."""
        return not self.breaks_a_limit and self._victims.breaks_a_cap() and len(self._bounds.entries) > _FEW_VICTIMS

    def every_set(self, budget: Budget, only_the_cheapest: bool = False) -> Iterator[Victims]:
        victims = self._victims
        deficits = [
            deficit_under(victims.context, each, self._bounds.rows_to_lower(each, only_the_cheapest))
            for each in victims.request.limits_exceeded(victims.freed)
        ]
        return victims_for(deficits, victims, True, budget) if deficits else iter([()])
