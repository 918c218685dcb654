"""Searches that have failed, each with all that it rested on. One may have cost its whole budget."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gangline.engine.cluster.request import GangRequest, charge_of
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.context.context import Freed, PassContext
from gangline.engine.pending.proofs import could_use
from gangline.engine.placement.pod_sets import selections_of
from gangline.engine.placement.search import SearchResult
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.sources import Sources
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.changes import ClusterChanges
from gangline.engine.tables.nodes import NodeTable
from gangline.model.pods import GangId

_MAX_QUEUES = 4096  # running pods may name any queue, whether it exists or not


class SearchKey(NamedTuple):
    """What a search was for."""

    request: GangRequest
    respected: tuple[ReservedCapacity, ...]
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

    def __init__(self) -> None:
        self._kept: dict[SearchKey, _Record] = {}
        self._earlier: dict[SearchKey, _Record] = {}  # dropped, unless this pass asks for them
        self._revisions: Counter[str] = Counter()  # of the running gangs of each queue
        self._budgets = 0  # revisions of the disruption budgets

    def begin_pass(self, nodes: NodeTable, changes: ClusterChanges, freed: Ints) -> None:
        """Forgets the failures that room freed on these rows could end."""
        kept = {} if changes.layout or len(self._revisions) > _MAX_QUEUES else self._kept
        self._earlier = {
            key: failure
            for key, failure in kept.items()
            if not any(failure.freed) and not could_use(nodes, (each.shape for each in key.request.pod_sets), freed)
        }
        self._kept = {}
        self._revisions.update(changes.queues)
        self._budgets += bool(changes.budgets)
        if not self._earlier:
            self._revisions.clear()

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
        sources = set(possible_victim_queues(context, request))
        queues = {queue for leaf in sources for queue in leaf.path}
        if sources or context.foreign_nominees or context.giving_way or quota.has_caps or request.protection:
            queues.update(quota.hierarchy.walk() if quota.reservable else quota.leaf_of(request.queue).path)
        figures = {queue: _figures(queue) for queue in queues}
        revisions = {queue: count for queue, count in self._revisions.items() if quota.leaf_of(queue) in sources}
        victims = (revisions, self._budgets, context.feedback.undeletable) if sources or context.giving_way else None
        return matching, figures, quota.reservable, context.foreign_nominees, context.giving_way, victims


def possible_victim_queues(context: PassContext, request: GangRequest) -> Iterator[QuotaNode]:
    """The leaves that could lose something to any choice of the gang's members. Some may come twice."""
    for selection in selections_of(request):
        yield from Sources(ReclaimRules(QuotaRequest(context.quota, request, charge_of(selection)))).queues()


def _figures(queue: QuotaNode) -> object:
    by_priority = {priority: dict(use) for priority, use in queue.use_by_priority.items()}
    return dict(queue.use), dict(queue.protected_use), by_priority, dict(queue.share)
