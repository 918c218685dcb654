"""The scheduler's cache: the objects that the watches have shown, and the engine's state built from them.

As in kube-scheduler, a write is assumed to succeed from when it is planned. The engine's state holds each object with
these assumptions laid over it, until the watch confirms the write or the outbox takes it back.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.api import Engine
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.kinds import pod_path
from gangline.formats.snapshots.records import Records, deleted_record_of
from gangline.formats.workloads.table import table_of
from gangline.live import clock
from gangline.live.autoscaler_signs import AutoscalerSigns
from gangline.live.deleted_pods import DeletionTimes, has_only_its_job, is_worth_remembering
from gangline.live.kubelets import Kubelets
from gangline.live.out_of_time import OutOfTimePods
from gangline.live.owners import Owner, Owners
from gangline.model.bind_failures import with_bind_failure
from gangline.model.cluster import ClusterObject, DeletedPod, PastRejections
from gangline.model.devices import DeviceTaintRule, ResourceClaim, ResourceSlice
from gangline.model.nodes import Node
from gangline.model.owners import SCHEDULER_NAMES, Dialect, Job
from gangline.model.plans import ClaimChoice, with_choices
from gangline.model.pods import FIELD_MANAGER, Pod
from gangline.model.reasons import Blocker, WaitingForGroup
from gangline.model.scale_ups import ScaleUp
from gangline.model.settings import Settings

_GROUPING_SECONDS = 3
Key = tuple[type, str]


class SchedulingStatus(NamedTuple):
    """What a pod's status says about its scheduling."""

    reason: str = ""
    message: str = ""
    nominated: str = ""


class MarkedPod(NamedTuple):
    """One of our pods that shows the beginnings of an eviction, and has not been deleted."""

    pod: Pod
    version: str
    detachment: str | None  # our annotation, if it has been detached


@dataclass(slots=True, eq=False)
class WaitingPod:
    """One of our pods that the API server last showed unbound."""

    pod: Pod
    version: str
    reported: SchedulingStatus
    annotation_bytes: int = 0
    own_marks: tuple[str, ...] = ()  # the annotations for autoscalers that it has set itself
    tenant: str = ""  # whose share of the outbox its requests take
    wanted: SchedulingStatus | None = None
    shows_its_place: bool = False  # its message ends with its gang's place in line
    status_written: float = -math.inf
    status_rewrites: int = 0  # for new numbers, since its reason last changed
    status_retry_at: float = -math.inf
    nomination_written: str = ""  # by us, and not yet shown by the watch
    event_written: float = math.inf  # or, until we write one, when a pass first explained the pod
    placed: Pod | None = None  # as the plan that binds it saw it, for what its bind records
    is_needed: bool = False  # in that plan, others cannot run without it
    assumed_on: str = ""  # the node whose room it holds while its bind is under way
    assumed_at: float = 0
    blocker: Blocker | None = None  # while it backs off
    bind_failures: int = 0
    scale_up: tuple[ScaleUp | None] | None = None  # what it is to carry, once we have decided that
    refused_on: tuple[str, ...] = ()  # a policy may be about the node, so others are tried first

    @property
    def path(self) -> str:
        return pod_path(self.pod)

    def as_planned(self) -> Pod:
        """The pod as a pass should see it. A bind or nomination counts from when it is planned, not written."""
        pod = self.pod
        if self.assumed_on:
            return replace(
                pod, node=self.assumed_on, started=self.assumed_at, nominated="", nominated_by="", scale_up=None
            )
        if self.scale_up and self.scale_up[0] != pod.scale_up:
            pod = replace(pod, scale_up=self.scale_up[0])
        node = self.wanted.nominated if self.wanted else pod.nominated
        if node != pod.nominated and (node or pod.nominated_by == FIELD_MANAGER):
            pod = replace(pod, nominated=node, nominated_by=FIELD_MANAGER if node else "")
        return with_bind_failure(pod, self.blocker, self.refused_on)


