"""Members that are interchangeable, and the way back from nodes for a group to nodes for its pods."""

from collections import Counter, deque
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import Ledger
from gangline.engine.placement.domains import network_order
from gangline.engine.plugins.packing import gpus_in
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum
from gangline.model.pods import Pod
from gangline.model.resources import CPU, MEMORY, add_to


@dataclass(slots=True, eq=False)
class Group:
    shape: Shape
    role: str
    members: list[Pod]

    def without(self, keys: Container[str]) -> "Group":
        return Group(self.shape, self.role, [pod for pod in self.members if pod.key not in keys])

    def assign(self, rows: list[int], hinted: Mapping[str, int]) -> list[Pod]:
        """A member for each row: one that names that node if there is one, else the next in order."""
        if not hinted:
            return self.members[: len(rows)]
        unclaimed = Counter(rows)
        claims: dict[int, deque[Pod]] = {}
        others: deque[Pod] = deque()
        for pod in self.members:
            row = hinted.get(pod.key, -1)
            if unclaimed[row]:
                unclaimed[row] -= 1
                claims.setdefault(row, deque()).append(pod)
            else:
                others.append(pod)
        return [(claims.get(row) or others).popleft() for row in rows]


Spots = list[tuple[Group, list[int]]]  # node rows for members of each group, in an order in which they are valid


def seats_for(spots: Spots, hinted: Mapping[str, int], ledger: Ledger) -> list[tuple[Pod, int]]:
    members = {group: iter(group.assign(theirs, hinted)) for group, theirs in _by_group(spots).items()}
    seats = [(next(members[group]), row) for group, theirs in spots for row in theirs]
    if len(seats) > 1 and any(group.members[0].rank for group in members):
        _line_up(seats, [group.shape for group, theirs in spots for _ in theirs], hinted, ledger)
    return seats


def _line_up(seats: list[tuple[Pod, int]], shapes: list[Shape], hinted: Mapping[str, int], ledger: Ledger) -> None:
    """Like members swap nodes, so that neighbouring ranks get neighbouring ones. A nominee keeps its own."""
    alike: dict[Shape, list[int]] = {}
    for index, (pod, row) in enumerate(seats):
        if pod.rank and hinted.get(pod.key) != row:
            alike.setdefault(shapes[index], []).append(index)
    for shape, indexes in alike.items():
        keys = (key for bond in shape.bonds for key in (*bond.preferred, bond.required) if key)
        order = network_order(ledger.nodes, (*keys, *ledger.settings.topology))
        by_rank = sorted((seats[index][0] for index in indexes), key=attrgetter("rank"))
        for pod, position in zip(
            by_rank, order[[seats[i][1] for i in indexes]].argsort(kind="stable").tolist(), strict=True
        ):
            seats[indexes[position]] = pod, seats[indexes[position]][1]


def as_hints(spots: Spots, size: int) -> dict[Group, Ints]:
    """For each group, how many members are meant for each node."""
    return {group: np.bincount(np.array(rows, np.int64), minlength=size) for group, rows in _by_group(spots).items()}


def _by_group(spots: Spots) -> dict[Group, list[int]]:
    rows: dict[Group, list[int]] = {}
    for group, theirs in spots:
        rows.setdefault(group, []).extend(theirs)
    return rows


def outline(groups: Iterable[Group]) -> Hashable:
    """Equal for members that no placement can tell apart."""
    return tuple((group.shape, group.role, len(group.members)) for group in groups)


def all_of(groups: Iterable[Group]) -> Minimum:
    return Minimum(sum(len(group.members) for group in groups))


def total_of(groups: Iterable[Group]) -> dict[str, int]:
    total: dict[str, int] = {}
    for group in groups:
        add_to(total, group.shape.requests, len(group.members))
    return total


def selections(groups: Sequence[Group], minimum: Minimum, hinted: Container[str]) -> Iterator[list[Group]]:
    """Each choice of just enough members for the minimum. Those with most of the smallest shapes come first."""
    if sum(len(group.members) for group in groups) == minimum.total:
        yield list(groups)
        return
    ordered = [sorted(group.members, key=lambda pod: pod.key not in hinted) for group in groups]
    stack: list[tuple[int, ...]] = [()]  # counts, from the last group backwards
    while stack:
        counts = stack.pop()
        rest, chosen = groups[: len(groups) - len(counts)], list(zip(groups[::-1], counts, strict=False))
        left = minimum.total - sum(counts)
        lacking = {role: count - sum(n for g, n in chosen if g.role == role) for role, count in minimum.roles}
        if sum(max(count, 0) for count in lacking.values()) > left or sum(len(g.members) for g in rest) < left:
            continue
        if any(count > sum(len(g.members) for g in rest if g.role == role) for role, count in lacking.items()):
            continue
        if rest:
            stack += [(*counts, count) for count in range(min(len(rest[-1].members), left) + 1)]
        else:
            yield [
                Group(g.shape, g.role, pods[:n]) for g, pods, n in zip(groups, ordered, counts[::-1], strict=True) if n
            ]


def group_members(ledger: Ledger, members: Iterable[Pod]) -> list[Group]:
    """Within a priority the largest shape comes first, since smaller ones fit into what it leaves."""
    by_kind: dict[tuple[Shape, str], list[Pod]] = {}
    for pod in members:
        by_kind.setdefault((ledger.shape_of(pod), pod.membership.role), []).append(pod)
    groups = [Group(shape, role, pods) for (shape, role), pods in by_kind.items()]

    def size(group: Group) -> tuple[int, ...]:
        asked = group.shape.amounts
        gpus = gpus_in(group.shape.requests, ledger.nodes)
        return group.members[0].priority, gpus, asked.get(CPU, 0), asked.get(MEMORY, 0)

    return sorted(groups, key=size, reverse=True) if len(groups) > 1 else groups
