"""What a waiting gang asks for, as a value that serves as the key of every cache.

Code whose answer is cached receives a `GangRequest` and never the `Gang`, so it cannot read what its key leaves out.
To let placement, quota or preemption know one more thing about a gang, add a field here.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import chain

from msgspec import Struct

from gangline.engine.cluster.running import OverrunRight
from gangline.engine.cluster.shapes import Likeness, Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.model.gangs import Gang, Minimum
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.resources import CPU, MEMORY, Requests, add_to


class PodSet(Struct, frozen=True, cache_hash=True):
    """A number of interchangeable members: those of one shape and role."""

    shape: Shape
    role: str
    count: int

    def of_size(self, count: int) -> "PodSet":
        return self if count == self.count else PodSet(self.shape, self.role, count)


# The pods behind each pod set, in the gang's order. Cached code never sees them.
Members = dict[PodSet, list[Pod]]


class ModelsInUse(Struct, frozen=True):
    """The GPU models that some like members of a gang have been given, which the others must follow."""

    likeness: Likeness
    models: tuple[str, ...]
    members: int  # how many such the gang has, running and waiting


class GangRequest(Struct, frozen=True, cache_hash=True):
    """All that placement, quota and preemption may know of a waiting gang. Gangs with equal requests fare alike."""

    pod_sets: tuple[PodSet, ...]
    missing: Minimum  # how many of those must be placed; for elastic pods, how many may be
    queue: str
    priority: int
    protection: Protection
    may_preempt: bool  # false for `preemptionPolicy: Never`
    # Set if it has running or nominated pods. Those are victims to any other gang, so it is like no other.
    # Nor is one that has a choice of subgroups, of which the request shows only one.
    own: GangId | None = None
    # The charge of its running members that a protected member, once bound, would come to protect.
    newly_protected: Requests = ()
    is_paused: bool = False  # no running pod may be evicted for it just now
    # Set if these are elastic pods: whether the gang's minimum has been bound or nominated.
    minimum_is: AssignmentKind | None = None
    is_growth: bool = False  # these are elastic pods that start together, and are searched for as a minimum is
    # Set only while it reserves, or evicts for a reservation. Otherwise its age would make each gang unlike any other.
    overrun_right: OverrunRight | None = None
    models_in_use: tuple[ModelsInUse, ...] = ()
    wants_free_room: bool = False  # nobody is to give way, since other models have yet to be tried
    reservations: tuple[str, ...] = ()  # the dated ones on whose nodes it may evict other queues' work
    user: str = ""  # set only if its queue has a limit for each
    moves_others: bool = False  # its only victims are to be those that can be moved
    # Set only for a search, and no part of its key: what is refused to a gang is refused to any that has waited less.
    waits_since: float = -math.inf

    @property
    def is_elastic(self) -> bool:
        return self.minimum_is is not None


def request_of(
    cluster: ClusterState, gang: Gang, pod_sets: Iterable[PodSet], is_nominated: bool, is_paused: bool = False
) -> GangRequest:
    """The request for a gang's minimum."""
    policy, newly_protected = gang.policy, dict[str, int]()
    if policy.protection is Protection.NOT_PREEMPTIBLE and gang.protection is not Protection.NOT_PREEMPTIBLE:
        for pod in gang.running:
            add_to(newly_protected, cluster.shape_of(pod).charge)
    return GangRequest(
        tuple(pod_sets),
        gang.missing,
        gang.queue,
        gang.priority,
        policy.protection,
        policy.may_evict,
        gang.id if gang.running or is_nominated or gang.choices else None,
        tuple(newly_protected.items()),
        is_paused,
        user=gang.limited_user,
    )


def models_in_use(
    cluster: ClusterState, gang: Gang, placed: Iterable[tuple[Pod, int]], evicted: Container[str] = ()
) -> tuple[ModelsInUse, ...]:
    """The models of a gang's running members, and of those that a pass has `placed` on rows."""
    nodes, staying = cluster.nodes, [pod for pod in gang.running if pod.key not in evicted]
    models: dict[Likeness, set[str]] = {}
    for pod, row in chain(((pod, nodes.row_of[pod.node]) for pod in staying), placed):
        if (shape := cluster.shape_of(pod)).gpu_requests and (node := nodes.nodes[row]):
            models.setdefault(shape.likeness, set()).add(nodes.model_of(node))
    members = Counter(cluster.shape_of(pod).likeness for pod in chain(staying, gang.schedulable)) if models else {}
    return tuple(ModelsInUse(like, tuple(sorted(theirs)), members[like]) for like, theirs in models.items())


def group_members(cluster: ClusterState, gang: Gang, pods: Iterable[Pod]) -> Members:
    """Sorts pods into pod sets. Within a priority the largest shape is first, since smaller ones fit around it."""
    alike: dict[tuple[Shape, str], list[Pod]] = {}
    role_of = gang.counted_as.get
    for pod in pods:
        alike.setdefault((cluster.shape_of(pod), role_of(pod.key, pod.membership.role)), []).append(pod)
    members = {PodSet(shape, role, len(theirs)): theirs for (shape, role), theirs in alike.items()}
    if len(members) <= 1:
        return members

    def size(pod_set: PodSet) -> tuple[int, ...]:
        shape = pod_set.shape
        return members[pod_set][0].priority, shape.gpus, shape.amounts.get(CPU, 0), shape.amounts.get(MEMORY, 0)

    return {pod_set: members[pod_set] for pod_set in sorted(members, key=size, reverse=True)}


def count_of(pod_sets: Iterable[PodSet]) -> int:
    return sum([pod_set.count for pod_set in pod_sets])


def charge_of(pod_sets: Sequence[PodSet]) -> dict[str, int]:
    """What all these members together are charged to their queue."""
    total: dict[str, int] = {}
    for pod_set in pod_sets:
        add_to(total, pod_set.shape.charge, pod_set.count)
    return total
