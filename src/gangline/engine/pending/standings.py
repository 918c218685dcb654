"""The queues' figures as values that can be kept, to tell whether any that a refusal rested on has moved."""

from collections.abc import Callable, Iterable, Mapping

from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree


class Standings:
    """The figures during one pass. Those of a queue are copied once for each time that they change."""

    def __init__(self, quota: QuotaTree, revisions: Mapping[QuotaNode, int]) -> None:
        """`revisions` counts the changes to each leaf's running gangs, which need not move a figure."""
        self._quota, self._revisions, self._changes = quota, revisions, quota.changes.reader()
        self._of_queue: dict[QuotaNode, object] = {}
        self._of_many: dict[str, object] = {}

    def of_path(self, leaf: QuotaNode) -> object:
        self._catch_up()
        return self._of(leaf.path)

    def of_borrowers(self) -> object:
        return self._shared("borrowers", lambda: (queue for leaf in self._quota.borrowers for queue in leaf.path))

    def of_all(self) -> object:
        return self._shared("all", self._quota.hierarchy.walk)

    def _shared(self, name: str, queues: Callable[[], Iterable[QuotaNode]]) -> object:
        self._catch_up()
        if name not in self._of_many:
            self._of_many[name] = self._of(queues())
        return self._of_many[name]

    def _of(self, queues: Iterable[QuotaNode]) -> dict[QuotaNode, object]:
        known = self._of_queue
        return {queue: known.get(queue) or self._copy(queue) for queue in queues}

    def _copy(self, queue: QuotaNode) -> object:
        self._of_queue[queue] = _copy_of(queue), self._revisions.get(queue, 0)
        return self._of_queue[queue]

    def _catch_up(self) -> None:
        for queue in self._changes.take():
            self._of_queue.pop(queue, None)
            self._of_many.clear()


class MovedQueues:
    """Tells which queues' figures differ from the last time. A pass counts many afresh, to the same sums."""

    def __init__(self) -> None:
        self._figures: dict[QuotaNode, object] = {}

    def among(self, queues: Iterable[QuotaNode]) -> set[QuotaNode]:
        """It must be given every queue that may have moved."""
        moved = {queue for queue in set(queues) if _figures_of(queue) != self._figures.get(queue)}
        self._figures.update((queue, _copy_of(queue)) for queue in moved)
        return moved


def _figures_of(queue: QuotaNode) -> object:
    return queue.use, queue.protected_use, queue.use_by_priority, queue.use_by_user, queue.share


def _copy_of(queue: QuotaNode) -> object:
    by_priority = {priority: use.copy() for priority, use in queue.use_by_priority.items()}
    by_user = {user: use.copy() for user, use in queue.use_by_user.items()}
    return queue.use.copy(), queue.protected_use.copy(), by_priority, by_user, queue.share.copy()
