"""What a set of victims was allowed on, so that it can be judged again if an earlier decision is taken back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from gangline.engine.context.policy import policy_for
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.quota.tree import QuotaNode
from gangline.model.plans import EvictionRight
from gangline.model.resources import Requests, add_to

Rights = Mapping[Victim, EvictionRight | None]  # None for an incomplete gang


class Correction(NamedTuple):
    """A change to a leaf's use, since one preemption or a part of it was taken back. It holds for all later ones."""

    preemption: int
    leaf: QuotaNode
    priority: int
    charge: Requests
    times: int


class Grounds:
    """The right by which each victim goes, and the use of the queues at that moment.

    Make it before charging the gang.
    """

    def __init__(self, victims: VictimSet) -> None:
        self.rights = victims.rights(victims.policy)
        self._victims, self._displaced = victims, [victim for victim in victims.victims if not victim.is_running]
        leaves = {victims.request.leaf, *filter(None, [victim.leaf for victim in victims.victims])}
        self._use = {queue: queue.use.copy() for leaf in leaves for queue in leaf.path}
        self._by_priority = {leaf: {p: use.copy() for p, use in leaf.use_by_priority.items()} for leaf in leaves}

    def reads(self, leaf: QuotaNode) -> bool:
        """Whether a leaf's use is part of any figure on record."""
        return leaf.path[-1] in self._use

    def correct(self, corrections: Iterable[Correction]) -> bool:
        """Changes the use that is on record. Tells whether any figure has moved that the rules read."""
        moved: dict[QuotaNode, dict[str, int]] = {}
        is_of_its_leaves = False
        for _, leaf, priority, charge, times in corrections:
            if leaf in self._by_priority:
                is_of_its_leaves = True
                add_to(self._by_priority[leaf].setdefault(priority, {}), charge, times)
            for queue in filter(self._use.__contains__, leaf.path):
                add_to(self._use[queue], charge, times)
                add_to(moved.setdefault(queue, {}), charge, times)
        return is_of_its_leaves or any(by.get(r) for queue, by in moved.items() for r in queue.governed)

    def hold(self) -> bool:
        """Whether the victims that are left may go, by the same rights."""
        victims = self._victims
        with self._as_it_was(), victims.counting(self._displaced):
            policy = policy_for(victims.context, victims.request)
            is_denied = policy.denies(victims.freed, optimistic=False, final=True)
            return not is_denied and victims.rights(policy).items() <= self.rights.items()

    @contextmanager
    def _as_it_was(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for queue in self._use:
            queue.use, self._use[queue] = self._use[queue], queue.use
        for leaf in self._by_priority:
            leaf.use_by_priority, self._by_priority[leaf] = self._by_priority[leaf], leaf.use_by_priority
