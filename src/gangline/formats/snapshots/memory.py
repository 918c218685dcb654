"""What a live scheduler knew at a pass that no object can say. Pods are `namespace/name`."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_time
from gangline.formats.snapshots.trimming import NOT_KEPT
from gangline.model.bind_failures import with_bind_failure
from gangline.model.cluster import ClusterObject, PastRejections
from gangline.model.plans import Feedback, Skipped
from gangline.model.pods import GangId, Pod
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
    # What the pass left to the next, as `Skipped` has it, by a member of each gang:
    left_out: list[str] = []
    turns: dict[str, wire.Count] = {}
    not_reserving: list[str] = []
    withheld: list[str] = []

    def feedback(self, pods: Mapping[str, Pod]) -> Feedback:
        """The memory as feedback for a pass. `pods` must be as grouped, since their gangs are read."""

        def gangs(members: list[str]) -> frozenset[GangId]:
            return frozenset(pods[key].membership.gang for key in members if key in pods)

        turns = tuple(sorted((pods[key].membership.gang, count) for key, count in self.turns.items() if key in pods))
        return Feedback(
            gangs(self.barred_takers),
            frozenset(self.refused_victims),
            frozenset(self.shunned_nodes),
            frozenset(self.binding),
            self.evicted_lately,
            Skipped(gangs(self.left_out), turns, gangs(self.not_reserving), gangs(self.withheld)),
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
        """The memory as it will be once every bind has arrived, and every gang has been reached."""
        return replace(self, binding=[], left_out=[], turns={}, not_reserving=[], withheld=[])
