"""Members that are interchangeable, and the way back from nodes for a group to nodes for its pods."""

from collections import Counter, deque
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.domains import network_order
from gangline.engine.plugins.packing import gpus_in
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum
from gangline.model.pods import Pod
from gangline.model.resources import CPU, MEMORY, add_to


@dataclass(slots=True, eq=False)
class PodSet:
    shape: Shape
    role: str
    members: list[Pod]

    def without(self, keys: Container[str]) -> "PodSet":
        return PodSet(self.shape, self.role, [pod for pod in self.members if pod.key not in keys])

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


Spots = list[tuple[PodSet, list[int]]]  # node rows for members of each group, in an order in which they are valid


def seats_for(spots: Spots, hinted: Mapping[str, int], cluster: ClusterState) -> list[tuple[Pod, int]]:
    members = {pod_set: iter(pod_set.assign(theirs, hinted)) for pod_set, theirs in _by_group(spots).items()}
    seats = [(next(members[pod_set]), row) for pod_set, theirs in spots for row in theirs]
    if len(seats) > 1 and any(pod_set.members[0].rank for pod_set in members):
        _line_up(seats, [pod_set.shape for pod_set, theirs in spots for _ in theirs], hinted, cluster)
    return seats


def _line_up(
    seats: list[tuple[Pod, int]], shapes: list[Shape], hinted: Mapping[str, int], cluster: ClusterState
) -> None:
    """Like members swap nodes, so that neighbouring ranks get neighbouring ones. A nominee keeps its own."""
    alike: dict[Shape, list[int]] = {}
    for index, (pod, row) in enumerate(seats):
        if pod.rank and hinted.get(pod.key) != row:
            alike.setdefault(shapes[index], []).append(index)
    for shape, indexes in alike.items():
        keys = (
            key
            for constraint in shape.topology_constraints
            for key in (*constraint.preferred, constraint.required)
            if key
        )
        order = network_order(cluster.nodes, (*keys, *cluster.settings.topology))
        by_rank = sorted((seats[index][0] for index in indexes), key=attrgetter("rank"))
        for pod, position in zip(
            by_rank, order[[seats[i][1] for i in indexes]].argsort(kind="stable").tolist(), strict=True
        ):
            seats[indexes[position]] = pod, seats[indexes[position]][1]


def as_hints(spots: Spots, size: int) -> dict[PodSet, Ints]:
    """For each group, how many members are meant for each node."""
    return {
        pod_set: np.bincount(np.array(rows, np.int64), minlength=size) for pod_set, rows in _by_group(spots).items()
    }


def _by_group(spots: Spots) -> dict[PodSet, list[int]]:
    rows: dict[PodSet, list[int]] = {}
    for pod_set, theirs in spots:
        rows.setdefault(pod_set, []).extend(theirs)
    return rows


def outline(pod_sets: Iterable[PodSet]) -> Hashable:
    """Equal for members that no placement can tell apart."""
    return tuple((pod_set.shape, pod_set.role, len(pod_set.members)) for pod_set in pod_sets)


def all_of(pod_sets: Iterable[PodSet]) -> Minimum:
    return Minimum(sum(len(pod_set.members) for pod_set in pod_sets))


def total_of(pod_sets: Iterable[PodSet]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod_set in pod_sets:
        add_to(total, pod_set.shape.requests, len(pod_set.members))
    return total


def selections(pod_sets: Sequence[PodSet], minimum: Minimum, hinted: Container[str]) -> Iterator[list[PodSet]]:
    """Each choice of just enough members for the minimum. Those with most of the smallest shapes come first."""
    if sum(len(pod_set.members) for pod_set in pod_sets) == minimum.total:
        yield list(pod_sets)
        return
    ordered = [sorted(pod_set.members, key=lambda pod: pod.key not in hinted) for pod_set in pod_sets]
    stack: list[tuple[int, ...]] = [()]  # counts, from the last group backwards
    while stack:
        counts = stack.pop()
        rest, chosen = pod_sets[: len(pod_sets) - len(counts)], list(zip(pod_sets[::-1], counts, strict=False))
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
                PodSet(g.shape, g.role, pods[:n])
                for g, pods, n in zip(pod_sets, ordered, counts[::-1], strict=True)
                if n
            ]


def group_members(cluster: ClusterState, members: Iterable[Pod]) -> list[PodSet]:
    """Within a priority the largest shape comes first, since smaller ones fit into what it leaves."""
    by_kind: dict[tuple[Shape, str], list[Pod]] = {}
    for pod in members:
        by_kind.setdefault((cluster.shape_of(pod), pod.membership.role), []).append(pod)
    pod_sets = [PodSet(shape, role, pods) for (shape, role), pods in by_kind.items()]

    def size(pod_set: PodSet) -> tuple[int, ...]:
        asked = pod_set.shape.amounts
        gpus = gpus_in(pod_set.shape.requests, cluster.nodes)
        return pod_set.members[0].priority, gpus, asked.get(CPU, 0), asked.get(MEMORY, 0)

    return sorted(pod_sets, key=size, reverse=True) if len(pod_sets) > 1 else pod_sets
