"""What can be asked of the engine about the cluster as it stands."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from gangline.engine.api.ignored_fields import ignored_fields
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.gangs.queues import merge
from gangline.engine.placement.diagnosis import causes_at
from gangline.engine.placement.fit import room_on_nodes
from gangline.engine.plugins.packing import gpus_held
from gangline.engine.plugins.volumes.claims import PodClaims
from gangline.engine.plugins.volumes.store import VolumeStore
from gangline.engine.quota.faults import warnings_by_queue
from gangline.engine.quota.tree import QueueHierarchy
from gangline.model.cluster import ClusterObject
from gangline.model.devices import ResourceClaim
from gangline.model.gangs import Gang
from gangline.model.nodes import Node
from gangline.model.owners import Job, PodGroup, Workload
from gangline.model.past_use import PastUse
from gangline.model.plans import ClaimChoice
from gangline.model.pods import GangId, Pod
from gangline.model.queues import Fault, ForeignQueue, Queue
from gangline.model.reasons import Cause
from gangline.model.settings import Settings


class Lookups:
    """The read-only half of `Engine`. Mappings are the engine's own, and good until it next changes."""

    def __init__(self, settings: Settings, objects: Iterable[ClusterObject]) -> None:
        self.settings = settings
        self._cluster = ClusterState(settings, objects)

    # These read single objects as they were put, and are cheap enough to call for each watch event.

    def objects(self) -> Collection[ClusterObject]:
        return self._cluster.given.values()

    def pod_as_given(self, key: str) -> Pod | None:
        """A pod without what its owners add to it."""
        pod = self._cluster.given.get((Pod, key))
        return pod if isinstance(pod, Pod) else None

    def last_known_gang(self, pod: str) -> tuple[Gang, int] | None:
        """The gang in which a pod ran when gangs were last assembled, and its GPUs."""
        return self._cluster.last_known_gang(pod)

    @property
    def past_use(self) -> PastUse:
        return self._cluster.learnt.past

    def is_ours(self, pod: Pod) -> bool:
        return self._cluster.is_ours(pod)

    def must_look_up(self, item: ClusterObject) -> bool:
        """Whether putting it may take time in proportion to the cluster, at once or in the next refresh."""
        return self._cluster.must_look_up(item)

    def has_devices(self, pod: Pod) -> bool:
        return self._cluster.devices.has_devices(pod)

    def job(self, uid_or_key: str) -> Job | None:
        return self._cluster.owners.find(Job, uid_or_key)

    def workload(self, uid_or_alias: str) -> Workload | None:
        return self._cluster.owners.find(Workload, uid_or_alias)

    def node(self, name: str) -> Node | None:
        return self._cluster.nodes.get(name)

    def is_outside_the_pool(self, node: str) -> bool:
        return node in self._cluster.gang_index.outside

    @property
    def resting_nodes(self) -> Mapping[str, float]:
        """The nodes that rested when the clock was last moved, and until when."""
        return self._cluster.nodes.resting

    def resource_claim(self, key: str) -> ResourceClaim | None:
        return self._cluster.devices.index.claims.get(key)

    def config_of_class(self, name: str) -> tuple[bytes, ...]:
        found = self._cluster.devices.catalog.classes.get(name)
        return found.config if found else ()

    def classes_in(self, choice: ClaimChoice) -> dict[str, str]:
        """For the claim of a pod's extended resources, those resources, each with its class."""
        pod = self.pod_as_given(choice.pod)
        return self._cluster.devices.classes_in(choice, pod.spec.requests if pod else ())

    def is_gpu(self, resource: str) -> bool:
        return self._cluster.nodes.is_gpu(resource)

    def model_of(self, node: str) -> str:
        """A node's GPU model, or nothing."""
        return self._cluster.nodes.model_of(self.node(node))

    def gpus_of(self, pods: Iterable[Pod]) -> float:
        return gpus_held((pod.spec for pod in pods), self.settings.gpu_resources)

    @property
    def queues(self) -> Mapping[str, Queue]:
        """Our Queues, and those of other schedulers in our terms."""
        self._cluster.refresh_queues()
        return self._cluster.queues

    def queue_of(self, pod: Pod) -> str:
        self._cluster.refresh_queues()
        return self._cluster.queue_of(pod)

    def tags_of(self, pod: Pod) -> frozenset[Hashable]:
        """What other pods' affinity can find of a pod that is in the last plan."""
        return self._cluster.shape_of(pod).footprint.tags

    def relies_on(self, pod: Pod) -> frozenset[Hashable]:
        """The tags of the pods that a pod in the last plan may need beside it."""
        return self._cluster.shape_of(pod).relies_on

    # These first group the pods that have changed, which costs as much as their gangs are large.

    @property
    def pods(self) -> Mapping[str, Pod]:
        """Every pod, with what its owners add to it, and the placeholders."""
        return self._refreshed.pods

    @property
    def gangs(self) -> Mapping[GangId, Gang]:
        """Our gangs that have a waiting or running member."""
        return self._refreshed.gang_index.gangs

    @property
    def waiting_gangs(self) -> Mapping[GangId, Gang]:
        return self._refreshed.gang_index.waiting

    @property
    def incomplete_gangs(self) -> Mapping[GangId, Gang]:
        """Our gangs that run below their minimum."""
        return self._refreshed.gang_index.incomplete

    @property
    def stalled_gangs(self) -> Mapping[GangId, Gang]:
        """Those that hold room and do no work: their job has ended, or a member that they need is stalled."""
        return self._refreshed.gang_index.giving_way

    @property
    def claims(self) -> Mapping[str, PodClaims]:
        """The state of each pod's volume claims, for the pods that have any."""
        return self._refreshed.store(VolumeStore).resolved

    def flaw_in_claim(self, key: str) -> str:
        """What has made an allocated claim's devices unfit for a pod that is yet to bind, if anything."""
        return self._refreshed.devices.flaw_in(key)

    def claims_without(self, pods: Iterable[str]) -> list[ResourceClaim]:
        """The claims that their controller would change once these pods had gone, as they would then be."""
        return self._refreshed.devices.claims_without(pods) if self._cluster.devices.index.claims else []

    def idle_claims(self) -> Iterable[tuple[ResourceClaim, list[Pod]]]:
        """The allocated claims that no running pod has, each with the pods that wait for it."""
        return self._refreshed.devices.idle_claims() if self._cluster.devices.index.claims else ()

    @property
    def pod_groups(self) -> Mapping[str, PodGroup]:
        return self._refreshed.owners.pod_groups

    def is_our_group(self, group: PodGroup) -> bool:
        return self._refreshed.owners.is_ours(group)

    def members_of(self, group: PodGroup) -> Collection[Pod]:
        return [pod for pod in self._refreshed.owners.members.get(group.gang, {}).values() if not pod.is_placeholder]

    def guessed_runtime(self, gang: GangId) -> float:
        """What is learnt of such gangs. Infinite if nothing is."""
        found = self.gangs.get(gang) if self._cluster.learnt.past.runtimes else None
        return self._cluster.learnt.runtime_of(found) if found else math.inf

    def gpus_by_queue(self) -> dict[str, float]:
        """The GPUs that running pods use, by the name of their queue, whether or not that exists."""
        cluster = self._refreshed
        return {
            queue: sum(cluster.charging.gpus_in(usage.use.items()) for usage in usages.values())
            for queue, usages in cluster.gang_index.usage.by_queue.items()
        }

    def feasible_nodes(self, pods: Iterable[Pod]) -> Iterator[tuple[list[Pod], list[str]]]:
        """Like waiting pods, and the nodes where one passes every filter now: what kube-scheduler would answer."""
        cluster, alike = self._refreshed, dict[Shape, list[Pod]]()
        for pod in pods:
            alike.setdefault(cluster.shape_of(pod), []).append(pod)
        for shape, theirs in alike.items():
            rows = np.flatnonzero(room_on_nodes(Transaction(cluster), shape, AssignmentKind.BIND))
            yield theirs, sorted(cluster.nodes.names[row] for row in rows.tolist())

    def causes_against(self, pod: Pod, node: str) -> list[Cause]:
        """The hard constraints that a waiting pod would break on this node now."""
        cluster = self._refreshed
        return causes_at(Transaction(cluster), cluster.shape_of(pod), cluster.nodes.row_of[node])

    def is_sure_of_its_room(self, key: str) -> bool:
        """Whether a pod on a node competes only for resources, of which there are enough, and with no nominee."""
        cluster = self._refreshed
        shape, node = cluster.shape_of(pod := cluster.pods[key]), cluster.nodes.get(pod.node)
        if node is None or shape.tag_filters or any(each.nominated == pod.node for each in cluster.nominees.values()):
            return False
        row = cluster.nodes.row_of[pod.node]
        return all(cluster.now.used[r][row] <= node.allocatable.get(r, 0) for r in shape.amounts)

    def ignored_fields(self) -> set[tuple[str, str]]:
        """What objects ask for that makes no difference: whose, and what."""
        return ignored_fields(self._refreshed)

    # These go through all nodes or queues.

    def nodes(self) -> list[Node]:
        return [node for node in self._cluster.nodes.nodes if node]

    def pool_size(self) -> int:
        """How many nodes are ours to manage."""
        return int(self._cluster.nodes.in_pool().sum())

    def queue_faults(self) -> list[Fault]:
        hierarchy = QueueHierarchy(self.queues, ())
        warnings = warnings_by_queue(hierarchy, self._refreshed).values()
        return list(dict.fromkeys(chain(hierarchy.broken.values(), *warnings)))

    def foreign_queues(self) -> tuple[Collection[ForeignQueue], dict[str, Queue]]:
        """Other schedulers' queues, and the Queues that they alone amount to."""
        foreign = self._cluster.queue_sources.foreign.values()
        return foreign, merge({}, foreign)

    @property
    def _refreshed(self) -> ClusterState:
        self._cluster.refresh()
        return self._cluster
