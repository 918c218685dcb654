"""What a live scheduler knew at a pass that no object can say. Pods are `namespace/name`."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gangline.formats.kubernetes import wire
from gangline.formats.snapshots.trimming import NOT_KEPT
from gangline.model.bind_failures import with_bind_failure
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Feedback
from gangline.model.pods import Pod
from gangline.model.reasons import Blocker, SchedulerError, WaitingForGroup


class Memory(wire.Wire):
    barred_takers: list[str] = []  # a member of each gang, since what ties a gang together is no part of the format
    refused_victims: list[str] = []
    shunned_nodes: list[str] = []
    binding: list[str] = []
    evicted_lately: wire.Count = 0
    backing_off: list[str] = []
    awaiting_group: list[str] = []
    refused_on: dict[str, list[str]] = {}

    def restraints(self, pods: Mapping[str, Pod]) -> Feedback:
        """`pods` are as cast."""
        return Feedback(
            frozenset(pods[key].membership.gang for key in self.barred_takers if key in pods),
            frozenset(self.refused_victims),
            frozenset(self.shunned_nodes),
            frozenset(self.binding),
            self.evicted_lately,
        )

    def pods_set_back(self, objects: Mapping[tuple[type, str], ClusterObject]) -> Iterator[Pod]:
        setbacks: dict[str, Blocker] = dict.fromkeys(self.backing_off, SchedulerError(NOT_KEPT))
        setbacks |= dict.fromkeys(self.awaiting_group, WaitingForGroup())
        for key in setbacks.keys() | self.refused_on.keys():
            if isinstance(pod := objects.get((Pod, key)), Pod) and pod.waits:
                yield with_bind_failure(pod, setbacks.get(key), tuple(self.refused_on.get(key, ())))

    def settled(self) -> "Memory":
        """Once every bind has arrived."""
        return replace(self, binding=[])
