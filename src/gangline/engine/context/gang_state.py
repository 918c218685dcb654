"""A gang's place in line, and how far it has got in this pass."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from msgspec.structs import replace

from gangline.engine.cluster.transaction import Stage
from gangline.engine.context.context import Draft
from gangline.engine.placement.pod_sets import Group, group_members, selections, total_of
from gangline.engine.placement.search import Outcome
from gangline.model.gangs import Gang, place_in_line
from gangline.model.pods import Pod
from gangline.model.reasons import WaitingForMembers


class Turn:
    def __init__(self, draft: Draft, gang: Gang) -> None:
        self.gang, self.place, self.leaf = gang, place_in_line(gang), draft.books.leaf_of(gang.queue)
        self.refusal = draft.books.refusal(gang)  # what keeps its ready members out of the pass
        self._draft = draft
        self.outcome: Outcome | None = None  # of the last search for its minimum
        self.displaced = False  # some room that was held for it has been taken
        self.withdrawn_in = -1  # the last round in which some of its binds were struck out
        self.takes_overruns = False  # it reserves, and work that has overrun is all that it waits for
        self.reconsider()
        self.is_sociable = any(group.shape.is_sociable for group in self.groups)

    def reconsider(self) -> None:
        """Sets it back to what the draft still has of it."""
        seats = self._draft.by_gang.get(self.gang.id, {})
        unbound = [pod for pod in self.gang.ready if pod.key not in seats or seats[pod.key].stage is not Stage.BIND]
        self.groups = [] if self.refusal else group_members(self._draft.ledger, unbound)
        has_started = not self.gang.missing.total or len(unbound) < len(self.gang.ready)
        self.stage: Stage | None = Stage.BIND if has_started else None  # what its minimum has reached
        self.nominated: set[str] = set()  # the members that this pass has nominated
        self.minimum_tried: Hashable = None
        self.spares_tried: Hashable = None

    def begin_again(self) -> None:
        """Its running members are to be evicted, so those that wait must make the minimum on their own."""
        gang = self.gang = replace(self.gang, running=(), missing=self.gang.floor)
        self.reconsider()
        self.__dict__.pop("least_ask", None)
        if self.groups and next(selections(self.groups, gang.missing, ()), None) is None:
            self.refusal, self.groups = WaitingForMembers(len(gang.ready), gang.floor.total, evicted=True), []

    @cached_property
    def least_ask(self) -> dict[str, int]:
        """What its minimum is charged, if it is made of the smallest members."""
        return total_of(next(selections(self.groups, self.gang.missing, ())))

    def waiting(self) -> list[Pod]:
        return [pod for group in self.groups for pod in group.members]

    def spares(self) -> list[Group]:
        """In the order of their first members, not by size: no spare needs another."""
        groups = without(self.groups, self.nominated) if self.nominated else list(self.groups)
        if len(groups) > 1:
            position = {pod.key: index for index, pod in enumerate(self.gang.ready)}
            groups.sort(key=lambda group: position[group.members[0].key])
        return groups


def without(groups: Iterable[Group], keys: set[str]) -> list[Group]:
    return [rest for group in groups if (rest := group.without(keys)).members]
