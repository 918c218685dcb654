"""Searches that have failed, each with all that it rested on. One may have cost its whole budget."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from gangline.engine.cluster.request import GangRequest, charge_of
from gangline.engine.context.context import Freed, PassContext
from gangline.engine.pending.proofs import could_use
from gangline.engine.pending.standings import Standings
from gangline.engine.placement.pod_sets import selections_of
from gangline.engine.placement.search import SearchResult
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules, ReclaimStrategy
from gangline.engine.quota.sources import Sources
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.pods import GangId


class SearchKey(NamedTuple):
    """What a search was for."""

    request: GangRequest
    respected: tuple[Hashable, ...]  # the terms of each reservation
    gang: GangId | None = None  # set where the failure holds for this gang alone


class Failure(NamedTuple):
    """How a search ended, and how time bears on that."""

    result: SearchResult
    waits_since: float  # of its gang; a refusal holds for younger ones too
    wait_mattered: bool  # else a refusal holds for any
    until: float  # when a protection that the search met runs out, or a longer wait could help
    retry_at: float  # no sooner than that

    def holds_for(self, waits_since: float) -> bool:
        if self.result is not SearchResult.REFUSED:
            return waits_since == self.waits_since
        return not self.wait_mattered or waits_since >= self.waits_since


@dataclass(slots=True)
class _Record:
    outcome: Failure
    freed: Freed  # what the pass had freed
    version: Hashable  # of the pass; while this is the same, nothing at all has changed
    circumstances: object  # while these are the same, nothing has changed that could help


class FailedSearches:
    """A refusal holds for every gang with the same request, in this pass and later ones, until something could help.

    Any other failure proves less, and like gangs share it only while nothing at all has changed. A gang that has spent
    its budget is not searched for again until something could help.
    """

    _standings: Standings  # of this pass

    def __init__(self) -> None:
        self._kept: dict[SearchKey, _Record] = {}
        self._earlier: dict[SearchKey, _Record] = {}  # dropped, unless this pass asks for them
        self._revisions: Counter[QuotaNode] = Counter()  # of the running gangs of each leaf
        self._budgets = 0  # revisions of the disruption budgets

    def begin_pass(self, context: PassContext, changes: ClusterChanges, freed: Ints) -> None:
        """Forgets the failures that room freed on these rows could end."""
        kept = {} if changes.layout else self._kept
        self._earlier = {
            key: failure
            for key, failure in kept.items()
            if not any(failure.freed)
            and not could_use(context.nodes, (each.shape for each in key.request.pod_sets), freed)
        }
        self._kept = {}
        self._revisions.update(map(context.quota.leaf_of, changes.queues))
        self._budgets += bool(changes.budgets)
        if not self._earlier:
            self._revisions.clear()
        self._standings = Standings(context.quota, self._revisions)

    def end_pass(self, context: PassContext) -> None:
        """Forgets all if the pass has given up room.

        A gang may have been refused for want of it, and not tried since.
        """
        if context.freed.releases:
            self._kept = {}

    def recall(self, context: PassContext, key: SearchKey, version: Hashable, waits_since: float) -> Failure | None:
        """How this search failed, if it would again."""
        failure = self._kept.get(key) or self._earlier.get(key)
        if failure is None or context.now >= failure.outcome.until or failure.freed != context.freed:
            return None
        if not failure.outcome.holds_for(waits_since):
            return None
        if failure.version != version:
            if failure.outcome.result is not SearchResult.REFUSED and key.gang is None:
                return None
            if failure.circumstances != self._circumstances(context, key.request):
                return None
            failure.version = version
        self._kept[key] = failure
        return failure.outcome

    def remember(self, context: PassContext, key: SearchKey, version: Hashable, failure: Failure) -> None:
        self._kept[key] = _Record(failure, context.freed, version, self._circumstances(context, key.request))

    def _circumstances(self, context: PassContext, request: GangRequest) -> object:
        """What can help a gang with no pod leaving: pods that it has affinity for, and its rights to evict."""
        cluster, quota = context.cluster, context.quota
        tags = {tag for pod_set in request.pod_sets for tag in pod_set.shape.relies_on}
        matching = {tag: [view.copy_of(tag) for view in (cluster.now, cluster.later)] for tag in tags}
        rights = [
            Sources(ReclaimRules(QuotaRequest(quota, request, charge_of(each)))) for each in selections_of(request)
        ]
        strategies, leaf = {strategy for each in rights for strategy in each.strategies.values()}, rights[0].leaf
        has_victims = strategies or rights[0].outranks_any or context.giving_way
        victims = (self._budgets, context.feedback.undeletable) if has_victims else None
        others = None
        if ReclaimStrategy.WITHIN_QUOTA in strategies or quota.reservable:
            others = self._standings.of_all()
        elif strategies:
            others = self._standings.of_borrowers()
        own = None
        if has_victims or context.foreign_nominees or quota.has_caps or request.protection:
            own = self._standings.of_path(leaf)
        return matching, own, others, quota.reservable, context.foreign_nominees, context.giving_way, victims
