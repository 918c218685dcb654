"""Everything that the engine knows of the cluster, kept up to date change by change.

It holds two views. *Now* has every pod that is on a node. *Later* leaves out the pods that are terminating,
unless they are stuck, and during a pass it also holds the nominees.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from gangline.engine.cluster.booting import BootingNodes
from gangline.engine.cluster.budgets import BudgetIndex
from gangline.engine.cluster.charging import Charging
from gangline.engine.cluster.dated import DatedReservations, Terms
from gangline.engine.cluster.dated_nodes import Residents
from gangline.engine.cluster.empty import fit_the_empty_cluster
from gangline.engine.cluster.learnt import GangSizes, Learnt
from gangline.engine.cluster.moves import MoveIndex
from gangline.engine.cluster.reach import UsableNodes
from gangline.engine.cluster.replicas import ReplicaIndex
from gangline.engine.cluster.rests import Rests
from gangline.engine.cluster.returning import ReturningPods
from gangline.engine.cluster.running import RunningPod, RunningPods
from gangline.engine.cluster.shapes import Shape, Shapes, selector_terms_of
from gangline.engine.gangs import runtimes
from gangline.engine.gangs.index import GangIndex
from gangline.engine.gangs.owners import OwnerIndex
from gangline.engine.gangs.queues import QueueSources
from gangline.engine.gangs.surroundings import Surroundings
from gangline.engine.plugins.devices.store import DeviceStore
from gangline.engine.plugins.interface import ClusterTables, PlacedPod, Store, Subject
from gangline.engine.plugins.registry import STORES
from gangline.engine.tables.changes import ClusterChanges
from gangline.engine.tables.gpus import Flavor, parts_on
from gangline.engine.tables.memo import Memo
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.terms import TermIndex
from gangline.engine.tables.view import Footprint, View
from gangline.model.cluster import ClusterObject, DeletedPod, DisruptionBudget, Namespace, PastRejections
from gangline.model.dated import DatedReservation
from gangline.model.enforced_ends import EnforcedEnd
from gangline.model.gangs import Gang
from gangline.model.moves import Move
from gangline.model.nodes import Node
from gangline.model.owners import Job, TrainingRuntime
from gangline.model.past_use import PastUse
from gangline.model.plans import Prebind
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod, Protection
from gangline.model.queues import ForeignQueue, JobLimits, Queue
from gangline.model.reasons import BlockedClaim
from gangline.model.resources import Requests
from gangline.model.selectors import matches
from gangline.model.settings import Settings
from gangline.model.topologies import HyperNode

SomeStore = TypeVar("SomeStore", bound=Store)
Value = TypeVar("Value")

_MAX_VARIED_REQUESTS = 2**15


@dataclass(slots=True)
class _Entry:
    """A pod that is on a node, or may be put on one."""

    pod: Pod
    shape: Shape
    terms: Terms = ()  # of dated reservations, with which it was signed
    stuck: bool = False  # it is terminating, but too slowly to be waited for


class ClusterState:
    """The cluster's objects, and the tables, gangs and shapes that are derived from them.

    `put` and `remove` do only what one object needs. What a change does to other pods waits for `refresh`, so that a
    burst pays for it once. Call that, or `advance`, before reading gangs or shapes.
    """

    def __init__(self, settings: Settings, objects: Iterable[ClusterObject] = ()) -> None:
        self.settings, self._scheduler = settings, min(settings.scheduler_names)
        self.nodes = NodeTable(settings)
        self.now = View(self.nodes, settings.batching)
        self.later = View(self.nodes, settings.batching)
        self.foreign = View(self.nodes, settings.batching)  # other schedulers' requests in the later view
        self.empty = View(self.nodes, settings.batching)  # the nodes with no pods
        self._views = self.now, self.later, self.foreign, self.empty
        self.queue_sources = QueueSources(settings)
        timeout_of = self.queue_sources.repair_timeout_of
        self.owners = OwnerIndex(settings.scheduler_names, Surroundings(timeout_of, self._has_gpus, self._could_fit))
        self.gang_index = GangIndex(
            self.queue_sources.queue_of,
            lambda pod: self._entries[pod.key].shape.charge,
            timeout_of,
            self.queue_sources.limits_of,
        )
        self.changes = ClusterChanges()  # since they were last taken
        self.given: dict[tuple[type, str], ClusterObject] = {}  # every object, as it was put
        self.version = 0  # how many have been put or removed
        self.budgets = BudgetIndex()
        self.residents: dict[int, dict[str, Pod]] = {}  # the pods on each node row
        self.pods: dict[str, Pod] = {}  # as grouped, with the placeholders
        self._before_limits: dict[str, Pod] = {}  # those that their queue's runtimes have changed
        self.nominees: dict[str, Pod] = {}  # waiting pods that name a node, whichever scheduler they belong to
        self.leaving = 0  # pods and claims that are in the now view only, as of the last `advance`
        self._entries: dict[str, _Entry] = {}
        self.terminating: dict[str, float] = {}  # when each was due to be gone
        self.replicas, self.booting = ReplicaIndex(), BootingNodes(self.nodes)
        self._rests, self._returning = Rests(), ReturningPods()
        self.dated, self.moves = DatedReservations(self.nodes, settings.reserve_horizon), MoveIndex(self.pods)
        self._sizes, self._summaries = GangSizes(self._gpus_of), dict[str, PastUse]()
        self.learnt = Learnt(PastUse(), self._sizes)
        self.returning: list[tuple[str, Requests]] = []  # the queue and charge of each, as of the last `advance`
        self._terms = TermIndex(self.nodes.has_label)
        self.charging = Charging(settings.gpu_resources)
        self._charged_slices: object = frozenset(), False  # the nodes' slices and parts when that was worked out
        self._shapes = Shapes(self.charging)
        self._variants, self._variants_of = Memo(settings.batching, _MAX_VARIED_REQUESTS), (-1, self.charging)
        self.usable_nodes = UsableNodes(self.nodes)
        self._to_sign: set[str] = set()  # pods whose selector terms or facts are not those that they were signed with
        self._running_pods: RunningPods | None = None  # made when a gang first reserves
        self._stale_running: set[str] = set()  # pods that it has yet to learn of
        tables = ClusterTables(self.nodes, self.now, self.later, self.residents, self.nominees)
        self._stores = tuple(store(tables) for store in STORES)
        self._store_of = {kind: store for store in self._stores for kind in store.kinds}
        self.devices = DeviceStore(tables, settings.scheduler_names)
        self._facts: dict[str, tuple[Hashable, ...]] = {}  # what the stores say of each pod, if anything
        for item in objects:
            self.put(item)
        for view in self._views:
            view.open()
        self.refresh()

    @property
    def queues(self) -> dict[str, Queue]:
        return self.queue_sources.queues

    def put(self, item: ClusterObject) -> bool:
        """Adds or replaces an object. Tells whether that changed anything."""
        old = self.given.get((type(item), item.key))
        if old == item:
            return False
        self.given[type(item), item.key], self.version = item, self.version + 1
        self._replace(old, item)
        return True

    def remove(self, kind: type[ClusterObject], key: str) -> bool:
        """Takes an object away. Tells whether it was there."""
        old = self.given.pop((kind, key), None)
        if old:
            self.version += 1
            self._replace(old, None)
        return old is not None

    def must_look_up(self, item: ClusterObject) -> bool:
        """Whether it has a new selector or claim, which would have to be matched with all pods or devices."""
        if isinstance(item, Pod) and not (item.occupies or (item.waits and self.is_ours(item))):
            return False
        has_new_terms = isinstance(item, Pod) and not self._terms.has_all(selector_terms_of(item.spec))
        return has_new_terms or self.devices.must_look_up(item)

    def as_given(self, pod: Pod) -> Pod:
        """The pod as it was put, without what its owners add to it."""
        given = self.given[Pod, pod.key]
        assert isinstance(given, Pod)
        return given

    def take_changes(self) -> ClusterChanges:
        """Returns the changes since the last call, and forgets them. So they can have only one reader."""
        self.refresh()
        changes, self.changes = self.changes, ClusterChanges()
        return changes

    def advance(self, now: float) -> float | None:
        """Moves the clock.

        Returns when it next matters: for a stuck pod, a resting or booting node, or room that is held.
        """
        self.owners.advance(now)
        self.moves.advance(now)
        self.refresh()
        deadlines = [*self._mark_stuck_pods(now), *self._mark_resting_nodes(now), self.owners.next_deadline]
        if self.dated.declared or self.dated.current:
            deadlines.append(self._follow_reservations(now))
        deadlines += [*self._await_returning_pods(now), self.moves.next_expiry]
        self.changes.layout |= self.booting.advance(now)
        deadlines += [self.booting.until] if self.booting.gpus else []
        return min(filter(None, deadlines), default=None)

    def refresh(self) -> None:
        """Brings shapes and gangs up to date. One change may touch very many, so it is done once for a burst."""
        self.refresh_queues()
        for node in self.devices.refresh_nodes(self.pods, self.changes):
            self._set_node(node.name, node)
        if (self.nodes.slices.keys(), self.nodes.has_parts) != self._charged_slices:
            self._refresh_charging(False)
        for key, pod in self.owners.refresh():
            self._take_pod(key, pod)
        for pod in self.devices.refresh_pods(self.changes):
            self._set_pod(pod.key, pod)
        for key, pod in self.moves.refresh(self._scheduler):
            self._set_pod(key, pod)
        self._sizes.keep_at_most(2 * len(self.gang_index.gangs))
        for gang in self.gang_index.refresh(self.changes, returns_all=bool(self.learnt.past.runtimes)):
            self._outdate_running(pod.key for pod in gang.running)
        self._refresh_stores()
        for key in self._to_sign:
            self._sign_again(self._entries[key])
        self._to_sign.clear()

    def refresh_queues(self) -> None:
        """Brings only `queues` and `queue_of` up to date."""
        default_queues, counted_all_gpus = self.queue_sources.default_queues, self.queue_sources.counting_all_gpus
        limits = self.queue_sources.limits
        if self.queue_sources.refresh():
            self._follow_limits(limits, default_queues)
            self.gang_index.outdate_queues(default_queues, self.queue_sources.default_queues)
            self.owners.outdate_holds()
            self.changes.layout = True
            counts_otherwise = counted_all_gpus or self.queue_sources.counting_all_gpus or self.dated.current
            self._refresh_charging(bool(counts_otherwise))

    def running_pods(self) -> RunningPods:
        """The running pods as columns. They are built on first use, since only reservations need them."""
        if self._running_pods is None:
            self._running_pods, self._stale_running = RunningPods(), set(self._entries)
        for key in self._stale_running:
            entry = self._entries.get(key)
            runs = entry and entry.pod.occupies and entry.pod.deleted is None
            self._running_pods.set(
                key, self.as_running(entry.pod, self.nodes.row_of[entry.pod.node]) if entry and runs else None
            )
        self._stale_running = set()
        return self._running_pods

    def as_running(self, pod: Pod, row: int) -> RunningPod:
        """The entry in `running_pods` that this pod has, or would have, on this row."""
        gang = self.gang_index.gangs[pod.membership.gang] if self.is_ours(pod) else None
        protection = max(pod.policy.protection, gang.protection if gang else Protection.NONE)
        return RunningPod(
            self.shape_on(pod, row),
            row,
            gang.created if gang else pod.created,
            gang is not None and gang.may_have_retried(pod),
            pod.started,
            pod.policy.runtime,
            endless=pod.policy.is_service or protection > Protection.OUTSIDE,
            evictable=gang is not None and not protection,
            can_overrun=gang is not None and not (protection or pod.policy.has_a_default_runtime),
            queue=gang.queue if gang and pod.node not in self.gang_index.outside else None,
            priority=gang.priority if gang else pod.priority,
            kind=self.learnt.kind_of(gang) if gang else None,
        )

    def last_known_gang(self, key: str) -> tuple[Gang, int] | None:
        """Without a refresh: the gang in which this pod ran at the last one, and its GPUs."""
        pod = self.pods.get(key)
        gang = self.gang_index.gangs.get(pod.membership.gang) if pod and self.is_ours(pod) else None
        return (gang, self._sizes.of(gang)) if gang and gang.running else None

    def shape_of(self, pod: Pod) -> Shape:
        """The shape of a pod that is on a node or may be put on one. No other pod has one."""
        return self._entries[pod.key].shape

    def shape_on(self, pod: Pod, row: int) -> Shape:
        """The shape that a pod has on this row, which fixes its charge."""
        shape = self._entries[pod.key].shape
        shape = self._as_charged(pod, shape.base, self.nodes.nodes[row]) if self.charging.varies else shape
        return self.as_reserved_on(pod, shape, self.nodes.names[row]) if self.dated.holders_on else shape

    def replacement_of(self, pod: Pod) -> Pod:
        """A running pod as one made in its place would wait, with the runtime that would count for that."""
        anew = runtimes.made_anew(self._before_limits.get(pod.key, pod), self.owners.find(Job, pod.controller))
        limits = self.queue_sources.limits_of(self.queue_of(pod))
        return runtimes.under(limits, anew) if limits else anew

    def shape_of_a_replacement(self, pod: Pod) -> Shape | None:
        """That of a pod made in place of this running one, on its GPU model. None if it cannot be told.

        Nor is there one if that pod would declare more than its queue allows.
        """
        limits, anew = self.queue_sources.limits_of(self.queue_of(pod)), self.replacement_of(pod)
        if limits and runtimes.declared_by(anew) > limits.max_runtime:
            return None
        facts = [store.facts_of_a_replacement(pod.key) for store in self._stores]
        if None in facts or pod.claims or pod.spec.devices:  # a Move cannot hold devices
            return None
        known = (*(fact for theirs in facts for fact in theirs or ()), *self._terms_of(anew))
        subject = Subject(pod.spec, self._terms.selecting(pod.key), False, known)
        shape = self._shapes.sign(subject, self.queue_sources.charge_of(pod))
        flavor = Flavor(self.nodes.model_of(self.nodes.get(pod.node)), self.shape_of(pod).flavor.parts)
        return self._shapes.confined(shape, flavor) if self.has_flavors and shape.gpu_requests else shape

    def as_reserved_on(self, pod: Pod, shape: Shape, node: str) -> Shape:
        """The shape, with no charge if a reservation gives this node to the pod's queue."""
        is_reserved = self.is_ours(pod) and self.dated.is_reserved_for(self.queue_of(pod), node)
        return self.reserved(shape) if is_reserved else shape

    def unreserved(self, shape: Shape) -> Shape:
        """Undoes `reserved`."""
        flavor = replace(shape.flavor, is_reserved=False)
        return shape.base if flavor == Flavor() else self._shapes.confined(shape.base, flavor)

    def reserved(self, shape: Shape) -> Shape:
        """A shape as kept to the nodes that are reserved for its queue, where it is charged nothing."""
        return self._shapes.confined(shape.base, replace(shape.flavor, is_reserved=True))

    def confined(self, shape: Shape, flavor: Flavor) -> Shape:
        """A waiting pod's shape, kept to the nodes of one flavor."""
        return self._shapes.confined(
            shape.base, replace(flavor, is_reserved=True) if shape.flavor.is_reserved else flavor
        )

    @property
    def has_flavors(self) -> bool:
        """Whether it can matter which of the nodes with room for a pod's GPUs it gets."""
        return self.charging.varies or len(self.nodes.gpu_models) > 1

    def remember_variants(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """As `NodeTable.remember`, for small values that depend on the charging too."""
        if self._variants_of != (now := (self.nodes.version, self.charging)):
            self._variants.clear()
            self._variants_of = now
        return self._variants.remember(key, compute, 0)

    def is_stuck(self, key: str) -> bool:
        """Whether this terminating pod is so slow in going that its room is no longer counted on."""
        return self._entries[key].stuck

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self.settings.scheduler_names

    def is_kept_by_a_budget(self, pod: Pod) -> bool:
        """Whether it has a disruption budget that allows none."""
        return not all(self.budgets.allowed[key] for key in self.budgets.lowered_by(pod))

    def queue_of(self, pod: Pod) -> str:
        return self.queue_sources.queue_of(pod)

    def store(self, kind: type[SomeStore]) -> SomeStore:
        """A plugin's store, for the code that carries out or describes that plugin's choices."""
        return next(store for store in self._stores if isinstance(store, kind))

    def why_blocked(self, pod: Pod) -> BlockedClaim | None:
        """The claim that keeps this pod off every node, if a store knows of one."""
        return next(
            filter(None, (store.why_blocked(pod.key) for store in self._stores)), self.devices.why_blocked(pod.key)
        )

    def prebinds(self, placed: Iterable[PlacedPod]) -> tuple[Prebind, ...]:
        """The stores' final choices for the pods that a pass has placed, which come in the order of placing."""
        if not self._facts:
            return ()
        concerned = [pod for pod in placed if pod.key in self._facts]
        return tuple(prebind for store in self._stores for prebind in store.choose(concerned))

    def objects_after(self, prebind: Prebind) -> list[ClusterObject]:
        """The objects that carrying out this choice changes, as they are then."""
        return [item for store in self._stores for item in store.objects_after(prebind)]

    def _mark_stuck_pods(self, now: float) -> list[float]:
        """Puts the stuck pods in the later view and takes the others out. Returns when each will next change sides."""
        deadlines, self.leaving = [], self.devices.leaving
        for key in self.terminating:
            entry = self._entries[key]
            is_stuck, until = _stuck_until(entry.pod, now, self.settings.stuck_after)
            if entry.stuck != is_stuck:
                self._vacate(entry)
                entry.stuck = is_stuck
                self._add_to_views(entry)
            self.leaving += not is_stuck
            if until is not None:
                deadlines.append(until)
        return deadlines

    def _await_returning_pods(self, now: float) -> list[float]:
        """Lists the evicted members that are still demand. Returns when each ceases to be."""
        awaited = list(self._returning.awaited(now, self.owners.members))
        pods = [(self.pods.get(pod.key, pod), pod.node) for pod, _ in awaited]
        self.returning = [(self.queue_of(pod), self._charge_of_gone(pod, node)) for pod, node in pods]
        return [until for _, until in awaited] if self.queues else []

    def _charge_of_gone(self, pod: Pod, node: str) -> Requests:
        """What an evicted member was charged, on the node that it had."""
        counted = self.queue_sources.charge_of(pod)
        if not self.charging.varies:
            return self.charging.charge(counted, Flavor())
        shape = self._shapes.sign(Subject(pod.spec, frozenset(), False, ()), counted)
        return self._as_charged(pod, shape, self.nodes.get(node)).charge

    def _mark_resting_nodes(self, now: float) -> Iterable[float]:
        """Closes the nodes that rest and opens those that have rested. Returns when each rest ends."""
        resting = self._rests.at(now, self.nodes.nodes)
        if resting != self.nodes.resting:
            self.nodes.rest(resting)
            self.changes.layout = True
        return resting.values()

    def _follow_reservations(self, now: float) -> float | None:
        """Signs the pods again for which a dated reservation has changed. Returns when the time next does that."""
        dated, was_on = self.dated, self.dated.holders_on
        nominees = [(self.queue_of(pod), pod.nominated) for pod in self.nominees.values() if self.is_ours(pod)]
        has_spent_budgets = not all(self.budgets.allowed.values())
        residents = Residents(self.nodes, self.running_pods, nominees, self._kept_on if has_spent_budgets else None)
        if dated.advance(now, self.version, self.queues, residents):
            self.changes.layout = True
            for node in {node for node, _ in was_on.items() ^ dated.holders_on.items()} & self.nodes.row_of.keys():
                for key in self.residents.get(self.nodes.row_of[node], ()):
                    self._charge_again(self._entries[key], is_certain=True)
        if dated.terms_have_lapsed(now):
            for pod in (pod for gang in self.gang_index.waiting.values() for pod in gang.waiting()):
                if self._entries[pod.key].terms != self._terms_of(pod):
                    self._sign_again(self._entries[pod.key])
        self.refresh()
        return dated.next_change(now)

    def _kept_on(self, row: int) -> Iterator[tuple[str, float]]:
        """The queue and the declared end of each pod with GPUs on this row that a disruption budget keeps."""
        for pod in self.residents.get(row, {}).values():
            if pod.deleted is None and self.shape_of(pod).gpus and self.is_kept_by_a_budget(pod):
                yield self.queue_of(pod), pod.started + pod.policy.runtime

    def _terms_of(self, pod: Pod) -> Terms:
        applies = self.dated.current and not pod.node and self.is_ours(pod)
        return self.dated.terms_for(self.queue_of(pod), pod.policy.runtime) if applies else ()

    def _replace(self, old: Any, new: Any) -> None:
        """Hands two values of one object to the parts that keep its kind. Either may be None."""
        item = new or old
        if isinstance(item, DeletedPod):
            self.owners.set_deleted_pod(old, new)
            self._returning.replace(old, new if new and self.is_ours(new.pod) else None)
            return
        if not isinstance(item, Pod):
            (self._set_past_use if isinstance(item, PastUse) else self._set_object)(old, new)
            return
        if old and self.is_ours(old):
            self.queue_sources.remove_pod(old)
            self.owners.remove_pod(old)
            self._rests.remove_pod(old)
            self.replicas.remove(old)
        if new and self.is_ours(new):
            self.queue_sources.add_pod(new)
            self.owners.add_pod(new)
            self._rests.add_pod(new)
            self.replicas.add(new)
        self._take_pod(item.key, new)

    def _take_pod(self, key: str, pod: Pod | None) -> None:
        """Enters a pod now or, if it may have devices, at the next refresh."""
        if not self.devices.take_pod(key, pod):
            self._set_pod(key, pod)

    def _set_object(self, old: Any, new: Any) -> None:
        """As `_replace`, for anything but a pod."""
        match item := new or old:
            case Node():
                self._set_node(item.key, self.devices.take_node(item.key, new))
                self._to_sign |= self._terms.node_labels_changed(key for x in (old, new) if x for key in x.labels)
            case PastRejections():
                self._rests.set_past(item.key, new)
            case HyperNode():
                self.nodes.set_hypernode(item.key, new)
                self.changes.layout = True
            case DisruptionBudget():
                self.budgets.replace(old, new)
                self.changes.budgets.update(filter(None, (old, new)))
            case Queue():
                self.queue_sources.set_queue(item.key, new)
            case ForeignQueue():
                self.queue_sources.set_foreign_queue(item.key, new)
            case Namespace():
                self.queue_sources.set_namespace(item.key, new)
                self._to_sign |= self._terms.set_namespace(item.key, new and new.labels)
            case DatedReservation():
                self.dated.set(item.key, new)
            case Move():
                self.moves.set(item.key, new)
            case _ if isinstance(item, DeviceStore.kinds):
                self.devices.set_object(old, new)
            case _ if store := self._store_of.get(type(item)):
                store.set_object(old, new)
            case _:
                self._set_owner(old, new)

    def _set_past_use(self, old: PastUse | None, new: PastUse | None) -> None:
        """There should be one. Of several, the first by name counts."""
        self._summaries.pop(old.key if old else "", None)
        self._summaries |= {new.key: new} if new else {}
        past = self._summaries[min(self._summaries)] if self._summaries else PastUse()
        if bool(past.runtimes) != bool(self.learnt.past.runtimes):
            self._running_pods, self._stale_running = None, set()
        self.learnt = Learnt(past, self._sizes)

    def _gpus_of(self, pod: Pod) -> int:
        return sum([amount for resource, amount in pod.spec.requests if self.nodes.is_gpu(resource)])

    def _set_owner(self, old: Any, new: Any) -> None:
        if not isinstance(new or old, TrainingRuntime | EnforcedEnd):  # those are for readers, and for a live cache
            self.owners.set_object(old, new)
        if isinstance(old, Job):
            self.gang_index.set_owner(old.uid, None)
        if isinstance(new, Job):
            self.gang_index.set_owner(new.uid, new.created)

    def _refresh_stores(self) -> None:
        """Takes each store's changes, and notes the pods that must be signed with other facts."""
        pods: set[str] = set()
        for store in self._stores:
            changed = store.refresh()
            pods.update(changed.pods)
            self.changes.freed.update(changed.freed)
            self.changes.layout |= changed.offer
        for key in pods:
            if facts := tuple(fact for store in self._stores if (fact := store.facts_of(key)) is not None):
                self._facts[key] = facts
            else:
                self._facts.pop(key, None)
        self._to_sign |= pods & self._entries.keys()

    def _set_pod(self, key: str, pod: Pod | None) -> None:
        """Enters a pod, as given or as grouped, in place of the one with its key. None only takes that one away."""
        if self.queue_sources.limits or self._before_limits:
            pod = self._under_its_limits(key, pod)
        old = self.pods.get(key)
        if old == pod:
            return
        if self.moves.declared:
            for each in filter(None, (old, pod)):
                self.moves.note(each)
        stays = old is not None and pod is not None and _occupancy(old) == _occupancy(pod)
        if old and pod and stays and pod.occupies:
            self._update_in_place(old, pod)
            return
        entry = self._drop_pod(old, frees=not stays) if old else None
        was = entry.pod if entry else None
        # Finished pods, and pods that wait for another scheduler, have no part in any filter.
        matters = pod if pod and (pod.occupies or (pod.waits and (pod.nominated or self.is_ours(pod)))) else None
        self._to_sign |= self._reindex(was, matters)
        self._to_sign.discard(key)
        for store in self._stores:
            store.set_pod(key, was, matters)
        if pod:
            self._add_pod(pod, matters is not None)

    def _under_its_limits(self, key: str, pod: Pod | None) -> Pod | None:
        self._before_limits.pop(key, None)
        limits = self.queue_sources.limits_of(self.queue_of(pod)) if pod and self.is_ours(pod) else None
        limited = runtimes.under(limits, pod) if pod and limits else pod
        if pod and limited is not pod:
            self._before_limits[key] = pod
        return limited

    def _follow_limits(self, before: Mapping[str, JobLimits], default_queues: Mapping[str, str]) -> None:
        """Enters the pods again if the limits of their queues may have changed."""
        limits = self.queue_sources.limits
        if limits != before or (limits and default_queues != self.queue_sources.default_queues):
            self.gang_index.outdate({name for name in {*before, *limits} if before.get(name) != limits.get(name)})
            for key, pod in list(self.pods.items()):
                self._set_pod(key, self._before_limits.get(key, pod))

    def _update_in_place(self, old: Pod, pod: Pod) -> None:
        """Replaces a running pod that occupies the same as before, as when a bind comes back through the watch.

        The views stay as they are.
        """
        self.pods[pod.key] = self._entries[pod.key].pod = self.residents[self.nodes.row_of[pod.node]][pod.key] = pod
        if self.is_ours(pod):
            self.gang_index.remove(old)
            self.gang_index.add(pod)
        self._charge_again(self._entries[pod.key])
        for store in self._stores:
            store.set_pod(pod.key, old, pod)
        self._outdate_running((pod.key,))

    def _drop_pod(self, pod: Pod, frees: bool) -> _Entry | None:
        """Takes a pod out of every table. `frees` is false if it is about to take the same room again."""
        del self.pods[pod.key]
        self.nominees.pop(pod.key, None)
        self.terminating.pop(pod.key, None)
        if self.is_ours(pod):
            self.gang_index.remove(pod)
        entry = self._entries.pop(pod.key, None)
        if entry and self.is_ours(pod):
            self.usable_nodes.remove(entry.shape.reach)
        if entry and pod.occupies:
            if frees:
                self._vacate(entry)
            else:
                self._remove_from_views(entry)
            row = self.nodes.row_of[pod.node]
            del self.residents[row][pod.key]
            self._release_if_unused(row)
        return entry

    def _add_pod(self, pod: Pod, matters: bool) -> None:
        self.pods[pod.key] = pod
        if self.is_ours(pod):
            self.gang_index.add(pod)
        if not matters:
            return
        entry = self._entries[pod.key] = _Entry(pod, self._sign(pod), self._terms_of(pod))
        if self.is_ours(pod):
            self.usable_nodes.add(entry.shape.reach)
        if pod.occupies:
            self.residents.setdefault(self._row_for(pod.node), {})[pod.key] = pod
            self._add_to_views(entry)
            if pod.deleted is not None:
                self.terminating[pod.key] = pod.deleted
        elif pod.nominated:
            self.nominees[pod.key] = pod

    def _reindex(self, old: Pod | None, new: Pod | None) -> set[str]:
        """Updates the index of selector terms, and returns the pods that other terms select than before."""
        if old and new and old.spec == new.spec and old.labels == new.labels:
            return set()
        reselected: set[str] = set()
        if old:
            self._terms.remove_pod(old.key)
        if new:
            self._terms.add_pod(new)
            reselected |= self._terms.acquire(selector_terms_of(new.spec))
        if old:
            reselected |= self._terms.release(selector_terms_of(old.spec))
        return reselected

    def _sign(self, pod: Pod) -> Shape:
        selected_by, facts = self._terms.selecting(pod.key), self._facts.get(pod.key, ())
        subject = Subject(pod.spec, selected_by, pod.deleted is not None, facts + self._terms_of(pod))
        shape = self._shapes.sign(subject, self.queue_sources.charge_of(pod))
        shape = self._as_charged(pod, shape, self.nodes.get(pod.node)) if self.charging.varies and pod.node else shape
        return self.as_reserved_on(pod, shape, pod.node) if pod.node in self.dated.holders_on else shape

    def _as_charged(self, pod: Pod, shape: Shape, node: Node | None) -> Shape:
        charging = self.charging
        if not (node and charging.varies and shape.gpu_requests and self.is_ours(pod)):
            return shape
        parts = parts_on(shape.gpu_resources, node) if charging.units > 1 else None
        return self._shapes.confined(shape, Flavor(self.nodes.model_of(node) if charging.by_model else None, parts))

    def _refresh_charging(self, queues_count_otherwise: bool) -> None:
        """Signs every pod again if queues or nodes have changed what GPUs cost."""
        charging = Charging.of(self.queues, self.nodes)
        self._charged_slices = frozenset(self.nodes.slices), self.nodes.has_parts
        if is_new := charging != self.charging:
            self.charging, self._shapes, self.changes.layout = charging, Shapes(charging), True
        for entry in self._entries.values() if is_new or queues_count_otherwise else ():
            self._charge_again(entry, is_certain=is_new)

    def _has_gpus(self, pod: Pod) -> bool:
        return bool(pod.claims) or any(self.nodes.is_gpu(resource) for resource, _ in pod.spec.requests)

    def _could_fit(self, pods: Iterable[tuple[PodSpec, int]]) -> bool:
        shapes = [
            (self._shapes.sign(Subject(spec, frozenset(), False, ()), spec.requests), count) for spec, count in pods
        ]
        return fit_the_empty_cluster(self.nodes, shapes)

    def _charge_again(self, entry: _Entry, is_certain: bool = False) -> None:
        """Gives a pod another shape if it has come to be counted differently."""
        pod = entry.pod
        is_certain = is_certain or pod.node in self.dated.holders_on or entry.terms != self._terms_of(pod)
        if is_certain or entry.shape.counted != self.queue_sources.charge_of(pod):
            self._sign_again(entry)
            self._outdate_running((pod.key,))
            if self.is_ours(pod):
                self.gang_index.remove(pod)
                self.gang_index.add(pod)

    def _sign_again(self, entry: _Entry) -> None:
        """Gives a pod its present shape, and the views the tags that it has gained or lost."""
        old, entry.shape, entry.terms = entry.shape, self._sign(entry.pod), self._terms_of(entry.pod)
        if old is not entry.shape:
            (self.changes.gangs if entry.pod.waits else self.changes.running).add(entry.pod.membership.gang)
        if lost := old.footprint.tags - entry.shape.footprint.tags:
            self._vacate(entry, Footprint((), lost))
        if gained := entry.shape.footprint.tags - old.footprint.tags:
            self._add_to_views(entry, Footprint((), gained))

    def _vacate(self, entry: _Entry, part: Footprint | None = None) -> None:
        """Takes a pod, or a part of its footprint, out of the views, and notes that its row has room again."""
        if entry.pod.occupies:
            self._remove_from_views(entry, part)
            self.changes.freed.add(self.nodes.row_of[entry.pod.node])
            self.changes.foreign_freed |= not self.is_ours(entry.pod)

    def _add_to_views(self, entry: _Entry, part: Footprint | None = None) -> None:
        """Adds a pod, or a part of its footprint, to the views that it belongs in."""
        if entry.pod.occupies:
            self._outdate_running((entry.pod.key,))
            counts = {self.nodes.row_of[entry.pod.node]: 1}
            for view, footprint in self._footprints(entry, part):
                view.add(footprint, counts)

    def _remove_from_views(self, entry: _Entry, part: Footprint | None = None) -> None:
        """Undoes `_add_to_views`."""
        if entry.pod.occupies:
            self._outdate_running((entry.pod.key,))
            counts = {self.nodes.row_of[entry.pod.node]: 1}
            for view, footprint in self._footprints(entry, part):
                view.add(footprint, counts, sign=-1)

    def _footprints(self, entry: _Entry, part: Footprint | None) -> Iterator[tuple[View, Footprint]]:
        """The views that a pod on a node belongs in, each with what the pod, or this part of it, takes there."""
        yield self.now, part or entry.shape.footprint
        if entry.pod.deleted is None or entry.stuck:
            yield self.later, part or entry.shape.footprint
            if part is None and not self.is_ours(entry.pod):
                yield self.foreign, Footprint(entry.shape.requests, frozenset())

    def _outdate_running(self, keys: Iterable[str]) -> None:
        """Notes that `running_pods` must read these pods again."""
        if self._running_pods is not None:
            self._stale_running.update(keys)
            # Nobody has asked for it in a long while, or it is mostly the names of queues and users that are gone.
            names = max(len(self._running_pods.queues), len(self._running_pods.kinds))
            if max(len(self._stale_running), names) > len(self._entries) + 1024:
                self._running_pods, self._stale_running = None, set()

    def _set_node(self, name: str, node: Node | None) -> None:
        if node and self.nodes.relabel(node):
            return
        row = self.nodes.assign_row(name)
        had = self.nodes.nodes[row]
        self.nodes.set(row, node)
        self.owners.outdate_fits()
        self._tell_views(row)
        is_outside = node is not None and not matches(self.settings.pool, node.labels)
        self.gang_index.set_outside(name, is_outside, self.residents.get(row, {}).values())
        self._outdate_running(self.residents.get(row, ()))
        if self.charging.varies and not (had and node and self.nodes.gpus_of(had) == self.nodes.gpus_of(node)):
            for key in self.residents.get(row, ()):
                self._charge_again(self._entries[key], is_certain=True)
        self._release_if_unused(row)
        self.changes.layout = True

    def _row_for(self, name: str) -> int:
        """The row of a node's name, which is given one if need be. A pod may be seen before its node, or outlive it."""
        row = self.nodes.row_of.get(name)
        if row is None:
            row = self.nodes.assign_row(name)
            self._tell_views(row)
        return row

    def _tell_views(self, row: int) -> None:
        for view in self._views:
            view.node_changed(row)

    def _release_if_unused(self, row: int) -> None:
        if self.nodes.nodes[row] is None and not self.residents.get(row):
            self.residents.pop(row, None)
            self.nodes.release_row(row)


def _stuck_until(pod: Pod, now: float, stuck_after: float) -> tuple[bool, float | None]:
    """Whether a terminating pod is stuck, and when that changes if it stays.

    It is once it is `stuck_after` overdue. A long grace period counts too, but for `stuck_after` at either end. Our own
    victims get all of theirs, or their preemptor would evict others as well.
    """
    assert pod.deleted is not None
    slow_from, slow_until = pod.deleted - pod.deletion_grace + stuck_after, pod.deleted - stuck_after
    if not pod.evicted_by_us and slow_from < slow_until and now < slow_until:
        return (False, slow_from) if now < slow_from else (True, slow_until)
    overdue = pod.deleted + stuck_after
    return (False, overdue) if now < overdue else (True, None)


def _occupancy(pod: Pod) -> tuple[object, ...]:
    """All that decides what a pod occupies in the views."""
    return pod.node, pod.occupies, pod.deleted, pod.spec, pod.labels, pod.scheduler
