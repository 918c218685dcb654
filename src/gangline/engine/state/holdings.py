"""What our running pods hold, by the queue, priority and protection of their gangs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gangline.model.gangs import Gang
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.resources import add_to


@dataclass(slots=True)
class Holding:
    use: dict[str, int] = field(default_factory=dict)
    gangs: dict[GangId, list[Pod]] = field(default_factory=dict)
    _by_node: dict[str, dict[str, int]] = field(default_factory=dict)  # only for resources that were asked about

    def by_node(self, resource: str) -> dict[str, int]:
        if resource not in self._by_node:
            self._by_node[resource] = {}
            self._spread(resource, (pod for pods in self.gangs.values() for pod in pods), +1)
        return self._by_node[resource]

    def count(self, pods: list[Pod], sign: int) -> None:
        for pod in pods:
            add_to(self.use, pod.needs.requests, sign)
        for resource in self._by_node:
            self._spread(resource, pods, sign)

    def _spread(self, resource: str, pods: Iterable[Pod], sign: int) -> None:
        amounts = self._by_node[resource]
        for pod in pods:
            for name, amount in pod.needs.requests:
                if name == resource and (total := amounts.pop(pod.node, 0) + sign * amount):
                    amounts[pod.node] = total


class Holdings:
    def __init__(self) -> None:
        self.by_queue: dict[str, dict[tuple[int, Protection], Holding]] = {}

    def add(self, gang: Gang, pods: list[Pod]) -> None:
        if pods:
            holdings, standing = self.by_queue.setdefault(gang.queue, {}), (gang.priority, gang.shield)
            holding = holdings[standing] = holdings.get(standing) or Holding()
            holding.gangs[gang.id] = pods
            holding.count(pods, +1)

    def remove(self, gang: Gang) -> None:
        holdings, standing = self.by_queue.get(gang.queue, {}), (gang.priority, gang.shield)
        if (holding := holdings.get(standing)) and (pods := holding.gangs.pop(gang.id, None)):
            holding.count(pods, -1)
            if not holding.gangs:
                del holdings[standing]
            if not holdings:
                del self.by_queue[gang.queue]
