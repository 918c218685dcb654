"""What a live scheduler knew at a pass that no object can say. Pods are `namespace/name`."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_time
from gangline.formats.snapshots.trimming import NOT_KEPT
from gangline.model.bind_failures import with_bind_failure
from gangline.model.cluster import ClusterObject, PastRejections
from gangline.model.plans import Feedback
from gangline.model.pods import Pod
from gangline.model.reasons import Blocker, SchedulerError, WaitingForGroup


class Memory(wire.Wire):
    """A snapshot's `memory`. The names of its fields are keys of the format, so they must not change."""

    barred_takers: list[str] = []  # a member of each gang, since what ties a gang together is no part of the format
    refused_victims: list[str] = []
    shunned_nodes: list[str] = []
    binding: list[str] = []
    evicted_lately: wire.Count = 0
    backing_off: list[str] = []
    awaiting_group: list[str] = []
    refused_on: dict[str, list[str]] = {}
    rejections: dict[str, list[str]] = {}  # by node: when its kubelet rejected pods that have since been deleted
    rejected_namespaces: dict[str, list[str]] = {}  # by node: of each of those pods

    def feedback(self, pods: Mapping[str, Pod]) -> Feedback:
        """The memory as feedback for a pass. `pods` must be as grouped, since their gangs are read."""
        return Feedback(
            frozenset(pods[key].membership.gang for key in self.barred_takers if key in pods),
            frozenset(self.refused_victims),
            frozenset(self.shunned_nodes),
            frozenset(self.binding),
            self.evicted_lately,
        )

    def pods_with_bind_failures(self, objects: Mapping[tuple[type, str], ClusterObject]) -> Iterator[Pod]:
        """The waiting pods whose binds had failed, with what that left on them."""
        blockers: dict[str, Blocker] = dict.fromkeys(self.backing_off, SchedulerError(NOT_KEPT))
        blockers |= dict.fromkeys(self.awaiting_group, WaitingForGroup())
        for key in blockers.keys() | self.refused_on.keys():
            if isinstance(pod := objects.get((Pod, key)), Pod) and pod.waits:
                yield with_bind_failure(pod, blockers.get(key), tuple(self.refused_on.get(key, ())))

    def past_rejections(self) -> list[PastRejections]:
        return [
            PastRejections(node, tuple(map(parse_time, times)), tuple(self.rejected_namespaces.get(node, ())))
            for node, times in self.rejections.items()
        ]

    def settled(self) -> "Memory":
        """The memory as it will be once every bind has arrived."""
        return replace(self, binding=[])
