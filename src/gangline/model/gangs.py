"""A gang as one pass sees it."""

import math
from typing import NamedTuple

from msgspec import Struct

from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Pod, PodPolicy, Protection


class Minimum(Struct, frozen=True):
    """A number of members: in all, and of each role."""

    total: int = 0
    roles: tuple[tuple[str, int], ...] = ()


class Gang(Struct, frozen=True):
    """Pods that start together. A pod that is tied to no other is a gang of one."""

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
    goes_whole: bool = False  # no member may be evicted singly
    is_finished: bool = False  # its job has ended, and its running pods are leftovers
    gives_way_at: float = math.inf  # from then on any waiting gang may evict it, unless it is protected

    @property
    def part_bound(self) -> bool:
        return bool(self.running and self.missing.total)

    @property
    def is_incomplete(self) -> bool:
        """Whether it is bound in part, even leaving aside its placeholders."""
        return self.part_bound and self.missing.total > sum(pod.is_placeholder for pod in self.waiting())

    def may_have_retried(self, member: Pod) -> bool:
        """Whether a member was made late enough to replace a member that had overrun."""
        return member.created > self.created + member.policy.runtime

    def waiting(self) -> tuple[Pod, ...]:
        return self.schedulable + tuple(pod for entry in self.blocked for pod in entry.pods)


class GangOrder(NamedTuple):
    """A gang's place in its queue. The lowest is first."""

    is_whole: bool  # one that is bound in part wastes what it holds, so it goes first
    negated_priority: int
    created: float
    id: GangId


def order_of(gang: Gang) -> GangOrder:
    return GangOrder(not gang.part_bound, -gang.priority, gang.created, gang.id)
