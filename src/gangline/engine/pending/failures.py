"""Searches that were lost, each with all that it rested on. One may have cost its whole budget."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from gangline.engine.cluster.shapes import Shape
from gangline.engine.pending.proofs import could_use
from gangline.engine.placement.search import Outcome
from gangline.engine.preemption.candidates import Victims
from gangline.engine.quota.reclaim import Claim
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.changes import ClusterChanges
from gangline.engine.tables.nodes import NodeTable

_MAX_QUEUES = 4096  # running pods may name any queue, whether it exists or not


@dataclass(slots=True)
class _Refusal:
    outcome: Outcome
    shapes: Sequence[Shape]
    circumstances: object
    until: float  # when a protection that the search met runs out
    freed: tuple[int, int]  # what the pass had freed
    state: object


class Refusals:
    def __init__(self) -> None:
        self._kept: dict[Hashable, _Refusal] = {}
        self._earlier: dict[Hashable, _Refusal] = {}  # dropped, unless this pass asks for them
        self._revisions: Counter[str] = Counter()  # of the running gangs of each queue
        self._budgets = 0

    def begin_pass(self, nodes: NodeTable, changes: ClusterChanges, freed: Ints) -> None:
        kept = {} if changes.layout or len(self._revisions) > _MAX_QUEUES else self._kept
        self._earlier = {
            key: refusal
            for key, refusal in kept.items()
            if refusal.freed == (0, 0) and not could_use(nodes, refusal.shapes, freed)
        }
        self._kept = {}
        self._revisions.update(changes.queues)
        self._budgets += changes.budgets
        if not self._earlier:
            self._revisions.clear()

    def recall(
        self,
        wanted: Hashable,
        victims: Victims,
        claims: Iterable[Claim],
        freed: tuple[int, int],
        state: object,
        exact: bool,
    ) -> Outcome | None:
        refusal = self._kept.get(wanted) or self._earlier.get(wanted)
        if refusal is None or victims.now >= refusal.until or refusal.freed != freed:
            return None
        if refusal.state != state:
            if exact and refusal.outcome is Outcome.BUDGET_SPENT:
                return None
            if refusal.circumstances != self._circumstances(victims, refusal.shapes, claims):
                return None
            refusal.state = state
        victims.delay_ends = min(victims.delay_ends, refusal.until)
        self._kept[wanted] = refusal
        return refusal.outcome

    def keep(
        self,
        wanted: Hashable,
        outcome: Outcome,
        shapes: Sequence[Shape],
        victims: Victims,
        claims: Iterable[Claim],
        freed: tuple[int, int],
        state: object,
    ) -> None:
        circumstances = self._circumstances(victims, shapes, claims)
        self._kept[wanted] = _Refusal(outcome, shapes, circumstances, victims.expires, freed, state)

    def _circumstances(self, victims: Victims, shapes: Sequence[Shape], claims: Iterable[Claim]) -> object:
        """What can help a gang with no pod leaving: company, and rights."""
        draft, cluster = victims.draft, victims.draft.cluster
        tags = {tag for shape in shapes for tag in shape.relies_on}
        company = {tag: [dict(view.tags.get(tag, {})) for view in (cluster.now, cluster.later)] for tag in tags}
        givers, accounts = set[QuotaNode](), set[QuotaNode]()
        for claim in claims:
            givers.update(claim.givers())
            if givers or draft.foreign_holds or draft.books.has_caps or claim.gang.policy.protection:
                accounts.update(draft.books.tree.walk() if draft.books.reservable else claim.leaf.path)
        accounts.update(account for giver in givers for account in giver.path)
        standings = {account.name: _standing(account) for account in accounts}
        revisions = {queue: count for queue, count in self._revisions.items() if draft.books.leaf_of(queue) in givers}
        victims_are = (revisions, self._budgets, victims.restraints.victims) if givers else None
        return company, standings, draft.books.reservable, draft.foreign_holds, victims_are


def _standing(account: QuotaNode) -> object:
    by_priority = {priority: dict(use) for priority, use in account.use_by_priority.items()}
    return dict(account.use), dict(account.protected_use), by_priority, dict(account.share)
