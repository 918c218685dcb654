"""Whether one preemptor may evict some victims, by "Rights" in docs/queues.md and "Overrunning" in reservations.md."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline.model.pods import Pod
from tests.oracle.cluster import Cluster
from tests.oracle.fair_shares import Shares
from tests.oracle.gangs import Gang
from tests.oracle.queues import Charge, Usage, total


class Victim(NamedTuple):
    """One elastic pod, or all that runs of a gang."""

    pods: Sequence[Pod]
    has_overrun: bool = False  # it goes for that, and so whatever its queue's rights


class Turn(NamedTuple):
    """One decision of a pass: these victims go, in this order, so that these members can start."""

    preemptor: Gang
    members: Sequence[Pod]
    victims: Sequence[Victim]
    is_elastic: bool = False  # the members are above the gang's minimum

    @property
    def evicted(self) -> list[Pod]:
        return [pod for victim in self.victims for pod in victim.pods]


class EvictionRights:
    """The clauses that depend on what the queues use when a turn comes."""

    def __init__(self, cluster: Cluster, shares: Shares, before: Usage, turn: Turn) -> None:
        self._cluster, self._tree, self._shares, self._before, self._turn = cluster, cluster.tree, shares, before, turn
        self._leaf = self._tree.leaf(turn.preemptor.queue)
        members = cluster.charges(turn.members)
        self._asked = total(members)
        self._after = before.changed(members, cluster.charges(turn.evicted))

    def denials(self) -> Iterator[str]:
        """Why the turn is not allowed. Nothing, if it is."""
        so_far, preempts = self._before.changed(), False
        for victim in self._turn.victims:
            charges = self._cluster.charges(victim.pods)
            if victim.has_overrun:
                denial = self._against_evicting_an_overrun()
            elif charges[0].leaf == self._leaf:
                denial, preempts = self._against_preempting(charges[0].priority), True
            else:
                denial = self._against_reclaiming(charges, so_far)
            if denial:
                yield f"{victim.pods[0].key} may not go for {self._turn.preemptor.id}: {denial}"
            so_far.add(charges, -1)
        if preempts:
            yield from self._raised_too_far()

    def _against_preempting(self, priority: int) -> str | None:
        if self._turn.is_elastic:
            return "an elastic pod never preempts"
        return "its priority is no lower" if priority >= self._turn.preemptor.priority else None

    def _raised_too_far(self) -> Iterator[str]:
        for name in self._tree.paths[self._leaf] if self._tree.is_declared else ():
            for r in self._tree.governed(name):
                most = max(self._before.of(name, r), self._tree.quota(name, r), self._shares[name, r])
                if self._after.of(name, r) > most:
                    yield f"preempting for {self._turn.preemptor.id} raises queue {name} above its quota and share"

    def _against_evicting_an_overrun(self) -> str | None:
        """Only a gang that may reserve does that. For its share, work that it could evict counts as gone."""
        if self._turn.is_elastic:
            return "an elastic pod reserves nothing"
        for name in self._tree.paths[self._leaf] if self._tree.is_declared else ():
            compared = self._compared(name)
            is_below_now = all(self._before.of(name, r) < self._shares[name, r] for r in compared)
            if not is_below_now and any(self._cannot_evict(r) > self._shares[name, r] for r in compared):
                return f"queue {name} would be above its fair share, so the gang may not reserve"
        return None

    def _cannot_evict(self, resource: str) -> int:
        """What its own queue's work of at least its priority uses in the end, its members included."""
        return self._after.of(self._leaf, resource) - self._after.below(
            self._leaf, self._turn.preemptor.priority, resource
        )

    def _against_reclaiming(self, victim: Sequence[Charge], so_far: Usage) -> str | None:
        """`so_far` is the usage once the victims before this one have gone."""
        tree, (victim_leaf, priority, _) = self._tree, victim[0]
        side, victim_side = tree.sides(self._leaf, victim_leaf)
        path, compared, size = tree.paths[victim_leaf], self._compared(side), total(victim)
        if not all(tree.queues[name].reclaimable for name in path[: path.index(victim_side) + 1]):
            return "its queue is not reclaimable"
        if not compared:
            return "the preemptor asks for nothing that is governed"

        leaf_is_in_share = self._ends_within_share(self._leaf, compared)
        by_quota = self._ends_within_quota(side, compared) and (
            leaf_is_in_share or self._ends_within_quota(self._leaf, compared)
        )
        if not by_quota and not (leaf_is_in_share and self._ends_within_share(side, compared)):
            return "the preemptor's queue would be above its quota and its fair share"
        if by_quota and not any(size[r] for r in tree.governed(side)):
            return None
        if not (used := [r for r in compared if size[r]]):
            return "it uses none of the resources compared"

        def important(usage: Usage, name: str, resource: str) -> int:
            return usage.of(name, resource) - usage.below(victim_leaf, priority, resource)

        for name in (victim_leaf, victim_side):
            if all(important(so_far, name, r) <= tree.quota(name, r) for r in compared):
                return f"queue {name} is within its quota"
            if not by_quota and all(important(self._after, name, r) < self._shares[name, r] for r in used):
                return f"queue {name} would be left below its fair share"
        return None

    def _compared(self, name: str) -> list[str]:
        return [resource for resource in self._tree.governed(name) if self._asked[resource]]

    def _ends_within_quota(self, name: str, resources: Sequence[str]) -> bool:
        return all(self._after.of(name, r) <= self._tree.quota(name, r) for r in resources)

    def _ends_within_share(self, name: str, resources: Sequence[str]) -> bool:
        return all(self._after.of(name, r) <= self._shares[name, r] for r in resources)
