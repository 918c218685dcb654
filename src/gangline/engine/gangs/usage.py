"""What our running pods use, by the queue, priority and protection of their gangs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gangline.model.gangs import Gang
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.resources import Requests, add_to

ChargedPod = tuple[Pod, Requests]  # a pod, and what its queue is charged for it

_MAX_RESOURCES = 32


@dataclass(slots=True)
class Usage:
    """The running gangs that share a queue, a priority and a protection."""

    use: dict[str, int] = field(default_factory=dict)  # the sum of their charges
    gangs: dict[GangId, list[ChargedPod]] = field(default_factory=dict)
    by_user: dict[str, dict[str, int]] = field(default_factory=dict)  # likewise, if each user has a limit
    _by_node: dict[str, dict[str, int]] = field(default_factory=dict)  # only what has been asked for

    def by_node(self, resource: str) -> dict[str, int]:
        """Their requests for a resource on each node."""
        if resource not in self._by_node:
            if len(self._by_node) >= _MAX_RESOURCES:
                self._by_node.clear()
            self._by_node[resource] = {}
            self._count_by_node(resource, (pod for pods in self.gangs.values() for pod in pods), 1)
        return self._by_node[resource]

    def count(self, pods: list[ChargedPod], user: str, times: int) -> None:
        for _, charge in pods:
            add_to(self.use, charge, times)
            if user:
                add_for(self.by_user, user, charge, times)
        for resource in self._by_node:
            self._count_by_node(resource, pods, times)

    def _count_by_node(self, resource: str, pods: Iterable[ChargedPod], times: int) -> None:
        amounts = self._by_node[resource]
        for pod, _ in pods:
            if total := amounts.pop(pod.node, 0) + times * dict(pod.spec.requests).get(resource, 0):
                amounts[pod.node] = total


def add_for(by_user: dict[str, dict[str, int]], user: str, charge: Iterable[tuple[str, int]], times: int) -> None:
    """Adds to one user's sums. A user who has nothing left is dropped."""
    add_to(by_user.setdefault(user, {}), charge, times)
    if not any(by_user[user].values()):
        del by_user[user]


class UsageByQueue:
    """Each queue's running gangs, by the name that they give, whether or not such a queue exists."""

    def __init__(self) -> None:
        self.by_queue: dict[str, dict[tuple[int, Protection], Usage]] = {}

    def add(self, gang: Gang, pods: list[ChargedPod]) -> None:
        if pods:
            usages, key = self.by_queue.setdefault(gang.queue, {}), (gang.priority, gang.protection)
            usage = usages[key] = usages.get(key) or Usage()
            usage.gangs[gang.id] = pods
            usage.count(pods, gang.limited_user, 1)

    def remove(self, gang: Gang) -> None:
        usages, key = self.by_queue.get(gang.queue, {}), (gang.priority, gang.protection)
        if (usage := usages.get(key)) and (pods := usage.gangs.pop(gang.id, None)):
            usage.count(pods, gang.limited_user, -1)
            if not usage.gangs:
                del usages[key]
            if not usages:
                del self.by_queue[gang.queue]
