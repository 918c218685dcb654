"""Which members of a gang make its minimum, and which pod gets which of the nodes that a search chose for its set."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter

import numpy as np

from gangline.engine.cluster.request import GangRequest, Members, PodSet, count_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import Transaction
from gangline.engine.placement.domains import network_order
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum
from gangline.model.pods import Pod

# A gang with elastic pods of several shapes can make its minimum in many ways. Quota and victims are judged for so
# many.
_MAX_SELECTIONS = 16

Selection = tuple[PodSet, ...]  # just enough members for a minimum
NodeChoices = list[tuple[PodSet, list[int]]]  # node rows for members of each set, in an order in which they are valid
Hints = dict[PodSet, Ints]  # for each set, how many members should be tried first on each node


def selections(pod_sets: Sequence[PodSet], minimum: Minimum) -> Iterator[Selection]:
    """Each choice of just enough members for the minimum. Those with most of the smallest shapes come first."""
    if count_of(pod_sets) == minimum.total:
        yield tuple(pod_sets)
        return
    stack: list[tuple[int, ...]] = [()]  # counts, from the last set backwards
    while stack:
        counts = stack.pop()
        rest, chosen = pod_sets[: len(pod_sets) - len(counts)], list(zip(pod_sets[::-1], counts, strict=False))
        left = minimum.total - sum(counts)
        lacking = {role: count - sum(n for each, n in chosen if each.role == role) for role, count in minimum.roles}
        if sum(max(count, 0) for count in lacking.values()) > left or count_of(rest) < left:
            continue
        if any(count > count_of(each for each in rest if each.role == role) for role, count in lacking.items()):
            continue
        if rest:
            stack += [(*counts, count) for count in range(min(rest[-1].count, left) + 1)]
        else:
            yield tuple(each.of_size(n) for each, n in zip(pod_sets, counts[::-1], strict=True) if n)


def selections_of(request: GangRequest) -> Iterator[Selection]:
    """The choices of members that victims are sought for. Elastic pods evict one at a time."""
    return islice(selections(request.pod_sets, Minimum(1) if request.is_elastic else request.missing), _MAX_SELECTIONS)


def as_hints(choices: NodeChoices, size: int) -> Hints:
    return {
        pod_set: np.bincount(np.array(rows, np.int64), minlength=size) for pod_set, rows in _by_set(choices).items()
    }


def pods_for(rows: list[int], pods: list[Pod], nominated: Mapping[str, int]) -> list[Pod]:
    """A pod for each row: one that is nominated to that node if there is one, else the next in order."""
    if not nominated:
        return pods[: len(rows)]
    untaken = Counter(rows)
    nominees: dict[int, deque[Pod]] = {}
    others: deque[Pod] = deque()
    for pod in pods:
        row = nominated.get(pod.key, -1)
        if untaken[row]:
            untaken[row] -= 1
            nominees.setdefault(row, deque()).append(pod)
        else:
            others.append(pod)
    return [(nominees.get(row) or others).popleft() for row in rows]


def match_pods(
    transaction: Transaction, choices: NodeChoices, members: Members, nominated: Mapping[str, int]
) -> list[tuple[Pod, Shape, int]]:
    """Each pod that is placed, with its shape and its node's row, in the order of the choices."""
    pods = {each: iter(pods_for(rows, members[each], nominated)) for each, rows in _by_set(choices).items()}
    matches = [(next(pods[each]), each.shape, row) for each, rows in choices for row in rows]
    if len(matches) > 1 and any(members[each][0].rank for each in pods):
        _order_by_rank(transaction, matches, nominated)
    return matches


def _order_by_rank(
    transaction: Transaction, matches: list[tuple[Pod, Shape, int]], nominated: Mapping[str, int]
) -> None:
    """Lets like members swap nodes, so that neighbouring ranks get neighbouring ones. A nominee keeps its own."""
    alike: dict[Shape, list[int]] = {}
    for index, (pod, shape, row) in enumerate(matches):
        if pod.rank and nominated.get(pod.key) != row:
            alike.setdefault(shape, []).append(index)
    for shape, indexes in alike.items():
        keys = (key for each in shape.topology_constraints for key in (*each.preferred, each.required) if key)
        order = network_order(transaction.nodes, (*keys, *transaction.settings.topology))
        by_rank = sorted((matches[index][0] for index in indexes), key=attrgetter("rank"))
        rows = [matches[index][2] for index in indexes]
        for pod, position in zip(by_rank, order[rows].argsort(kind="stable").tolist(), strict=True):
            matches[indexes[position]] = pod, shape, rows[position]


def _by_set(choices: NodeChoices) -> dict[PodSet, list[int]]:
    rows: dict[PodSet, list[int]] = {}
    for pod_set, theirs in choices:
        rows.setdefault(pod_set, []).extend(theirs)
    return rows
