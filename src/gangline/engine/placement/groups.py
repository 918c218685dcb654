"""Members that are interchangeable, and the way back from nodes for a group to nodes for its pods."""

from collections import Counter, deque
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from gangline.engine.ledger import Ledger
from gangline.engine.scores.packing import gpus_in
from gangline.engine.shapes import Shape
from gangline.model.pods import Pod
from gangline.model.resources import CPU, MEMORY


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


def group_members(ledger: Ledger, members: Iterable[Pod]) -> list[Group]:
    """Within a priority the largest shape comes first, since smaller ones fit into what it leaves."""
    by_kind: dict[tuple[Shape, str], list[Pod]] = {}
    for pod in members:
        by_kind.setdefault((ledger.shape_of(pod), pod.membership.role), []).append(pod)
    groups = [Group(shape, role, pods) for (shape, role), pods in by_kind.items()]

    def size(group: Group) -> tuple[int, ...]:
        asked = dict(group.shape.requests)
        gpus = gpus_in(group.shape.requests, ledger.nodes)
        return group.members[0].priority, gpus, asked.get(CPU, 0), asked.get(MEMORY, 0)

    return sorted(groups, key=size, reverse=True) if len(groups) > 1 else groups
