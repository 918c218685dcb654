"""The ledger as a mirror of the cluster, with our own unfinished binds laid over it."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.ledger import Ledger
from gangline.formats import wire
from gangline.formats.kinds import pod_path
from gangline.model.cluster import ClusterObject
from gangline.model.nodes import Node
from gangline.model.pods import FIELD_MANAGER, Pod


class Report(NamedTuple):
    """What a pod's status says about its scheduling."""

    reason: str = ""
    message: str = ""
    nominated: str = ""


@dataclass(slots=True)
class WaitingPod:
    """One of our pods that the API server last showed unbound."""

    pod: Pod
    version: str
    reported: Report
    wanted: Report | None = None
    status_written: float = -math.inf
    status_barred_until: float = 0
    assumed_on: str = ""  # the node whose room it holds while its bind is under way
    assumed_at: float = 0
    set_aside: bool = False  # kept from the engine, while its bind backs off
    failed_binds: int = 0

    @property
    def path(self) -> str:
        return pod_path(self.pod)


class Mirror:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.waiting: dict[str, WaitingPod] = {}
        self.changed = asyncio.Event()
        self.out_of_sync: set[str] = set()  # kinds that are half read or unwatched; no pass may run on that
        self._condemned: dict[str, tuple[Pod, float]] = {}  # victims as the server last showed them, and since when
        self.marked: dict[str, str] = {}  # running pods that show our DisruptionTarget, with their versions
        self.disturbances = 0
        self._disturbed: dict[str, int] = {}

    def set_in_sync(self, kind: str, in_sync: bool) -> None:
        if not in_sync:
            self.out_of_sync.add(kind)
        elif kind in self.out_of_sync:
            self.out_of_sync.remove(kind)
            self.changed.set()

    def put(self, item: ClusterObject) -> None:
        if self.ledger.put(item):
            self.changed.set()
            if isinstance(item, Node):
                self._disturb(item.name)

    def disturbed_since(self, count: int, node: str) -> bool:
        """Whether the node has changed, or has had room taken that we did not plan for."""
        return self._disturbed.get(node, 0) > count

    def forget_disturbances(self) -> None:
        self._disturbed.clear()

    def _disturb(self, node: str) -> None:
        self.disturbances += 1
        self._disturbed[node] = self.disturbances

    def put_pod(self, pod: Pod, source: wire.Pod) -> None:
        self.marked.pop(pod.key, None)
        if pod.condemned and pod.occupies and pod.deleted is None and self.ledger.is_ours(pod):
            self.marked[pod.key] = source.metadata.resource_version
            self.changed.set()
        if not (pod.waits and self.ledger.is_ours(pod)):
            known = self.ledger.pods.get(pod.key)
            if pod.occupies and not (known and (known.node, known.needs) == (pod.node, pod.needs)):
                self._disturb(pod.node)
            self.waiting.pop(pod.key, None)
            victim, since = self._condemned.pop(pod.key, (None, 0))
            if victim and victim.uid == pod.uid and pod.occupies and pod.deleted is None:
                self.condemn(pod, since)
            else:
                self.put(pod)
            return
        version, condition = source.metadata.resource_version, source.status.condition("PodScheduled")
        unscheduled = condition if condition and condition.status == "False" else wire.Condition()
        reported = Report(unscheduled.reason, unscheduled.message, pod.nominated)
        self._condemned.pop(pod.key, None)
        waiting = self.waiting.get(pod.key)
        if waiting is None or waiting.pod.uid != pod.uid:
            waiting = self.waiting[pod.key] = WaitingPod(pod, version, reported)
        waiting.pod, waiting.version, waiting.reported = pod, version, reported
        self._show(waiting)

    def remove(self, kind: type[ClusterObject], key: str) -> None:
        if kind is Pod:
            self.waiting.pop(key, None)
            self._condemned.pop(key, None)
            self.marked.pop(key, None)
        elif kind is Node:
            self._disturb(key)
        if self.ledger.remove(kind, key):
            self.changed.set()

    def is_current(self, waiting: WaitingPod) -> bool:
        """False once the watch has shown the pod bound, deleted or made anew."""
        return self.waiting.get(waiting.pod.key) is waiting

    def condemn(self, pod: Pod, since: float | None = None) -> None:
        """Counts a victim as terminating, until the watch shows that it is."""
        since = since or time.time()
        self._condemned[pod.key] = pod, since
        self.put(replace(pod, deleted=since))

    def is_condemned(self, pod: Pod) -> bool:
        return pod.key in self._condemned and self._condemned[pod.key][0].uid == pod.uid

    def pardon(self, pod: Pod) -> None:
        if self.is_condemned(pod):
            self.put(self._condemned.pop(pod.key)[0])

    def want(self, waiting: WaitingPod, report: Report) -> None:
        """A nomination holds from when it is planned, not from when it has been written."""
        before, waiting.wanted = waiting.wanted, report
        if report.nominated != (before.nominated if before else waiting.pod.nominated):
            self._show(waiting)

    def assume(self, waiting: WaitingPod, node: str) -> None:
        self._override(waiting, node, set_aside=False)

    def set_aside(self, waiting: WaitingPod) -> None:
        self._override(waiting, "", set_aside=True)

    def restore(self, waiting: WaitingPod) -> None:
        self._override(waiting, "", set_aside=False)

    def _override(self, waiting: WaitingPod, node: str, set_aside: bool) -> None:
        if self.is_current(waiting):
            waiting.assumed_on, waiting.assumed_at, waiting.set_aside = node, time.time(), set_aside
            self._show(waiting)

    def _show(self, waiting: WaitingPod) -> None:
        if waiting.assumed_on:
            self.put(
                replace(waiting.pod, node=waiting.assumed_on, started=waiting.assumed_at, nominated="", nominated_by="")
            )
        elif not waiting.set_aside:
            node = waiting.wanted.nominated if waiting.wanted else ""
            is_unwritten = node and node != waiting.pod.nominated
            self.put(replace(waiting.pod, nominated=node, nominated_by=FIELD_MANAGER) if is_unwritten else waiting.pod)
        elif self.ledger.remove(Pod, waiting.pod.key):
            self.changed.set()
