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
    left, lacking, in_all, by_role = minimum.total, Counter(dict(minimum.roles)), 0, Counter[str]()
    before = []  # for each set, the members of those before it: all, and those of its role
    for pod_set in pod_sets:
        before.append((in_all, by_role[pod_set.role]))
        in_all, by_role[pod_set.role] = in_all + pod_set.count, by_role[pod_set.role] + pod_set.count
    for_roles = (+lacking).total()
    if not for_roles <= left <= in_all or lacking - by_role:
        return
    counts, fewest = [0] * len(pod_sets), [0] * len(pod_sets)

    def set_count(index: int, count: int) -> None:
        nonlocal left, for_roles
        role, more = pod_sets[index].role, count - counts[index]
        for_roles += max(lacking[role] - more, 0) - max(lacking[role], 0)
        left, lacking[role], counts[index] = left - more, lacking[role] - more, count

    chosen = len(pod_sets)  # the sets from here on have their counts
    while True:
        for index in reversed(range(chosen)):
            own, (others, of_its_role) = max(lacking[pod_sets[index].role], 0), before[index]
            fewest[index] = max(left - others, own - of_its_role, 0)
            set_count(index, min(pod_sets[index].count, left - for_roles + own))
        yield tuple(each.of_size(count) for each, count in zip(pod_sets, counts, strict=True) if count)
        for chosen in range(len(pod_sets)):
            if counts[chosen] > fewest[chosen]:
                set_count(chosen, counts[chosen] - 1)
                break
            set_count(chosen, 0)
        else:
            return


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
