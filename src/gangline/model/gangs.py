"""A gang as one pass sees it."""

from msgspec import Struct

from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Pod, PodPolicy, Protection


class Minimum(Struct, frozen=True):
    """A number of members: in all, and of each role."""

    total: int = 0
    roles: tuple[tuple[str, int], ...] = ()


class Gang(Struct, frozen=True):
    id: GangId
    priority: int
    created: float
    queue: str
    policy: PodPolicy  # the strictest among its members
    min_running: Minimum  # what must be running for it to be whole, now that some members may have finished
    missing: Minimum
    running: tuple[Pod, ...]
    leaving: tuple[Pod, ...]  # members that are terminating
    schedulable: tuple[Pod, ...]  # waiting members that the pass may place, those it should prefer first
    blocked: tuple[Waiting, ...]  # waiting members that it may not, whatever room there is
    protection: Protection  # of its running members: one that only waits cannot protect them
    waits_since: float  # since when it has had the members that it needs

    @property
    def part_bound(self) -> bool:
        return bool(self.running and self.missing.total)

    @property
    def is_incomplete(self) -> bool:
        """Bound in part, even leaving aside the pods that are only expected."""
        return self.part_bound and self.missing.total > sum(pod.is_placeholder for pod in self.waiting())

    def may_have_retried(self, member: Pod) -> bool:
        """Whether this one was made late enough to replace a member that had overrun."""
        return member.created > self.created + member.policy.runtime

    def waiting(self) -> tuple[Pod, ...]:
        return self.schedulable + tuple(pod for barred in self.blocked for pod in barred.pods)


GangOrder = tuple[bool, int, float, str, str, str]


def order_of(gang: Gang) -> GangOrder:
    """A gang that is bound in part wastes what it holds, so it goes first. Then priority, age and name."""
    return not gang.part_bound, -gang.priority, gang.created, gang.id.namespace, gang.id.name, gang.id.tie
