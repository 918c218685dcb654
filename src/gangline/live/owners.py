"""What an eviction must know of the objects that own pods. This stays outside the engine, since no plan reads it."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from msgspec import Struct, field

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.kinds import ENFORCED_END, JOB, Kind
from gangline.formats.workloads.evictions import EvictionRow, RestartRow, SuspendRow
from gangline.formats.workloads.table import Table
from gangline.live.ended_pods import EndedPods
from gangline.model.enforced_ends import EnforcedEnd
from gangline.model.owners import Workload
from gangline.model.pods import Pod

_PLAIN_DELETE = EvictionRow()


class Reference(Struct, rename="camel", frozen=True):
    """An object in some namespace, as an owner reference or an event names it."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(wire.Wire):
    """The metadata that an eviction reads and writes."""

    name: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[Reference] = []

    @property
    def controllers(self) -> list[Reference]:
        return [owner for owner in self.owner_references if owner.controller]


class _Object(wire.Wire):
    metadata: Metadata = field(default_factory=Metadata)


class _FailureRule(wire.Wire):
    action: str = ""
    on_pod_conditions: list[wire.Condition] = []


class _FailurePolicy(wire.Wire):
    rules: list[_FailureRule] = []


class _JobSpec(wire.Wire):
    pod_failure_policy: _FailurePolicy = field(default_factory=_FailurePolicy)


class _Job(_Object):
    spec: _JobSpec = field(default_factory=_JobSpec)


class Owner(NamedTuple):
    """An object of one of the kinds in the table of workloads."""

    key: str
    path: str
    alias: str  # empty if the table cannot read it
    reference: Reference
    controllers: list[Reference]  # such as a JobSet's TrainJob
    restart: RestartRow | None
    suspend: SuspendRow | None
    suspension: str  # our annotation, while we owe it a resume
    is_resumed: bool  # though it has our annotation


class Owners:
    """The operators' objects with the pods of each, the Jobs that one failed pod can end, and what is out of time."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.suspended: dict[str, Owner] = {}
        self.one_suspended = asyncio.Event()
        self.ended_pods = EndedPods()
        self._owners: dict[str, Owner] = {}
        self._by_alias: dict[str, set[str]] = {}
        self._pod_aliases: dict[str, str] = {}
        self._pods_by_alias: dict[str, set[str]] = {}
        self._failing_jobs: set[str] = set()

    def put(self, kind: Kind[Any], key: str, item: wire.Json, value: object) -> None:
        """Notes a Job, an operator's object or an EnforcedEnd. `value` is what was read from it, if it could be."""
        if isinstance(value, EnforcedEnd):
            self.ended_pods.put_record(value)
        if kind is not JOB and kind.model is not Workload:
            return
        self.remove(kind, key)
        with suppress(InputError):
            if kind is JOB and _fails_on_an_eviction(wire.decode(item, _Job)):
                self._failing_jobs.add(key)
            elif kind.model is Workload:
                self._put_owner(kind, key, item, value.alias if isinstance(value, Workload) else "")

    def remove(self, kind: Kind[Any], key: str) -> None:
        if kind is JOB:
            self._failing_jobs.discard(key)
        elif kind is ENFORCED_END:
            self.ended_pods.remove_record(key)
        elif kind.model is Workload and (owner := self._owners.pop(key, None)):
            self.suspended.pop(key, None)
            _discard(self._by_alias, owner.alias, key)

    def put_pod(self, pod: Pod, metadata: wire.Metadata) -> None:
        alias = pod.link.workload if pod.link else ""
        if not alias and pod.controller:  # it may be in a gang by other means
            with suppress(InputError):
                alias = match.alias if (match := self.table.match(metadata)) else ""
        self.remove_pod(pod.key)
        if alias:
            self._pod_aliases[pod.key] = alias
            self._pods_by_alias.setdefault(alias, set()).add(pod.key)

    def remove_pod(self, key: str) -> None:
        if alias := self._pod_aliases.pop(key, None):
            _discard(self._pods_by_alias, alias, key)

    def owners_of(self, pod: Pod) -> list[Owner]:
        """There may be several: a RayCluster and its RayJob go by one alias."""
        alias = self._pod_aliases.get(pod.key)
        return [self._owners[key] for key in sorted(self._by_alias.get(alias, ()))] if alias else []

    def topmost_of(self, pod: Pod) -> str:
        """The UID of the topmost owner that we know, since an operator may make those below it again."""
        owners = self.owners_of(pod)
        uids = {owner.reference.uid for owner in owners}
        topmost = (owner for owner in owners if uids.isdisjoint(each.uid for each in owner.controllers))
        return next((owner.reference.uid for owner in topmost), pod.controller)

    def pods_of(self, owner: Owner) -> Collection[str]:
        return self._pods_by_alias.get(owner.alias, ())

    def eviction_of(self, pod: Pod) -> EvictionRow:
        return row.eviction if (row := self.table.row_of(pod.labels)) else _PLAIN_DELETE

    def fails_on_an_eviction(self, namespace: str, controller: Reference) -> bool:
        """Whether it is a Job whose `podFailurePolicy` could end it for the exit of an evicted pod."""
        return controller.kind == JOB.name and f"{namespace}/{controller.name}" in self._failing_jobs

    def _put_owner(self, kind: Kind[Any], key: str, item: wire.Json, alias: str) -> None:
        row = next(
            row
            for row in self.table.rows
            if any((each.kind, each.api_version) == (kind.name, kind.api_version) for each in row.kinds)
        )
        metadata, suspend, restart = read_metadata(item), row.eviction.suspend, row.eviction.restart
        suspension = metadata.annotations.get(keys.SUSPENDED, "")
        owner = self._owners[key] = Owner(
            key,
            kind.path_of(key),
            alias,
            Reference(kind.api_version, kind.name, metadata.name, metadata.uid),
            metadata.controllers,
            restart if restart and restart.covers(kind.name) else None,
            suspend if suspend and suspend.covers(kind.name) else None,
            suspension,
            bool(suspend and suspension and not value_at(wire.decode(item, dict[str, Any]), suspend.fields[0])),
        )
        self._by_alias.setdefault(alias, set()).add(key)
        if owner.suspend and owner.suspension:
            self.suspended[key] = owner
            self.one_suspended.set()


def read_metadata(item: wire.Json) -> Metadata:
    return wire.decode(item, _Object).metadata


def value_at(item: object, path: str) -> object:
    """The value of a field such as `spec.suspend`, or None."""
    return reduce(lambda outer, key: outer.get(key) if isinstance(outer, dict) else None, path.split("."), item)


def _fails_on_an_eviction(job: _Job) -> bool:
    """The first rule that matches a pod decides, and we cannot know which exit codes its containers will give."""
    for rule in job.spec.pod_failure_policy.rules:
        if rule.action == "FailJob":
            return True
        if any(each.type == "DisruptionTarget" and each.status != "False" for each in rule.on_pod_conditions):
            return False
    return False


def _discard(index: dict[str, set[str]], alias: str, key: str) -> None:
    index[alias].discard(key)
    if not index[alias]:
        del index[alias]
