"""What happens when one gang would take the room that this pass has evicted for another.

Those evictions would be in vain, so they are called off, and the gang searches again among what is really there. If it
then finds nothing, it had a right to the preemptor but not to its victims. It would take that room whenever it came
free, so nobody is evicted for that preemptor in this pass.
"""

from collections.abc import Callable

from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.preemption.evictions import Evictions
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.scheduling.allocate import PreemptorsInTheWayError
from gangline.engine.scheduling.call_off import call_off
from gangline.engine.scheduling.order import ActiveQueue


class Rivals:
    """The gangs of one pass that have been refused after evictions were called off for their sake."""

    def __init__(self, context: PassContext, queue: ActiveQueue, evictions: Evictions) -> None:
        self._context, self._queue, self._evictions = context, queue, evictions
        self._of_leaf: dict[QuotaNode, dict[GangState, None]] = {}  # by the preemptors' leaf

    def around(self, state: GangState, place: Callable[[GangState], bool]) -> bool:
        """Tries to place a gang until no preemptor is in its way. Tells whether it was refused, as `place` does."""
        context, queue = self._context, self._queue
        preemptors, withdrawn = list[GangState](), list[GangState]()
        while True:
            try:
                evictions = len(context.evictions)
                is_refused = place(state)
                break
            except PreemptorsInTheWayError as error:
                preemptors += (theirs := [queue.gangs[gang] for gang in sorted(error.preemptors)])
                withdrawn += self._call_off(theirs)
        # The others of that leaf will go for the same victims. Settling that now saves a round for each of them.
        for preemptor in preemptors if is_refused else ():
            preemptor.note_lost_room(for_good=True)
            self._of_leaf.setdefault(preemptor.leaf, {})[state] = None
            withdrawn += (each for each in queue.gangs.values() if each.leaf is preemptor.leaf and not each.minimum_is)
        for rival in self._of_leaf.get(state.leaf, ()) if len(context.evictions) > evictions else ():
            if not rival.minimum_is:
                rival.minimum_tried_at = None
                withdrawn.append(rival)
        for each in withdrawn:
            queue.push(each)
        return is_refused

    def call_off_what_is_in_vain(self) -> bool:
        """Tells whether there was any."""
        in_vain = [self._queue.gangs[gang] for gang in self._evictions.in_vain()]
        return bool(in_vain and self._call_off(in_vain))

    def _call_off(self, preemptors: list[GangState]) -> list[GangState]:
        for each in preemptors:
            each.note_lost_room()
        return call_off(self._context, self._queue, self._evictions, [each.gang.id for each in preemptors])
