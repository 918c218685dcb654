"""A gang's charge against the caps of its queues: limits, others' reserves, and the quota for protected work."""

from bisect import bisect_left
from collections.abc import Iterator

from gangline.engine.cluster.request import GangRequest
from gangline.engine.quota.freed import NOTHING_FREED, FreedUsage
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.model.gpus import AT, without_model
from gangline.model.pods import Protection
from gangline.model.queues import Amounts
from gangline.model.reasons import CapKind, OverLimit
from gangline.model.resources import Requests, add_to


class QuotaRequest:
    """What some members of a gang would be charged, and the queue that would be."""

    def __init__(self, quota: QuotaTree, gang: GangRequest, charge: Amounts) -> None:
        self.quota, self.gang, self.charge = quota, gang, charge
        self.leaf = quota.leaf_of(gang.queue)

    def ends_at(self, queue: QuotaNode, resource: str, freed: FreedUsage = NOTHING_FREED) -> int:
        """The use of the gang's queue, or of one above it, with the gang and without the victims."""
        return queue.use.get(resource, 0) + self.charge.get(resource, 0) - freed.of(queue, resource)

    def on_one_model(self, resource: str) -> str:
        """The resource with its model, if all that the gang is charged of it is of one. Else nothing."""
        if not self.quota.charging.by_model:
            return ""
        named = (r for r, amount in self.charge.items() if AT in r and amount == self.charge.get(resource))
        return next((r for r in named if without_model(r) == resource), "")

    def shares_in(self, queue: QuotaNode) -> dict[str, int]:
        """A queue's fair share of each resource that the gang asks for, and answers for there."""
        return {r: queue.share.get(r, 0) for r in queue.governed if self.charge.get(r) and queue.counts(r, self.charge)}

    def limits_exceeded(self, freed: FreedUsage = NOTHING_FREED) -> Iterator[OverLimit]:
        """Each cap that the gang would break, even with so much freed."""
        if self.gang.protection is Protection.NOT_PREEMPTIBLE:
            yield from self._above_protected_quota()
        if self.quota.has_caps:
            yield from self._above_limits(freed)
            if self.gang.user:
                yield from self._above_its_users_limit(freed)
            yield from self._into_others_reserves(freed)

    def is_beyond_help(self) -> bool:
        """Whether it breaks a cap whoever is evicted."""
        return any(
            excess.kind is CapKind.PROTECTED_QUOTA or (excess.kind is not CapKind.RESERVE and excess.asked > excess.cap)
            for excess in self.limits_exceeded()
        )

    def _above_protected_quota(self) -> Iterator[OverLimit]:
        protected = dict(self.charge)
        add_to(protected, self.gang.newly_protected)
        for queue in filter(lambda queue: queue.has_quotas, self.leaf.path):
            for resource in (r for r in queue.governed if queue.counts(r, protected)):
                quota, asked = queue.quota.get(resource, 0), protected.get(resource, 0)
                if asked and asked > (left := quota - queue.protected_use.get(resource, 0)):
                    yield OverLimit(CapKind.PROTECTED_QUOTA, queue.name, resource, asked, left, quota)

    def _above_limits(self, freed: FreedUsage) -> Iterator[OverLimit]:
        for queue in self.leaf.path:
            for resource, limit in queue.spec.limit.items():
                asked = self.charge.get(resource, 0)
                if asked and (over := self.ends_at(queue, resource, freed) - limit) > 0:
                    yield OverLimit(CapKind.LIMIT, queue.name, resource, asked, asked - over, limit)

    def _above_its_users_limit(self, freed: FreedUsage) -> Iterator[OverLimit]:
        leaf, user = self.leaf, self.gang.user
        use, gone = leaf.use_by_user.get(user, {}), freed.by_user.get((leaf, user), {})
        for resource, limit in leaf.user_limit.items():
            asked, left = self.charge.get(resource, 0), limit - use.get(resource, 0) + gone.get(resource, 0)
            if asked and asked > left:
                yield OverLimit(CapKind.USER_LIMIT, leaf.name, resource, asked, left, limit, user=user)

    def _into_others_reserves(self, freed: FreedUsage) -> Iterator[OverLimit]:
        quota = self.quota
        for resource, total in sorted(quota.reservable.items()):
            if asked := self.charge.get(resource, 0):
                change = {leaf: -freed.of(leaf, resource) for leaf in freed.leaves()}
                without = quota.committed(resource, change)
                change[self.leaf] = change.get(self.leaf, 0) + asked
                # A gang that its own reserve covers takes nothing from others, however much is committed.
                if (after := quota.committed(resource, change)) > max(total, without):
                    idle = quota.committed(resource, {}) - quota.use.get(resource, 0)
                    left = asked - after + total
                    yield OverLimit(CapKind.RESERVE, quota.with_idle_reserve(resource), resource, asked, left, idle)


def most_within_limits(quota: QuotaTree, gang: GangRequest, each: Requests, count: int) -> int:
    """How many of so many like members break no cap."""

    def is_too_many(members: int) -> bool:
        return any(QuotaRequest(quota, gang, {r: amount * members for r, amount in each}).limits_exceeded())

    return bisect_left(range(1, count + 1), True, key=is_too_many) if quota.is_shared else count


def caps_exceeded_again(quota: QuotaTree, leaf: QuotaNode, charge: Amounts) -> Iterator[tuple[QuotaNode | None, str]]:
    """The caps that giving a victim back would break: each limit's queue, or None for reserves, and the resource."""
    for resource, amount in charge.items():
        total = quota.reservable.get(resource)
        if total is not None and quota.committed(resource, {leaf: amount}) > total:
            yield None, resource
        for queue in leaf.path:
            if resource in queue.spec.limit and queue.use.get(resource, 0) + amount > queue.spec.limit[resource]:
                yield queue, resource
