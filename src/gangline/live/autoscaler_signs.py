"""What the watches show of the signs that we leave for autoscalers: placeholders, and marks on nodes."""

import asyncio
from typing import NamedTuple

from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.scale_ups import PLACEHOLDER_SCHEDULER
from gangline.model.reasons import Unschedulable

_OF_NODES = (keys.HELD_BY, *keys.NODE_MARKS)


class SeenPlaceholder(NamedTuple):
    """A placeholder of any scheduler's."""

    uid: str
    owner: str  # its label
    is_unschedulable: bool


class AutoscalerSigns:
    """These are all the record there is, so a new leader finds what an earlier one has left."""

    def __init__(self) -> None:
        self.placeholders: dict[str, SeenPlaceholder] = {}
        self.node_marks: dict[str, dict[str, str]] = {}  # the annotations that bear on scale-down, whoever wrote them
        self.listeners: list[asyncio.Event] = []  # each is set by any change

    def put_pod(self, key: str, pod: wire.Pod) -> None:
        if pod.spec.scheduler_name == PLACEHOLDER_SCHEDULER:
            condition = pod.status.condition("PodScheduled")
            is_unschedulable = condition is not None and condition.reason == Unschedulable.__name__
            owner = pod.metadata.labels.get(keys.PLACEHOLDER, "")
            self.placeholders[key] = SeenPlaceholder(pod.metadata.uid, owner, is_unschedulable)
            self._tell()

    def remove_pod(self, key: str) -> None:
        if self.placeholders.pop(key, None):
            self._tell()

    def put_node(self, node: wire.Metadata) -> None:
        marks = {key: node.annotations[key] for key in _OF_NODES if key in node.annotations}
        if marks != self.node_marks.get(node.name, {}):
            self.remove_node(node.name)
            self.node_marks |= {node.name: marks} if marks else {}
            self._tell()

    def remove_node(self, name: str) -> None:
        self.node_marks.pop(name, None)

    def _tell(self) -> None:
        for listener in self.listeners:
            listener.set()
