"""A gang's place in line, and how far it has got in this pass."""

import math
from collections.abc import Hashable, Iterable

from gangline.engine.ledger import Ledger
from gangline.engine.placement.groups import Group, group_members
from gangline.engine.placement.search import Outcome
from gangline.engine.transaction import Stage
from gangline.model.gangs import Gang
from gangline.model.pods import GangId, Pod


def place_in_line(gang: Gang) -> tuple[bool, int, float, GangId]:
    """A gang that is bound in part wastes what it holds, so it goes first. Then priority, age and name."""
    return not gang.part_bound, -gang.priority, gang.created, gang.id


class Turn:
    def __init__(self, ledger: Ledger, gang: Gang, place: int) -> None:
        self.gang, self.place = gang, place
        self.groups = group_members(ledger, gang.ready)  # the members that this pass has not bound
        self.is_sociable = any(group.shape.is_sociable for group in self.groups)
        self.stage: Stage | None = None if gang.missing.total else Stage.BIND  # what its minimum has reached
        self.outcome: Outcome | None = None  # of the last search for its minimum
        self.displaced = False  # some room that was held for it has been taken
        self.nominated_minimum: set[str] = set()
        self.minimum_tried: Hashable = None
        self.spares_tried: Hashable = None

    def rank_of(self, pod: Pod) -> float:
        """Room held for a gang that goes first, whatever its priority, must not be taken by one behind it."""
        return math.inf if self.gang.part_bound and self.groups and not pod.gates else self.gang.priority

    def waiting(self) -> list[Pod]:
        return [pod for group in self.groups for pod in group.members]

    def spares(self) -> list[Group]:
        """In the order of their first members, not by size: no spare needs another."""
        groups = without(self.groups, self.nominated_minimum)
        if len(groups) > 1:
            position = {pod.key: index for index, pod in enumerate(self.gang.ready)}
            groups.sort(key=lambda group: position[group.members[0].key])
        return groups

    def demand(self) -> Hashable:
        """Equal for gangs that no placement can tell apart."""
        return outline(self.groups), self.gang.missing


def outline(groups: Iterable[Group]) -> Hashable:
    return tuple((group.shape, group.role, len(group.members)) for group in groups)


def without(groups: Iterable[Group], keys: set[str]) -> list[Group]:
    return [rest for group in groups if (rest := group.without(keys)).members]
