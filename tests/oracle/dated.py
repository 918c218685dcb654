"""What Reservations close, to whom and when, by docs/guides/calendar.md."""

import math
from collections.abc import Iterable, Mapping

from gangline.model.dated import DatedReservation
from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.queues import Queue
from gangline.model.settings import Settings
from tests.oracle import require
from tests.oracle.filters import matches


class Dates:
    """The reservations that have not ended. Each must record its nodes, which are checked but not chosen here."""

    def __init__(
        self,
        reservations: Iterable[DatedReservation],
        nodes: Mapping[str, Node],
        queues: Iterable[Queue],
        settings: Settings,
        time: float,
    ) -> None:
        self._time, self._horizon = time, settings.reserve_horizon
        self._parents = {queue.name: queue.parent for queue in queues}
        self.coming = [each for each in reservations if time < each.end]
        self.active = [each for each in self.coming if each.start <= time]
        for each in self.coming:
            selected = {n for n, node in nodes.items() if matches((*settings.pool, *each.selector), node.labels)}
            others = [
                x for x in self.coming if x is not each and x.queues and x.start < each.end and each.start < x.end
            ]
            taken = {node for other in others if each.queues for node in other.nodes}
            require(each.nodes <= selected, f"{each.name} has nodes that it does not select")
            require(not each.nodes & taken, f"{each.name} has nodes that another reservation has at the same time")
            if each.gpus is None:
                taken |= {node for other in others for node in other.nodes}
                require(selected <= each.nodes | taken, f"{each.name} lacks nodes that it selects")

    def lists(self, reservation: DatedReservation, queue: str) -> bool:
        """Whether it names this queue, or one above it."""
        for _ in range(33):
            if queue and queue in reservation.queues:
                return True
            queue = self._parents.get(queue, "")
        return False

    def is_reserved_for(self, queue: str, node: str) -> bool:
        return any(node in each.nodes and self.lists(each, queue) for each in self.active)

    def is_set_aside(self, node: str) -> bool:
        return any(node in each.nodes for each in self.active)

    def keeps_out(self, pod: Pod, queue: str, node: str) -> bool:
        """Whether this pod may not start on the node now."""
        own_ends = [each.end for each in self.active if node in each.nodes and self.lists(each, queue)]
        for each in (each for each in self.coming if node in each.nodes and not self.lists(each, queue)):
            if each.start <= self._time:
                return True
            if pod.policy.runtime < math.inf:
                if self._time + pod.policy.runtime > each.start:
                    return True
            elif each.start - self._time <= self._horizon and not any(end <= each.start for end in own_ends):
                return True
        return False
