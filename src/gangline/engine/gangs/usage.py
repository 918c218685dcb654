"""What our running pods hold, by the queue, priority and protection of their gangs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gangline.model.gangs import Gang
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.resources import add_to

_Question = tuple[str, frozenset[str]]
_MAX_QUESTIONS = 32


@dataclass(slots=True)
class Usage:
    use: dict[str, int] = field(default_factory=dict)
    gangs: dict[GangId, list[Pod]] = field(default_factory=dict)
    _by_node: dict[_Question, dict[str, int]] = field(default_factory=dict)  # only what has been asked for

    def by_node(self, resource: str, without: frozenset[str] = frozenset()) -> dict[str, int]:
        """Of the pods that use none of the resources `without`."""
        if (question := (resource, without)) not in self._by_node:
            if len(self._by_node) >= _MAX_QUESTIONS:
                self._by_node.clear()
            self._by_node[question] = {}
            self._spread(question, (pod for pods in self.gangs.values() for pod in pods), +1)
        return self._by_node[question]

    def count(self, pods: list[Pod], sign: int) -> None:
        for pod in pods:
            add_to(self.use, pod.spec.requests, sign)
        for question in self._by_node:
            self._spread(question, pods, sign)

    def _spread(self, question: _Question, pods: Iterable[Pod], sign: int) -> None:
        (resource, without), amounts = question, self._by_node[question]
        for pod in pods:
            asked = dict(pod.spec.requests)
            if without.isdisjoint(asked) and (total := amounts.pop(pod.node, 0) + sign * asked.get(resource, 0)):
                amounts[pod.node] = total


class UsageByQueue:
    def __init__(self) -> None:
        self.by_queue: dict[str, dict[tuple[int, Protection], Usage]] = {}

    def add(self, gang: Gang, pods: list[Pod]) -> None:
        if pods:
            holdings, standing = self.by_queue.setdefault(gang.queue, {}), (gang.priority, gang.protection)
            holding = holdings[standing] = holdings.get(standing) or Usage()
            holding.gangs[gang.id] = pods
            holding.count(pods, +1)

    def remove(self, gang: Gang) -> None:
        holdings, standing = self.by_queue.get(gang.queue, {}), (gang.priority, gang.protection)
        if (holding := holdings.get(standing)) and (pods := holding.gangs.pop(gang.id, None)):
            holding.count(pods, -1)
            if not holding.gangs:
                del holdings[standing]
            if not holdings:
                del self.by_queue[gang.queue]
