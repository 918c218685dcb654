"""A gang as one pass sees it."""

import math
from typing import NamedTuple

from msgspec import Struct

from gangline.model.plans import Waiting
from gangline.model.pods import NO_FACTS, GangId, OwnerFacts, Pod, PodPolicy, Protection
from gangline.model.reasons import Reason
from gangline.model.scale_ups import ScaleUp


class Minimum(Struct, frozen=True):
    """A number of members: in all, and of each role."""

    total: int = 0
    roles: tuple[tuple[str, int], ...] = ()


class SubgroupChoice(Struct, frozen=True):
    """One way to make up a gang's minimum from its subgroups, in the terms of `Gang`."""

    missing: Minimum
    counted_as: dict[str, str]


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
    stalled: tuple[Pod, ...] = ()  # members that it cannot work without, and that have failed or cannot start
    facts: OwnerFacts = NO_FACTS
    # Set if only placeholders for lost members make up its minimum. It is then given room, and nothing is bound.
    awaits: Reason | None = None
    # By pod, the role that `missing` counts it under, where it cannot stand in for the others of its own role.
    counted_as: dict[str, str] = {}
    # If unlike subgroups could make up its minimum, the ways to do so. The first is the one above.
    choices: tuple[SubgroupChoice, ...] = ()
    # We have nominated its first stage. Nothing records where the room for its later stages is.
    is_nominated_in_part: bool = False
    limited_user: str = ""  # its user, if its queue has a limit for each
    out_of_time_at: float = math.inf  # when it is evicted, if its queue enforces runtimes

    @property
    def user(self) -> str:
        """Who submitted it. Where its members name several users, the last by name."""
        return self.policy.user or self.id.namespace

    @property
    def part_bound(self) -> bool:
        return bool(self.running and self.missing.total)

    @property
    def goes_first(self) -> bool:
        """Whether its minimum comes before all others: it wastes what it holds, or is to get back what it had."""
        return bool(self.missing.total and (self.running or self.facts.is_restarting or self.is_nominated_in_part))

    @property
    def is_incomplete(self) -> bool:
        """Whether it is bound in part, even leaving aside its later stages."""
        later = (pod.is_placeholder and not pod.holds_for_a_replacement for pod in self.waiting())
        return self.part_bound and self.missing.total > sum(later)

    @property
    def is_evicted_in_part(self) -> bool:
        """Whether we were stopped in the middle of evicting it.

        Marks alone may be of an eviction that was called off.
        """
        if not self.part_bound or not all(pod.evicted_by_us for pod in self.running):
            return False
        return any(pod.evicted_by_us for pod in self.leaving) or not self.waiting()

    @property
    def scale_up(self) -> ScaleUp | None:
        """How far it has got in asking for nodes."""
        return next((pod.scale_up for pod in self.schedulable if pod.scale_up and not pod.is_placeholder), None)

    def may_have_retried(self, member: Pod) -> bool:
        """Whether a member was made late enough to replace a member that had overrun."""
        return member.created > self.created + member.policy.runtime

    def waiting(self) -> tuple[Pod, ...]:
        return self.schedulable + tuple(pod for entry in self.blocked for pod in entry.pods)


class GangOrder(NamedTuple):
    """A gang's place in its queue. The lowest is first."""

    is_whole: bool  # false for one that goes first
    negated_priority: int
    created: float
    id: GangId


def order_of(gang: Gang) -> GangOrder:
    return GangOrder(not gang.goes_first, -gang.priority, gang.created, gang.id)
