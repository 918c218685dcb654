"""The reason for every pod that a pass leaves waiting.

Refusals are explained once the pass is over, so the numbers are those that the next pass will find too.
"""

from collections.abc import Container, Hashable, Iterator, Sequence

from msgspec.structs import replace

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Draft
from gangline.engine.context.gang_state import Turn, without
from gangline.engine.placement.diagnosis import diagnose
from gangline.engine.placement.pod_sets import PodSet, outline
from gangline.engine.placement.search import Outcome
from gangline.engine.preemption.candidates import Victims
from gangline.engine.preemption.denials import objections_to_evicting
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.quota.reclaim import Claim
from gangline.engine.reservation.reservations import Reservations
from gangline.engine.scheduling.repair import give_up_at
from gangline.model.plans import Incomplete, Waiting
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import (
    CapKind,
    Denial,
    DenialKind,
    QueueSuspended,
    Reason,
    SearchBudgetSpent,
    Unschedulable,
    WaitingForRoom,
)


class Verdicts:
    def __init__(self, victims: Victims, reservations: Reservations, explained: Container[GangId]) -> None:
        self.reserved, self._reservations = reservations.told(), reservations
        self._victims, self._draft, self._explained = victims, victims.draft, explained
        self._diagnoses: dict[Hashable, Unschedulable] = {}
        self._objections: dict[Hashable, tuple[tuple[Denial, int], ...]] = {}

    def on(self, turn: Turn) -> Iterator[Waiting]:
        for entry in self._on_all(turn):
            if real := tuple(pod for pod in entry.pods if not pod.is_placeholder):
                yield entry if len(real) == len(entry.pods) else replace(entry, pods=real)

    def _on_all(self, turn: Turn) -> Iterator[Waiting]:
        gang = turn.gang
        if turn.refusal and gang.schedulable:
            yield Waiting(gang.id, gang.schedulable, turn.refusal)
        elif turn.pod_sets:
            held = [seat for seat in self._draft.holds_of(gang.id) if not seat.pod.gates and not seat.pod.blocker]
            if turn.kind is None:
                self._draft.release(held)  # a gang is not in its own way
                yield replace(
                    self._refusal(turn, turn.pod_sets, is_alike=not held), reserved=self.reserved.get(gang.id)
                )
                self._draft.restore(held)
            else:
                if held:
                    yield Waiting(
                        gang.id, _in_order(turn, [s.pod for s in held]), WaitingForRoom(len({s.row for s in held}))
                    )
                if spares := without(turn.pod_sets, {seat.pod.key for seat in held}):
                    yield self._refusal(turn, spares, is_alike=True)
        yield from gang.blocked

    def _refusal(self, turn: Turn, pod_sets: Sequence[PodSet], is_alike: bool) -> Waiting:
        are_spares = turn.kind is not None
        minimum = None if are_spares else turn.gang.missing
        claim = Claim(
            self._draft.books, turn.gang, pod_sets[-1].shape.amounts if are_spares else turn.least_ask, are_spares
        )
        excess = next(claim.excesses(), None)
        reason: Reason
        if are_spares and turn.leaf.suspended_by:
            reason = QueueSuspended(turn.leaf.suspended_by)
        elif turn.outcome is Outcome.BUDGET_SPENT and not are_spares:
            reason = SearchBudgetSpent(self._draft.cluster.settings.search_budget)
        elif excess and excess.kind is not CapKind.RESERVE:
            reason = excess
        else:
            # A gang that is parked has no room with or without them.
            fences = self._reservations.fences_for(turn, pod_sets, [], are_spares) if turn.outcome or are_spares else ()
            like_gangs = outline(pod_sets), minimum, None if is_alike else turn, fences
            if like_gangs not in self._diagnoses or not self._draft.cluster.settings.batching:
                with self._draft.transaction.kept_behind(fences):
                    self._diagnoses[like_gangs] = diagnose(self._draft.transaction, pod_sets, minimum)
            reason = diagnosis = self._naming_a_claim(self._diagnoses[like_gangs], pod_sets)
            bar = self._victims.bar_on(turn.gang) if turn.outcome else None
            if bar and bar.kind is not DenialKind.WOULD_LOSE_ROOM and any(claim.givers()):
                reason = replace(diagnosis, held_back=bar)
            # Others' reserve is the reason only where the gang would fit but for it.
            if excess and all(fit.room >= (1 if are_spares else fit.members) for fit in diagnosis.fits):
                reason = excess
        # Spares reclaim only once their minimum has started, and a suspended queue's not at all.
        is_explained = (
            turn.gang.id in self._explained and turn.kind is not AssignmentKind.NOMINATE and not turn.leaf.suspended_by
        )
        pods = _in_order(turn, [pod for pod_set in pod_sets for pod in pod_set.members])
        return Waiting(turn.gang.id, pods, reason, self._why_not_evict(claim, pod_sets) if is_explained else ())

    def _naming_a_claim(self, diagnosis: Unschedulable, pod_sets: Sequence[PodSet]) -> Unschedulable:
        """Like gangs share a diagnosis, so it has no names in it."""
        why_blocked = self._draft.cluster.why_blocked
        blocked = [(claim, len(g.members)) for g in pod_sets if (claim := why_blocked(g.members[0]))]
        others = sum(len(pod_set.members) for pod_set in pod_sets) - sum(count for _, count in blocked)
        is_needed = others < (1 if diagnosis.spares else diagnosis.needed)
        return replace(diagnosis, blocked=blocked[0][0]) if blocked and is_needed else diagnosis

    def _why_not_evict(self, claim: Claim, pod_sets: Sequence[PodSet]) -> tuple[tuple[Denial, int], ...]:
        gang = claim.gang
        like_gangs = (
            outline(pod_sets),
            tuple(claim.ask.items()),
            claim.is_spare,
            claim.leaf,
            gang.priority,
            gang.policy,
            self._victims.bar_on(gang),
            gang.id if gang.running or self._draft.by_gang.get(gang.id) else None,
        )
        if like_gangs not in self._objections or not self._draft.cluster.settings.batching:
            self._objections[like_gangs] = objections_to_evicting(Toll(self._victims, claim), pod_sets)
        return self._objections[like_gangs]


def left_incomplete(draft: Draft, turns: dict[GangId, Turn]) -> Iterator[Incomplete]:
    for key, gang in sorted(draft.cluster.gang_index.incomplete.items()):
        kind = turns[key].kind if key in turns else None
        if kind is None and gang.running[0].key not in draft.evictions:
            yield Incomplete(key, len(gang.running), gang.missing.total, give_up_at(draft, gang))


def _in_order(turn: Turn, pods: list[Pod]) -> tuple[Pod, ...]:
    keys = {pod.key for pod in pods}
    return tuple(pod for pod in turn.gang.schedulable if pod.key in keys)
