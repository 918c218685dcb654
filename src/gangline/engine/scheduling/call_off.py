"""Takes back the evictions for a gang that has lost its room, and whatever the pass has built on them since.

Nothing has been written yet, so the victims simply stay. Whoever then took their room, or evicted by a right that
rested on their going, is withdrawn in turn. All the rest of the plan stands.
"""

from collections.abc import Iterable

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context import nominations
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.could_stay import conflicts_with
from gangline.engine.preemption.evictions import Evictions, Preemption
from gangline.engine.scheduling.displace import withdraw_dependants
from gangline.engine.scheduling.order import ActiveQueue
from gangline.model.pods import GangId, Pod


def call_off(
    context: PassContext, queue: ActiveQueue, evictions: Evictions, preemptors: Iterable[GangId]
) -> list[GangState]:
    """Returns the gangs that have been withdrawn, in order. They have no turn until they are pushed again."""
    return _CallOff(context, queue, evictions).run(sorted(preemptors))


class _CallOff:
    """The gangs that have been withdrawn so far, and the victims that are yet to return."""

    def __init__(self, context: PassContext, queue: ActiveQueue, evictions: Evictions) -> None:
        self._context, self._queue, self._evictions = context, queue, evictions
        self._withdrawn: dict[GangId, None] = {}
        self._returning: list[tuple[Preemption, Victim]] = []
        self._unassigned: dict[str, Pod] = {}  # they go back to the nodes that they are nominated to, if any

    def run(self, preemptors: list[GangId]) -> list[GangState]:
        context, evictions = self._context, self._evictions
        while preemptors:
            for gang in preemptors:
                self._withdraw(gang)
            while self._returning:
                self._bring_back(*self._returning.pop())
            preemptors = evictions.without_grounds()
        states = [self._queue.gangs[gang] for gang in self._withdrawn if gang in self._queue.gangs]
        for state in states:
            state.start_again()
        nominations.honour_nominations(
            context,
            (
                p
                for key, p in self._unassigned.items()
                if key in context.cluster.nominees and key not in context.assignments
            ),
        )
        return sorted(states, key=lambda state: state.order)

    def _withdraw(self, gang: GangId) -> None:
        """Unassigns a gang's pods, and ends its preemptions."""
        context, self._withdrawn[gang] = self._context, None
        planned = list(context.by_gang.get(gang, {}).values())
        context.unassign(planned)
        binds = [each for each in planned if each.kind is AssignmentKind.BIND]
        dependants = withdraw_dependants(context, binds)
        self._note(planned + dependants)
        for preemption in self._evictions.take_back(gang):
            self._returning += ((preemption, victim) for victim in preemption.victims.victims)
            self._note(preemption.displaced)
        others = {each.pod.membership.gang for each in dependants}
        if binds:  # its running members may have been elastic only beside these
            running = context.cluster.gang_index.gangs[gang].running
            evicted = [context.evictions[pod.key] for pod in running if pod.key in context.evictions]
            others.update(each.preemptor for each in evicted if len(evicted) < len(running))
        for other in sorted(others - self._withdrawn.keys()):
            self._withdraw(other)

    def _bring_back(self, preemption: Preemption, victim: Victim) -> None:
        context = self._context
        assert victim.gang
        if not victim.is_elastic and victim.gang.id in self._queue.gangs:  # it was starting afresh
            self._withdraw(victim.gang.id)
        while in_its_place := self._in_the_place_of(victim, preemption):
            if context.cluster.is_ours(in_its_place.pod):
                self._withdraw(in_its_place.pod.membership.gang)
            else:
                context.unassign([in_its_place])
        context.add_to_views(victim.running())
        self._evictions.call_off(preemption, victim)

    def _in_the_place_of(self, victim: Victim, preemption: Preemption) -> Assignment | None:
        """The last pod to be placed where the victim could not stay. Room that an earlier pass gave goes last."""
        context = self._context
        if not (conflicts := list(conflicts_with(context, victim))):
            return None

        def suspects_among(assignments: Iterable[Assignment]) -> list[Assignment]:
            current = (each for each in assignments if context.assignments.get(each.pod.key) is each)
            return [each for each in current if any(conflict(each) for conflict in conflicts)]

        # An earlier pod is in its place if the victim that made room for that pod was reprieved once this one had gone.
        suspects = suspects_among(reversed(context.changes[preemption.made_at :])) or suspects_among(
            reversed(context.assignments.values())
        )
        return min(suspects, key=lambda each: each.pod.nominated == context.nodes.names[each.row], default=None)

    def _note(self, unassigned: Iterable[Assignment]) -> None:
        self._unassigned.update((each.pod.key, each.pod) for each in unassigned)
