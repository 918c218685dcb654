"""Whether one preemptor may evict some victims, by "Rights" and "Overrunning" in the manual."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gangline.model.pods import Pod
from tests.oracle.cluster import Cluster
from tests.oracle.costs import gpus_of, work_lost
from tests.oracle.declared_ends import is_about_to_end
from tests.oracle.fair_shares import Shares
from tests.oracle.gangs import Gang
from tests.oracle.queues import Usage, total

_HEAD_START = 600  # seconds that the loss budget adds to a gang's wait


class Victim(NamedTuple):
    """One elastic pod or subgroup, or all that runs of a gang."""

    pods: Sequence[Pod]
    has_overrun: bool = False  # it goes for that, and so whatever its queue's rights
    right: str | None = None  # the one that the plan names; without it, any will do
    breaks_a_budget: bool = False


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
    """The clauses that depend on what the queues use when a turn comes, or on who takes it."""

    def __init__(self, cluster: Cluster, shares: Shares, before: Usage, turn: Turn) -> None:
        self._cluster, self._tree, self._shares, self._before, self._turn = cluster, cluster.tree, shares, before, turn
        self._leaf = self._tree.leaf(turn.preemptor.queue)
        members = cluster.charges(turn.members)
        self._asked = total(members)
        self._after = before.changed(members, cluster.charges(turn.evicted))
        since = max(pod.created for pod in turn.members) if turn.is_elastic else turn.preemptor.waits_since()
        self._waited = max(cluster.time - since, 0)

    def denials(self) -> Iterator[str]:
        """Why the turn is not allowed. Nothing, if it is."""
        cluster, preemptor = self._cluster, self._turn.preemptor
        so_far, by_right = self._before.changed(), {}
        for victim in self._turn.victims:
            right, denial = self._judge(victim, so_far)
            if denial:
                yield f"{victim.pods[0].key} may not go for {preemptor.id}: {denial}"
            by_right.setdefault(right, []).append(victim)
            so_far.add(cluster.charges(victim.pods), -1)
        if "Priority" in by_right:
            yield from self._raised_too_far()

        is_patient = self._waited < cluster.setting(preemptor, "patience", cluster.settings.reclaim_patience)
        bounded = by_right.get("WithinShare", []) + (by_right.get("WithinQuota", []) if is_patient else [])
        lost = sum(work_lost(cluster, victim.pods) for victim in bounded)
        if lost and lost > gpus_of(cluster, self._turn.members) * (self._waited + _HEAD_START):
            yield f"the victims of {preemptor.id} would lose {lost} GPU-seconds, which is above its loss budget"

    def _judge(self, victim: Victim, so_far: Usage) -> tuple[str, str | None]:
        """The first right by which it may go. Failing that, the last one that was tried, and what is against it."""
        gang = self._cluster.gang_of(victim.pods[0])
        if victim.right or victim.has_overrun:
            rights = [victim.right or "Overrun"]
        elif self._tree.leaf(gang.queue) == self._leaf:
            rights = ["Stalled", "Priority"]
        else:
            rights = ["Stalled", "WithinQuota", "WithinShare"]
        denials = {}
        for right in rights:
            denials[right] = self._against(right, victim, so_far) or self._against_breaking_a_budget(right, victim)
            if not denials[right]:
                does_no_work = right == "Stalled" or self._cluster.gives_way(gang)
                is_ending = not does_no_work and is_about_to_end(self._cluster, victim.pods)
                return right, "it is declared to end within its grace period" if is_ending else None
        return rights[-1], "; ".join(dict.fromkeys(denials.values()))

    def _against(self, right: str, victim: Victim, so_far: Usage) -> str | None:
        gang = self._cluster.gang_of(victim.pods[0])
        if right == "Stalled":
            return None if self._cluster.gives_way(gang) else "it does not give way"
        if right == "Reservation":  # it rests on no queue's use, and `evictions` has judged it
            return None
        if right == "Overrun":
            return self._against_evicting_an_overrun()
        if (self._tree.leaf(gang.queue) == self._leaf) != (right == "Priority"):
            return f"{right} is no right against its queue"
        if right == "Priority":
            return "its priority is no lower" if gang.priority >= self._turn.preemptor.priority else None
        return self._against_reclaiming(victim, so_far, by_quota=right == "WithinQuota")

    def _against_breaking_a_budget(self, right: str, victim: Victim) -> str | None:
        if not victim.breaks_a_budget:
            return None
        if self._turn.is_elastic:
            return "an elastic pod breaks no disruption budget"
        if right not in ("Priority", "WithinQuota"):
            return f"{right} is no right to break a disruption budget"
        is_early = self._waited < self._cluster.settings.budget_grace
        return "the preemptor has not waited for budgetGrace" if is_early else None

    def _raised_too_far(self) -> Iterator[str]:
        for name in self._tree.paths[self._leaf] if self._tree.is_declared else ():
            for r in self._tree.counted(name, self._tree.governed(name), self._asked):
                most = max(self._before.of(name, r), self._tree.quota(name, r), self._shares[name, r])
                if self._after.of(name, r) > most:
                    yield f"preempting for {self._turn.preemptor.id} raises queue {name} above its quota and share"

    def _against_evicting_an_overrun(self) -> str | None:
        """Only a gang that may reserve does that. For its share, work that it could evict counts as gone."""
        for name in self._tree.paths[self._leaf] if self._tree.is_declared else ():
            compared = self._tree.counted(name, self._compared(name), self._asked)
            is_below_now = all(self._before.of(name, r) < self._shares[name, r] for r in compared)
            if not is_below_now and any(self._cannot_evict(r) > self._shares[name, r] for r in compared):
                return f"queue {name} would be above its fair share, so the gang may not reserve"
        return None

    def _cannot_evict(self, resource: str) -> int:
        """What its own queue's work of at least its priority uses in the end, its members included."""
        return self._after.of(self._leaf, resource) - self._after.below(
            self._leaf, self._turn.preemptor.priority, resource
        )

    def _against_reclaiming(self, victim: Victim, so_far: Usage, by_quota: bool) -> str | None:
        """`so_far` is the usage once the victims before this one have gone."""
        cluster, tree = self._cluster, self._tree
        gang, size = cluster.gang_of(victim.pods[0]), total(cluster.charges(victim.pods))
        victim_leaf = tree.leaf(gang.queue)
        branch, victim_branch = tree.branches(self._leaf, victim_leaf)
        path, compared = tree.paths[victim_leaf], self._compared(branch)
        if not all(tree.queues[name].reclaimable for name in path[: path.index(victim_branch) + 1]):
            return "its queue is not reclaimable"
        if denial := self._against_comparing(branch, size):
            return denial

        leaf_is_in_share = self._ends_within_share(self._leaf, compared)
        if by_quota:
            if not self._ends_within_quota(branch, compared) or not (
                leaf_is_in_share or self._ends_within_quota(self._leaf, compared)
            ):
                return "the preemptor's queue would be above its quota"
            if not any(size[r] for r in tree.governed(branch)):
                return None
        elif not (leaf_is_in_share and self._ends_within_share(branch, compared)):
            return "the preemptor's queue would be above its fair share"
        if not (used := [r for r in compared if size[r]]):
            return "it uses none of the resources compared"

        def important(usage: Usage, name: str, resource: str) -> int:
            return usage.of(name, resource) - usage.below(victim_leaf, gang.priority, resource)

        elastic = Counter({r: total(cluster.charges(gang.elastic_among(victim.pods, r)))[r] for r in size})
        for name in (victim_leaf, victim_branch):
            counted = tree.judged_on(name, compared, size)
            if all(important(so_far, name, r) - elastic[r] <= tree.quota(name, r) for r in counted):
                return f"queue {name} is within its quota"
            counted = tree.judged_on(name, used, size)
            if not by_quota and all(important(self._after, name, r) < self._shares[name, r] for r in counted):
                return f"queue {name} would be left below its fair share"
        return None

    def _against_comparing(self, branch: str, victim: Counter[str]) -> str | None:
        if not self._compared(branch):
            return "the preemptor asks for nothing that is governed"
        governed = self._tree.governed(branch)
        for gpu in {r.split("@")[0] for r in governed if "@" in r}:
            if self._asked[gpu] and victim[gpu] and not any(victim[r] for r in governed if r.split("@")[0] == gpu):
                return "its GPUs are of a model that no quota names"
        return None

    def _compared(self, name: str) -> list[str]:
        return [resource for resource in self._tree.governed(name) if self._asked[resource]]

    def _ends_within_quota(self, name: str, resources: Sequence[str]) -> bool:
        return self._ends_within(name, resources, lambda r: self._tree.quota(name, r))

    def _ends_within_share(self, name: str, resources: Sequence[str]) -> bool:
        return self._ends_within(name, resources, lambda r: self._shares[name, r])

    def _ends_within(self, name: str, resources: Sequence[str], bound: Callable[[str], int]) -> bool:
        """Among siblings that are compared on a total and not on its model, either of the two will do."""

        def is_within(resources: Sequence[str]) -> bool:
            return all(self._after.of(name, r) <= bound(r) for r in resources)

        def holds(resource: str) -> bool:
            governed, plain = self._tree.governed(name), resource.split("@")[0]
            if resource not in governed and plain in governed:
                return is_within([resource]) or holds(plain)
            return is_within(self._tree.judged_on(name, [resource], self._asked))

        return all(map(holds, resources))