class Cache:
    """The watched objects, our assumptions about them, and the engine's state that follows from both."""

    def __init__(self, engine: Engine, records: Records | None = None) -> None:
        self.engine = engine
        self.records = records  # what `seen` was read from, if snapshots are wanted
        self.seen: dict[Key, ClusterObject] = {}
        self.waiting: dict[str, WaitingPod] = {}
        self.marked: dict[str, MarkedPod] = {}
        self.owners = Owners(table_of(engine.settings.workloads))
        self._out_of_time = OutOfTimePods(self.owners)
        self.kubelets, self.signs = Kubelets(), AutoscalerSigns()
        self._held_pods: dict[str, dict[str, Pod]] = {}  # ours that the intake holds, by namespace and key
        self.before_pod: Callable[[Pod, wire.Pod], None] | None = None  # sees each of our pods before the engine
        self.on_pod_end: Callable[[Pod, Pod | None], None] | None = None  # sees each that is deleted, and that stops
        self.before_eviction: Callable[[Pod], None] | None = None  # sees each victim while the engine has it running
        self.awaits_groups = False
        self.changed = asyncio.Event()
        self.has_arrivals = False  # some pod has begun to wait since the last pass
        self.stopped_waiting = asyncio.Event()  # set whenever a `WaitingPod` ceases to be current
        self.out_of_sync: set[str] = set()  # kinds that are half read or unwatched; no pass may run on that
        self.generation = 0
        self._mirror: Engine | None = None
        self._deletion_times = DeletionTimes()
        self._node_generations: dict[str, int] = {}
        self._room_generations: dict[str, int] = {}  # when each node last gained a pod that we did not plan for
        self._assumed_deleted: dict[str, tuple[str, float]] = {}  # victims' UIDs, and since when
        self._assumed_fields: dict[Key, dict[str, str]] = {}  # fields that we are writing to claims and volumes
        self._assumed_claims: dict[str, list[ClaimChoice]] = {}  # by claim
        self.sees_claims = self.sees_jobs = False  # they are listed and watched, though there may be none
        self.devices_changed_at = 0  # the `generation` at which a slice, a taint rule or a reservation last did

    def set_in_sync(self, kind: str, in_sync: bool) -> None:
        if not in_sync:
            self.out_of_sync.add(kind)
        elif kind in self.out_of_sync:
            self.out_of_sync.remove(kind)
            self.changed.set()

    def put(self, item: ClusterObject) -> None:
        key = type(item), item.key
        if isinstance(item, ResourceClaim):
            self._note_lost_reservations(item.key, item)
        self.seen[key] = item
        if key in self._assumed_fields and all(getattr(item, field) for field in self._assumed_fields[key]):
            del self._assumed_fields[key]  # it shows ours, or someone else's
        if isinstance(item, ResourceClaim) and item.key in self._assumed_claims:
            self._keep_assumed(item.key, lambda each: _is_awaited(each, item))
        if self._update_state(key):
            if isinstance(item, Node):
                self._note_node_change(item.name)
            elif isinstance(item, ResourceSlice | DeviceTaintRule):
                self._note_device_change()

    def put_pod(self, pod: Pod, source: wire.Pod) -> None:
        is_ours = self.engine.is_ours(pod)
        self._tell_of_an_end(pod.key, pod)
        self._remember(pod.key, pod.uid)
        if is_ours:
            self.kubelets.observe(pod, source.status)
            if self.before_pod:
                self.before_pod(pod, source)
        self.owners.put_pod(pod, source.metadata)
        self.signs.put_pod(pod.key, source)
        pod = self._follow_enforced_ends(pod, source) if is_ours else pod
        self.marked.pop(pod.key, None)
        detachment = source.metadata.annotations.get(keys.DETACHED) if pod.node else None
        if is_ours and pod.deleted is None and (detachment is not None or (pod.evicted_by_us and pod.occupies)):
            self.marked[pod.key] = MarkedPod(pod, source.metadata.resource_version, detachment)
            self.changed.set()
        if not (self.is_assumed_deleted(pod) and pod.occupies and pod.deleted is None):
            self._assumed_deleted.pop(pod.key, None)
        if is_ours and pod.waits:
            self._note_waiting(pod, source)
        else:
            known = self.engine.pod_as_given(pod.key)
            if pod.occupies and not (known and (known.node, known.spec) == (pod.node, pod.spec)):
                self._room_generations[pod.node] = self.generation = self.generation + 1
            if self.waiting.pop(pod.key, None):
                self.stopped_waiting.set()
        self.put(pod)

    def note_held_pod(self, pod: Pod, source: wire.Pod) -> None:
        """Matches a waiting pod that is yet to be put with the enforced ends, which could lapse meanwhile."""
        if self.engine.is_ours(pod):
            self._forget_held(pod.key, pod.uid)
            self.owners.put_pod(pod, source.metadata)
            self._held_pods.setdefault(pod.namespace, {})[pod.key] = pod
            self._follow_enforced_ends(pod, source)

    def held_members(self, member: Pod) -> list[Pod]:
        """The pods of this one's gang that are yet to be put, as far as that shows before the engine groups them."""
        if not (held := self._held_pods.get(member.namespace)):
            return []
        given = (self.engine.pod_as_given(member.key) or member).membership.gang
        grouped = self.engine.pods.get(member.key, member).membership.gang
        by_its_controller = member.controller if given.is_lone and not grouped.is_lone else None
        return [
            pod
            for pod in held.values()
            if pod.membership.gang == given or (pod.membership.gang.is_lone and pod.controller == by_its_controller)
        ]

    def remove(self, kind: type[ClusterObject], key: str) -> None:
        self._before_removing(kind, key)
        self.seen.pop((kind, key), None)
        self._assumed_fields.pop((kind, key), None)
        if self.records:
            self.records.pop((kind, key), None)
        if kind is Pod:
            if self.waiting.pop(key, None):
                self.stopped_waiting.set()
            self._assumed_deleted.pop(key, None)
            self.marked.pop(key, None)
            self.owners.remove_pod(key)
            self.signs.remove_pod(key)
            self.kubelets.unstarted.discard(key)
        elif kind is Node:
            self.signs.remove_node(key)
            self._note_node_change(key)
        elif kind is ResourceSlice:
            self._note_device_change()
        elif kind is ResourceClaim:
            self._assumed_claims.pop(key, None)
        if self.engine.remove(kind, key):
            self.changed.set()
        if self._mirror:
            self._mirror.remove(kind, key)

    def pods_of(self, owner: Owner) -> list[Pod]:
        """Its pods of any scheduler, as the watch has shown them."""
        return [pod for key in self.owners.pods_of(owner) if isinstance(pod := self.seen.get((Pod, key)), Pod)]

    def rebuilt(self, settings: Settings) -> Engine:
        """A new engine state, built from nothing but the watched objects and the current assumptions."""
        return Engine(settings, map(self._overlaid, self.seen))

    @contextmanager
    def mirrored(self, engine: Engine) -> Iterator[Engine]:
        """Gives every change to this engine too, during the block."""
        self._mirror = engine
        try:
            yield engine
        finally:
            self._mirror = None

    def copy_to(self, engine: Engine, key: Key) -> None:
        """Puts an object in another engine, if it still exists."""
        if key in self.seen:
            engine.put(self._overlaid(key))

    def overlays(self) -> Iterator[tuple[Key, ClusterObject, ClusterObject]]:
        """The objects that an assumption changes: each key, the object as watched, and the object as planned."""
        for key in self._overlaid_keys():
            if key in self.seen and (planned := self._overlaid(key)) is not self.seen[key]:
                yield key, self.seen[key], planned

    def drop_overlays(self) -> None:
        """Forgets every assumption. Call it on losing the lease, since the pending writes will never be sent."""
        keys = self._overlaid_keys()
        self.waiting = {
            key: WaitingPod(old.pod, old.version, old.reported, old.annotation_bytes, old.own_marks)
            for key, old in self.waiting.items()
        }
        self.stopped_waiting.set()
        self._assumed_deleted.clear()
        self._assumed_fields.clear()
        self.forget_claim([each for choices in self._assumed_claims.values() for each in choices])
        for key in keys:
            self._update_state(key)

    def is_still_as_planned(self, waiting: WaitingPod, node: str, generation: int) -> bool:
        """Whether a pod still waits, and nothing since that `generation` could keep it from its node."""
        if not self.is_current(waiting) or self._node_generations.get(node, 0) > generation:
            return False
        if self._room_generations.get(node, 0) <= generation:
            return True
        # Planning again for each pod that comes would never end, on a node where they keep coming.
        return waiting.assumed_on == node and self.engine.is_sure_of_its_room(waiting.pod.key)

    def forget_node_changes(self) -> None:
        self._node_generations.clear()
        self._room_generations.clear()

    def is_current(self, waiting: WaitingPod) -> bool:
        """Whether the pod still waits. It stops once the watch shows it bound, deleted or recreated."""
        return self.waiting.get(waiting.pod.key) is waiting

    def want(self, waiting: WaitingPod, status: SchedulingStatus) -> None:
        """Records the status that the pod should have. A nomination in it takes effect at once."""
        before, waiting.wanted = waiting.wanted, status
        if status.nominated != (before.nominated if before else waiting.pod.nominated):
            self._update_state((Pod, waiting.pod.key))

    def want_scale_up(self, waiting: WaitingPod, scale_up: ScaleUp | None) -> None:
        """Records what the pod is to carry for its gang. It takes effect at once."""
        waiting.scale_up = (scale_up,)
        self._update_state((Pod, waiting.pod.key))

    def assume(self, waiting: WaitingPod, node: str) -> None:
        """Counts the pod as bound to the node, until the watch shows it bound or it is forgotten."""
        self._override(waiting, node, None)

    def block(self, waiting: WaitingPod, blocker: Blocker) -> None:
        """Keeps the pod out of passes, for this reason, until it is forgotten."""
        self._override(waiting, "", blocker)

    def forget(self, waiting: WaitingPod) -> None:
        """Ends the pod's assumed bind or its block, so that the next pass plans it again."""
        self._override(waiting, "", None)

    def assume_deleted(self, pod: Pod) -> None:
        """Counts a victim as terminating, until the watch shows that it is."""
        if self.before_eviction:
            self.before_eviction(pod)
        self._assumed_deleted[pod.key] = pod.uid, clock.now()
        self._update_state((Pod, pod.key))

    def is_assumed_deleted(self, pod: Pod) -> bool:
        return pod.key in self._assumed_deleted and self._assumed_deleted[pod.key][0] == pod.uid

    def forget_deletion(self, pod: Pod) -> None:
        if self.is_assumed_deleted(pod):
            del self._assumed_deleted[pod.key]
            self._update_state((Pod, pod.key))

    def assume_fields(self, key: Key, fields: dict[str, str]) -> None:
        """Counts these fields as set, until the watch shows them or they are taken back with no fields."""
        if fields:
            self._assumed_fields[key] = fields
        else:
            self._assumed_fields.pop(key, None)
        self._update_state(key)

    def assume_claim(self, choices: list[ClaimChoice]) -> None:
        """Counts these choices for one claim as written, until the watch shows them or they are forgotten."""
        claim = choices[0].claim
        seen = self.seen.setdefault((ResourceClaim, claim.key), claim)  # one that we are to make is not there yet
        assert isinstance(seen, ResourceClaim)
        if awaited := [each for each in choices if each.allocation and _is_awaited(each, seen)]:
            self._assumed_claims.setdefault(claim.key, []).extend(awaited)
        self._update_state((ResourceClaim, claim.key))

    def has_assumed_choices(self, claim: str) -> bool:
        return claim in self._assumed_claims

    def is_claim_assumed(self, choice: ClaimChoice) -> bool:
        return any(each is choice for each in self._assumed_claims.get(choice.claim.key, ()))

    def forget_claim(self, choices: list[ClaimChoice]) -> None:
        forgotten = set(map(id, choices))
        for key in {each.claim.key for each in choices}:
            self._keep_assumed(key, lambda each: id(each) not in forgotten)
            seen = self.seen.get((ResourceClaim, key))
            if isinstance(seen, ResourceClaim) and not seen.uid and key not in self._assumed_claims:
                self.remove(ResourceClaim, key)
            self._update_state((ResourceClaim, key))

    def forget_old_pods(self) -> None:
        """Drops the deleted pods that no longer matter."""
        for key in self._deletion_times.take_lapsed(clock.now(), self.engine):
            self.remove(DeletedPod, key)

    def _before_removing(self, kind: type[ClusterObject], key: str) -> None:
        if kind is Pod:
            self._tell_of_an_end(key, None)
            self._remember(key, None)
        elif kind is ResourceClaim:
            self._note_lost_reservations(key, None)
        elif isinstance(job := self.seen.get((kind, key)), Job):
            for pod in self._deletion_times.take_those_of(job.uid):
                self.remove(DeletedPod, pod)

    def _follow_enforced_ends(self, pod: Pod, source: wire.Pod) -> Pod:
        """The pod, blocked if it would run again what ran out of time. So are the waiting members of such a gang."""

        def waiting_members() -> list[Pod]:
            gang = self.engine.waiting_gangs.get(self.engine.pods.get(pod.key, pod).membership.gang)
            keys = (each.key for each in (gang.waiting() if gang else ()))
            return [*(self.waiting[key].pod for key in keys if key in self.waiting), *self.held_members(pod)]

        for other in self._out_of_time.observe(pod, source, waiting_members):
            if (waiting := self.waiting.get(other.key)) and waiting.pod.uid == other.uid:
                waiting.pod = other
                self.put(other)
        return self._out_of_time.judged(pod)

    def _tell_of_an_end(self, key: str, new: Pod | None) -> None:
        old = self.seen.get((Pod, key))
        if self.on_pod_end and isinstance(old, Pod) and old.occupies:
            last = new if new and new.uid == old.uid else None
            if last is None or not last.occupies or (last.deleted is not None and old.deleted is None):
                self.on_pod_end(old, last)

    def _forget_held(self, key: str, successor: str | None) -> None:
        """Call it when a pod is put, held again or removed. `successor` is the UID that has its name now."""
        namespace = key.partition("/")[0]
        if (held := self._held_pods.get(namespace)) and (pod := held.pop(key, None)):
            if pod.uid != successor:
                self._out_of_time.remove(pod)
            if not held:
                del self._held_pods[namespace]

    def _remember(self, key: str, successor: str | None) -> None:
        """Keeps what must outlive a pod, which is about to go or to be replaced by one with this UID."""
        self._forget_held(key, successor)
        pod = self.seen.get((Pod, key))
        if not isinstance(pod, Pod) or pod.uid == successor:
            return
        self._out_of_time.remove(pod)
        if is_worth_remembering(pod, self.engine, self.sees_jobs):
            now = round(clock.now(), 6)  # as a snapshot has it
            self._deletion_times.add(key, now, pod.controller if has_only_its_job(pod) else "")
            self.put(DeletedPod(pod, now))
            if self.records is not None:
                record = deleted_record_of(self.records[Pod, key], now, self.engine.settings.for_readers)
                self.records[DeletedPod, key] = record
        elif pod.is_rejected and self.engine.is_ours(pod):
            for node in self.kubelets.forget_rejections(clock.now()):
                self.remove(PastRejections, node)
            if past := self.kubelets.remember_rejection(pod):
                self.put(past)

    def _note_waiting(self, pod: Pod, source: wire.Pod) -> None:
        version, condition = source.metadata.resource_version, source.status.condition("PodScheduled")
        unscheduled = condition if condition and condition.status == "False" else wire.Condition()
        reported = SchedulingStatus(unscheduled.reason, unscheduled.message, pod.nominated)
        waiting = self.waiting.get(pod.key)
        if waiting is None or waiting.pod.uid != pod.uid:
            if waiting:
                self.stopped_waiting.set()
            waiting = self.waiting[pod.key] = WaitingPod(pod, version, reported)
            self.has_arrivals = True
            if self.awaits_groups and _may_get_a_group(pod, self.engine.job(pod.controller)):
                waiting.blocker = WaitingForGroup()
                asyncio.get_running_loop().call_later(_GROUPING_SECONDS, self._stop_awaiting_group, waiting)
        waiting.pod, waiting.version, waiting.reported, waiting.nomination_written = pod, version, reported, ""
        waiting.annotation_bytes = annotation_bytes(source.metadata.annotations)
        waiting.own_marks = tuple(filter(source.metadata.annotations.__contains__, keys.POD_MARKS))
        if isinstance(waiting.blocker, WaitingForGroup) and pod.link and pod.link.group:
            waiting.blocker = None

    def _stop_awaiting_group(self, waiting: WaitingPod) -> None:
        if isinstance(waiting.blocker, WaitingForGroup):
            self.forget(waiting)

    def _keep_assumed(self, claim: str, keeps: Callable[[ClaimChoice], bool]) -> None:
        if left := list(filter(keeps, self._assumed_claims.pop(claim, ()))):
            self._assumed_claims[claim] = left

    def _note_lost_reservations(self, key: str, new: ResourceClaim | None) -> None:
        """Has queued binds checked again, if the claim was reserved for a waiting pod and no longer is."""
        if isinstance(old := self.seen.get((ResourceClaim, key)), ResourceClaim):
            lost = set(old.reserved_for).difference(new.reserved_for if new else ())
            if any(f"{key.partition('/')[0]}/{each.name}" in self.waiting for each in lost):
                self._note_device_change()

    def _note_device_change(self) -> None:
        self.devices_changed_at = self.generation = self.generation + 1

    def _note_node_change(self, node: str) -> None:
        self.generation += 1
        self._node_generations[node] = self.generation

    def _override(self, waiting: WaitingPod, node: str, blocker: Blocker | None) -> None:
        if self.is_current(waiting):
            waiting.assumed_on, waiting.assumed_at, waiting.blocker = node, clock.now(), blocker
            self._update_state((Pod, waiting.pod.key))

    def _update_state(self, key: Key) -> bool:
        """Puts the object, with its assumptions, in the engine's state. Returns whether that changed anything."""
        is_changed = key in self.seen and self.engine.put(self._overlaid(key))
        if is_changed:
            self.changed.set()
        if self._mirror:
            self.copy_to(self._mirror, key)
        return is_changed

    def _overlaid_keys(self) -> list[Key]:
        claims = [(ResourceClaim, key) for key in self._assumed_claims]
        return [*self._assumed_fields, *claims, *((Pod, key) for key in (*self.waiting, *self._assumed_deleted))]

    def _overlaid(self, key: Key) -> ClusterObject:
        item = self.seen[key]
        if isinstance(item, ResourceClaim):
            return with_choices(item, self._assumed_claims.get(item.key, ()))
        if not isinstance(item, Pod):
            return replace(item, **self._assumed_fields[key]) if key in self._assumed_fields else item
        if item.key in self.waiting:
            return self.waiting[item.key].as_planned()
        return replace(item, deleted=self._assumed_deleted[item.key][1]) if item.key in self._assumed_deleted else item


def annotation_bytes(annotations: Mapping[str, str]) -> int:
    """Their size, as the API server counts it."""
    return sum(len(key.encode()) + len(value.encode()) for key, value in annotations.items())


def _is_awaited(choice: ClaimChoice, claim: ResourceClaim) -> bool:
    """Whether a claim is the one that was chosen for, and does not show that choice yet."""
    return choice.claim.uid in ("", claim.uid) and not (claim.allocation and choice.consumer in claim.reserved_for)


def _may_get_a_group(pod: Pod, job: Job | None) -> bool:
    """Whether a new pod with no gang may be about to get one.

    A controller may yet link it to a PodGroup, or its Job may be missing only because that watch lags.
    """
    link, is_new = pod.link, clock.now() - pod.created < 4 * _GROUPING_SECONDS
    if not (is_new and link and not link.group and pod.membership.gang.is_lone and pod.controller):
        return False
    is_linked_late = pod.scheduler in (SCHEDULER_NAMES[Dialect.VOLCANO], SCHEDULER_NAMES[Dialect.KAI])
    return is_linked_late or (link.controller_kind == "Job" and job is None)
