"""Everything that the engine knows of the cluster, kept up to date change by change.

It holds two views. *Now* has every pod that is on a node. *Later* leaves out the pods that are terminating,
unless they are stuck, and during a pass it also holds the nominees.
"""

import copy
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gangline.engine.cluster.running import RunningPod, RunningPods
from gangline.engine.cluster.shapes import Shape, Shapes, selector_terms_of
from gangline.engine.gangs.index import GangIndex
from gangline.engine.gangs.intake import Intake
from gangline.engine.plugins.interface import Subject
from gangline.engine.plugins.volumes.storage import Storage
from gangline.engine.tables.changes import ClusterChanges
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.terms import TermIndex
from gangline.engine.tables.view import Footprint, View
from gangline.model.cluster import ClusterObject, DisruptionBudget, Namespace
from gangline.model.nodes import Node
from gangline.model.owners import Job
from gangline.model.pods import Pod, Protection
from gangline.model.queues import Queue
from gangline.model.selectors import matches
from gangline.model.settings import Settings
from gangline.model.topologies import HyperNode
from gangline.model.volumes import Attachment, StorageObject, Volume


@dataclass(slots=True)
class _Entry:
    """A pod that is on a node, or may be put on one."""

    pod: Pod
    shape: Shape
    stuck: bool = False


