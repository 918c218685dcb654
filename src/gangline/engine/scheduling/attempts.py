"""Spares a pass the attempts that are known to fail.

Placing pods may open nodes to a gang that wants company or balance, or give it a right to reclaim; a hold that moves
or ends frees room for anyone. Each try is stamped with how often such things have happened, and is repeated only
once its stamp is out of date. Like gangs share a refusal under the same stamp.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.gang_state import Turn
from gangline.engine.pending.failures import Refusals
from gangline.engine.placement.contention import Contention
from gangline.engine.placement.pod_sets import PodSet, outline
from gangline.engine.placement.search import Outcome
from gangline.engine.preemption.candidates import Victims
from gangline.engine.scheduling.allocate import Attempts, Finding, Hints
from gangline.engine.tables.arrays import Ints


class _Try(NamedTuple):
    turn: Turn
    pod_sets: Sequence[PodSet]
    attempt: Callable[[Ints], Finding]
    is_alike: bool  # it can only fare as like gangs do
    are_spares: bool


class Tries:
    def __init__(self, victims: Victims, outlook: Contention, kept: Refusals, attempts: Attempts) -> None:
        self.placings = self.freeings = self.round = 0
        self.has_freed = False
        self._victims, self._draft, self._outlook, self._kept = victims, victims.draft, outlook, kept
        self._attempts = attempts
        self._pass = object()

    def stamp(self, turn: Turn) -> tuple[int, int, int]:
        # Rights move with every placement and room with every eviction, so those are looked at once a round.
        once_a_round = turn.kind is not AssignmentKind.NOMINATE and (
            self._draft.books.is_shared or self._draft.evictions
        )
        return self.freeings, self.placings if turn.depends_on_pods else -1, self.round if once_a_round else -1

    def for_minimum(self, turn: Turn, hints: Hints, fences: tuple[ReservedCapacity, ...]) -> Finding:
        attempt, is_alike = partial(self._attempts.for_minimum, turn, hints), not hints and not turn.takes_overruns
        return self._behind(fences, _Try(turn, turn.pod_sets, attempt, is_alike, are_spares=False))

    def for_spares(self, turn: Turn, pod_set: PodSet, hints: Hints, fences: tuple[ReservedCapacity, ...]) -> Finding:
        attempt = partial(self._attempts.for_spares, turn, pod_set, hints)
        return self._behind(fences, _Try(turn, [pod_set], attempt, not hints, are_spares=True))

    def _behind(self, fences: tuple[ReservedCapacity, ...], trying: _Try) -> Finding:
        turn, pod_sets, attempt, is_alike, are_spares = trying

        def search() -> Finding:
            return attempt(self._outlook.bias())

        def search_behind() -> Finding:
            # Fences move from pass to pass, so a costly refusal can be kept only if it would stand without them.
            claims = self._attempts.claims(turn, pod_sets, are_spares)
            if is_alike and (len(pod_sets) > 1 or any(any(c.givers()) for c in claims)):
                with self._draft.transaction.savepoint():
                    finding = self._unless_known(trying, (), search)
                if finding.outcome is not Outcome.PLACED:
                    return finding
            with self._draft.transaction.kept_behind(fences):
                return search()

        run = search_behind if fences else search
        finding = self._unless_known(trying, fences, run) if is_alike else run()
        if finding.outcome is not Outcome.PLACED:
            self._victims.note_refusal(turn.gang)
        return finding

    def _unless_known(
        self, trying: _Try, fences: tuple[ReservedCapacity, ...], search: Callable[[], Finding]
    ) -> Finding:
        """Like gangs share a refusal. A spent budget proves nothing, so that is shared only while nothing has moved."""
        turn, pod_sets, victims = trying.turn, trying.pod_sets, self._victims
        shared, claims = (
            (self._likeness(trying), fences),
            partial(self._attempts.claims, turn, pod_sets, trying.are_spares),
        )
        own, freed = (*shared, turn.gang.id), (self.freeings, len(self._draft.evictions))
        state, shares = (self._pass, self._draft.version, self._outlook.version), self._draft.cluster.settings.batching
        if outcome := self._kept.recall(own, victims, claims(), freed, state, False):
            return Finding(outcome)
        known = self._kept.recall(shared, victims, claims(), freed, state, True) if shares else None
        finding = Finding(known) if known else search()
        keys: list[Hashable] = [shared] if shares and not known and finding.outcome is not Outcome.PLACED else []
        for key in keys + [own] * (finding.outcome is Outcome.BUDGET_SPENT):
            self._kept.keep(key, finding.outcome, [g.shape for g in pod_sets], victims, claims(), freed, state)
        return finding

    def _likeness(self, trying: _Try) -> Hashable:
        turn, gang = trying.turn, trying.turn.gang
        wanted = (
            (outline(trying.pod_sets), turn.kind) if trying.are_spares else (outline(trying.pod_sets), gang.missing)
        )
        terms = gang.priority, gang.policy.protection, gang.policy.may_evict, not self._victims.bar_on(gang)
        # A gang's own pods are victims to any other, so it is like no other.
        return wanted, turn.leaf.name, terms, gang.id if gang.running or self._draft.by_gang.get(gang.id) else None