class ClusterState:
    def __init__(self, settings: Settings, objects: Iterable[ClusterObject] = ()) -> None:
        self.settings = settings
        self.nodes = NodeTable(settings)
        self.now = View(self.nodes, settings.batching)
        self.later = View(self.nodes, settings.batching)
        self.foreign = View(self.nodes, settings.batching)  # other schedulers' requests in the later view
        self.empty = View(self.nodes, settings.batching)
        self._views = self.now, self.later, self.foreign, self.empty
        self.gang_index = GangIndex()
        self.storage = Storage(self.nodes.supply)
        self.changes = ClusterChanges()  # since they were last taken
        self.intake = Intake(settings)
        self.given: dict[tuple[type, str], ClusterObject] = {}
        self.budgets: dict[str, DisruptionBudget] = {}
        self.residents: dict[int, dict[str, Pod]] = {}  # the pods on each node row
        self.pods: dict[str, Pod] = {}  # as cast, with the expected ones
        self.nominees: dict[str, Pod] = {}  # waiting pods that name a node, whichever scheduler they belong to
        self.leaving = 0  # pods that are in the now view only, as of the last `advance`
        self._entries: dict[str, _Entry] = {}
        self.terminating: dict[str, float] = {}  # when each was due to be gone
        self._probes = TermIndex()
        self._shapes = Shapes()
        self._reselected: set[str] = set()  # pods whose probes or mounts are not those that they were signed with
        self._reattached: set[str] = set()  # nodes whose leftover attachments must be counted again
        self._timetable: RunningPods | None = None  # made when a gang first reserves
        self._untimed: set[str] = set()  # pods that it has yet to learn of
        for item in objects:
            self.put(item)
        for view in self._views:
            view.open()
        self.refresh()

    @property
    def queues(self) -> dict[str, Queue]:
        return self.intake.queues

    def put(self, item: ClusterObject) -> bool:
        """Adds or replaces an object. Tells whether that changed anything."""
        old = self.given.get((type(item), item.key))
        if old == item:
            return False
        self.given[type(item), item.key] = item
        self._replace(old, item)
        return True

    def remove(self, kind: type[ClusterObject], key: str) -> bool:
        old = self.given.pop((kind, key), None)
        if old:
            self._replace(old, None)
        return old is not None

    def as_given(self, pod: Pod) -> Pod:
        given = self.given[Pod, pod.key]
        assert isinstance(given, Pod)
        return given

    def take_changes(self) -> ClusterChanges:
        self.refresh()
        changes, self.changes = self.changes, ClusterChanges()
        return changes

    def advance(self, now: float) -> float | None:
        """Moves the clock. Returns when it next matters: a pod would count as stuck, or room cease to be held."""
        self.intake.families.advance(now)
        self.refresh()
        deadlines = []
        for key, due in self.terminating.items():
            entry, deadline = self._entries[key], due + self.settings.stuck_after
            if entry.stuck != (now >= deadline):
                self._vacate(entry)
                entry.stuck = not entry.stuck
                self._occupy(entry, +1)
            if not entry.stuck:
                deadlines.append(deadline)
        self.leaving = len(deadlines)
        return min(filter(None, [*deadlines, self.intake.families.next_deadline]), default=None)

    def refresh(self) -> None:
        """Brings shapes and gangs up to date. One change may touch very many, so it is done once for a burst."""
        if self.intake.merge_queues():
            self.gang_index.set_usual_queues(self.intake.usual_queues)
            self.changes.layout = True
        for key, pod in self.intake.families.refresh():
            self._set_pod(key, pod)
        for gang in self.gang_index.refresh(self.changes):
            self._retime(pod.key for pod in gang.running)
        for key in self.storage.refresh() & self._entries.keys():
            self._reselected.add(key)
            self._reattached.add(self._entries[key].pod.node)
        for key in self._reselected:
            self._sign_again(self._entries[key])
        self._reselected.clear()
        for name in self._reattached:
            self._count_leftovers(name)
        self._reattached.clear()

    def timetable(self) -> RunningPods:
        if self._timetable is None:
            self._timetable, self._untimed = RunningPods(), set(self._entries)
        for key in self._untimed:
            entry = self._entries.get(key)
            runs = entry and entry.pod.occupies and entry.pod.deleted is None
            self._timetable.set(
                key, self.stay_of(entry.pod, self.nodes.row_of[entry.pod.node]) if entry and runs else None
            )
        self._untimed = set()
        return self._timetable

    def stay_of(self, pod: Pod, row: int) -> RunningPod:
        gang = self.gang_index.gangs[pod.membership.gang] if self.is_ours(pod) else None
        shield = max(pod.policy.protection, gang.protection if gang else Protection.NONE)
        return RunningPod(
            self.shape_of(pod).footprint,
            row,
            gang.created if gang else pod.created,
            gang is not None and gang.may_have_retried(pod),
            pod.started,
            pod.policy.runtime,
            endless=pod.policy.is_service or shield > Protection.OUTSIDE,
            evictable=gang is not None and not shield,
            queue=gang.queue if gang and pod.node not in self.gang_index.outside else None,
            priority=gang.priority if gang else pod.priority,
        )

    def seen_through(self, view: View) -> "ClusterState":
        """For placing pods in that view, as if it were both of ours."""
        cluster = copy.copy(self)
        cluster.now = cluster.later = view
        return cluster

    def shape_of(self, pod: Pod) -> Shape:
        return self._entries[pod.key].shape

    def is_stuck(self, key: str) -> bool:
        return self._entries[key].stuck

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self.settings.scheduler_names

    def _replace(self, old: Any, new: Any) -> None:
        """Two values of one object. One may be None."""
        item: ClusterObject = new or old
        counted = [(each, sign) for each, sign in ((old, -1), (new, +1)) if each]
        match item:
            case Pod():
                for pod, sign in counted:
                    if self.is_ours(pod):
                        self.intake.count_pod(pod, sign)
                self._set_pod(item.key, new)
            case Node():
                self._set_node(item.key, new)
            case HyperNode():
                self.nodes.set_hypernode(item.key, new)
                self.changes.layout = True
            case DisruptionBudget():
                self.budgets.pop(item.key, None)
                self.budgets |= {item.key: new} if new else {}
                self.changes.budgets = True
            case _ if isinstance(item, StorageObject):
                self._set_storage(old, new)
            case _:
                for each, sign in counted:
                    self.intake.count(each, sign)
                    if isinstance(each, Job):
                        self.gang_index.set_owner(each.uid, each.created if sign > 0 else None)
                if isinstance(item, Namespace):
                    self._reselected |= self._probes.set_namespace(item.key, new and new.labels)

    def _set_pod(self, key: str, pod: Pod | None) -> None:
        old = self.pods.get(key)
        if old == pod:
            return
        stays = old is not None and pod is not None and _seat(old) == _seat(pod)
        if old and pod and stays and pod.occupies:
            self._restate(old, pod)
            return
        entry = self._drop_pod(old, frees=not stays) if old else None
        was = entry.pod if entry else None
        # Finished pods, and pods that wait for another scheduler, have no part in any rule.
        matters = pod if pod and (pod.occupies or (pod.waits and (pod.nominated or self.is_ours(pod)))) else None
        self._reselected |= self._reindex(was, matters)
        self._reselected.discard(key)
        self.storage.set_pod(key, matters)
        if self.storage.has_attachments:
            self._reattached.update(each.node or each.nominated for each in (old, pod) if each)
        if pod:
            self._add_pod(pod, matters is not None)

    def _restate(self, old: Pod, pod: Pod) -> None:
        """It keeps its seat, as when a bind comes back through the watch, so the views stay as they are."""
        self.pods[pod.key] = self._entries[pod.key].pod = self.residents[self.nodes.row_of[pod.node]][pod.key] = pod
        if self.is_ours(pod):
            self.gang_index.remove(old)
            self.gang_index.add(pod)
        self.storage.set_pod(pod.key, pod)
        self._retime((pod.key,))

    def _drop_pod(self, pod: Pod, frees: bool) -> _Entry | None:
        del self.pods[pod.key]
        self.nominees.pop(pod.key, None)
        self.terminating.pop(pod.key, None)
        if self.is_ours(pod):
            self.gang_index.remove(pod)
        entry = self._entries.pop(pod.key, None)
        if entry and pod.occupies:
            self._vacate(entry) if frees else self._occupy(entry, -1)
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
        entry = self._entries[pod.key] = _Entry(pod, self._sign(pod))
        if pod.occupies:
            self.residents.setdefault(self._claim_row(pod.node), {})[pod.key] = pod
            self._occupy(entry, +1)
            if pod.deleted is not None:
                self.terminating[pod.key] = pod.deleted
        elif pod.nominated:
            self.nominees[pod.key] = pod

    def _reindex(self, old: Pod | None, new: Pod | None) -> set[str]:
        """Returns the pods that other probes select than before."""
        if old and new and old.spec == new.spec and old.labels == new.labels:
            return set()
        reselected: set[str] = set()
        if old:
            self._probes.remove_pod(old.key)
        if new:
            self._probes.add_pod(new)
            reselected |= self._probes.acquire(selector_terms_of(new.spec))
        if old:
            reselected |= self._probes.release(selector_terms_of(old.spec))
        return reselected

    def _sign(self, pod: Pod) -> Shape:
        selected_by, mounts = self._probes.selecting(pod.key), self.storage.mounts_of(pod.key)
        return self._shapes.sign(Subject(pod.spec, selected_by, pod.deleted is not None, mounts))

    def _sign_again(self, entry: _Entry) -> None:
        old, entry.shape = entry.shape, self._sign(entry.pod)
        if entry.pod.waits and old is not entry.shape:
            self.changes.gangs.add(entry.pod.membership.gang)
        if lost := old.footprint.tags - entry.shape.footprint.tags:
            self._vacate(entry, Footprint((), lost))
        if gained := entry.shape.footprint.tags - old.footprint.tags:
            self._occupy(entry, +1, Footprint((), gained))

    def _vacate(self, entry: _Entry, part: Footprint | None = None) -> None:
        if entry.pod.occupies:
            self._occupy(entry, -1, part)
            self.changes.freed.add(self.nodes.row_of[entry.pod.node])
            self.changes.foreign_freed |= not self.is_ours(entry.pod)

    def _occupy(self, entry: _Entry, sign: int, part: Footprint | None = None) -> None:
        if entry.pod.occupies:
            counts = {self.nodes.row_of[entry.pod.node]: 1}
            self._retime((entry.pod.key,))
            self.now.add(part or entry.shape.footprint, counts, sign)
            if entry.pod.deleted is None or entry.stuck:
                self.later.add(part or entry.shape.footprint, counts, sign)
                if part is None and not self.is_ours(entry.pod):
                    self.foreign.add(Footprint(entry.shape.requests, frozenset()), counts, sign)

    def _retime(self, keys: Iterable[str]) -> None:
        if self._timetable is not None:
            self._untimed.update(keys)
            # Nobody has asked for it in a long while, or it is mostly the names of queues that are gone.
            if max(len(self._untimed), len(self._timetable.queues)) > len(self._entries) + 1024:
                self._timetable, self._untimed = None, set()

    def _set_node(self, name: str, node: Node | None) -> None:
        row = self.nodes.claim_row(name)
        self.nodes.set(row, node)
        self._tell_views(row)
        is_outside = node is not None and not matches(self.settings.pool, node.labels)
        self.gang_index.set_outside(name, is_outside, self.residents.get(row, {}).values())
        self._retime(self.residents.get(row, ()))
        self._release_if_unused(row)
        self.changes.layout = True

    def _claim_row(self, name: str) -> int:
        """A pod may be seen before its node, or outlive it."""
        row = self.nodes.row_of.get(name)
        if row is None:
            row = self.nodes.claim_row(name)
            self._tell_views(row)
        return row

    def _tell_views(self, row: int) -> None:
        for view in self._views:
            view.node_changed(row)

    def _release_if_unused(self, row: int) -> None:
        if self.nodes.nodes[row] is None and not self.residents.get(row):
            self.residents.pop(row, None)
            self.nodes.release_row(row)

    def _set_storage(self, old: StorageObject | None, new: StorageObject | None) -> None:
        item = new or old
        assert item
        if self.storage.store(type(item), item.key, new):
            self.nodes.forget()
            self.changes.layout |= any(self.storage.is_wanted(each) for each in (old, new) if each)
        self._reattached.update(each.node for each in (old, new) if isinstance(each, Attachment))
        self._reattached.update(self.storage.nodes_attaching(item.key) if isinstance(item, Volume) else ())

    def _count_leftovers(self, name: str) -> None:
        """A victim's devices outlast it. Where a pod is nominated they count as going, or it would evict again."""
        row = self.nodes.row_of.get(name, -1)
        leftovers = self.storage.leftovers_on(name, self.residents.get(row, ()))
        is_awaited = bool(leftovers) and any(pod.nominated == name for pod in self.nominees.values())
        lasting = [attachment for attachment in leftovers if attachment.is_stuck or not is_awaited]
        for view, attachments in ((self.now, leftovers), (self.later, lasting)):
            if view.set_leftovers(name, Counter(attachment.driver for attachment in attachments)) and row >= 0:
                self.changes.freed.add(row)


def _seat(pod: Pod) -> tuple[object, ...]:
    return pod.node, pod.occupies, pod.deleted, pod.spec, pod.labels, pod.scheduler
