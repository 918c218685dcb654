"""A cluster from the files of `-f`: what `kubectl get -o json|yaml` prints, or manifests written by hand."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any
from zlib import crc32

import msgspec

from gangline.formats.dialects import volcano
from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import compute_domains, devices, expansion, keys, wire
from gangline.formats.kubernetes.expansion import Manifest
from gangline.formats.kubernetes.kinds import CLAIM, OUTLINE, Kind, deleted_pod_kind, kinds_for
from gangline.formats.kubernetes.manifests import AS_IF_ADMITTED, Manifests
from gangline.formats.kubernetes.server_defaults import ServerDefaults
from gangline.formats.kubernetes.unreadable import UNREADABLE
from gangline.formats.snapshots.document import Heading, Snapshot, is_heading, read_heading
from gangline.formats.snapshots.records import Record, Records, record_of
from gangline.formats.sources import Item, read_items
from gangline.formats.workloads import trainer, volcano_jobs
from gangline.formats.workloads.outlines import Outline
from gangline.formats.workloads.table import table_of
from gangline.model.cluster import ClusterObject
from gangline.model.devices import ClaimTemplate
from gangline.model.owners import Dialect, PodGroup, TrainingRuntime, Workload, group_key
from gangline.model.pods import Pod
from gangline.model.settings import ReaderSettings
from gangline.model.volumes import VolumeClaim

_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_API_VERSION = re.compile(r"v1|[a-z0-9.-]+/[a-z0-9-]+")
_SKIPPED_KINDS_SHOWN = 12
_TRAIN_JOB, _VOLCANO_JOB = (trainer.API_VERSION, "TrainJob"), (volcano_jobs.API_VERSION, "Job")


class ClusterFiles:
    """The objects in some files, with what an API server and its controllers would add to manifests."""

    def __init__(
        self,
        paths: Sequence[str],
        settings: Mapping[str, Any] = {},
        base: Iterable[ClusterObject] = (),
        records: Records | None = None,
        saved: Snapshot | None = None,
        takes_others: Callable[[str, str, wire.Json], bool] | None = None,
    ) -> None:
        """Reads the files, on top of `base` and of `saved`.

        `settings` are those that the user has chosen; a snapshot gives the others. `records` is filled with the files'
        objects as a snapshot would hold them. `takes_others` is offered the objects of other kinds, with their kind
        and apiVersion.
        """
        self._takes_others = takes_others
        self.warnings: list[str] = []
        self.snapshot: Heading | None = saved.heading if saved else None
        self._objects: dict[tuple[type, str], ClusterObject] = {(type(item), item.key): item for item in base}
        self._of_the_base = set(self._objects)  # which files are meant to replace
        self._records = records
        self._chosen = {name: settings[name] for name in ReaderSettings._fields if name in settings}
        self._use_settings(ReaderSettings(**self._chosen))
        self._manifests = Manifests(self._objects, self.warnings.append)
        self._defaults = ServerDefaults(self._objects, self.warnings.append)
        self._generated_names = _GeneratedNames(self._objects)
        self._skipped: Counter[str] = Counter()
        self._for_kueue: set[str] = set()  # the pods and groups that have been warned of
        self._operators_objects: dict[tuple[str, str], Item] = {}  # by kind and key
        self._channels: list[tuple[str, devices.ClaimTemplate]] = []  # of ComputeDomains, each with its file
        saved_records = saved.records if saved else ()
        for item in chain(map(Record.as_item, saved_records), read_items(paths, self.warnings.append)):
            try:
                self._read_heading(item) if is_heading(item) else self._read(item)
            except InputError as error:
                what = "the snapshot" if is_heading(item) else f"{item.kind} {item.name or 'with no name'}"
                raise InputError(f"{item.file}: {what}: {error}") from None
        for file, template in self._channels:
            if (ClaimTemplate, template.metadata.key) not in self._objects:
                self._add(file, self._kinds.by_name["ResourceClaimTemplate"], template)
        self._manifests.expand(self._add_pods, self._completed)
        self._defaults.fill_in()
        if self.snapshot:
            for pod in self.snapshot.memory.pods_with_bind_failures(self._objects):
                self._objects[Pod, pod.key] = pod
            with concerning("the snapshot's memory"):
                self._objects |= {(type(past), past.key): past for past in self.snapshot.memory.past_rejections()}
        self._warn_of_what_is_skipped()

    @property
    def objects(self) -> list[ClusterObject]:
        return list(self._objects.values())

    def _use_settings(self, settings: ReaderSettings) -> None:
        self._settings, self._kinds = settings, _Kinds(settings)

    def _read_heading(self, item: Item) -> None:
        if self.snapshot:
            self.warnings.append(f"{item.file}: its time and settings replace those of an earlier snapshot")
        self.snapshot = read_heading(item, self.warnings.append)
        if (settings := self.snapshot.settings.for_readers._replace(**self._chosen)) != self._settings:
            if self._objects or self._skipped:
                raise InputError(
                    "its settings add workloads or userKeys, by which other files are read, so give it first"
                )
            self._use_settings(settings)

    def _read(self, item: Item) -> None:
        kind, makes_pods = self._kinds.find(item.kind, item.api_version)
        if (item.api_version.partition("/")[0], item.kind) == (compute_domains.GROUP, compute_domains.KIND):
            self._channels += [(item.file, each) for each in [compute_domains.template_for(item.raw)] if each]
            return
        if kind is None and not makes_pods:
            if self._takes_others and self._takes_others(item.kind, item.api_version, item.raw):
                return
            self._skipped[f"{item.kind} ({item.api_version})" if item.kind in self._kinds.by_name else item.kind] += 1
            return
        item = item if item.name else self._generated_names.named(item)
        if not item.name:
            raise InputError("it has no `metadata.name`")
        manifest = expansion.built_in_manifest(item.kind, item.raw) if makes_pods else None
        if kind:
            wired = kind.decode(item.raw)
            if isinstance(wired, wire.Pod) and expansion.is_yet_to_meet_kueue(wired):
                wired = self._admitted(item.file, wired)
            self._add(item.file, kind, wired)
            if isinstance(wired, Outline) and kind is not OUTLINE:
                manifest = expansion.operators_manifest(wired, self._kinds.rows[wired.row], item.raw)
                if (kind.api_version, kind.name) in (_TRAIN_JOB, _VOLCANO_JOB):
                    self._operators_objects[kind.name, wired.metadata.key] = item
        if manifest:
            self._manifests.note(item.file, item.kind, manifest)

    def _admitted(self, file: str, pod: wire.Pod) -> wire.Pod:
        metadata = pod.metadata
        group = (metadata.labels | metadata.annotations).get(keys.KUEUE_GROUP)
        name = f"pod group {metadata.namespace_or_default}/{group}" if group else f"Pod {metadata.key}"
        if name not in self._for_kueue:
            self._for_kueue.add(name)
            self.warnings.append(f"{file}: {name} {AS_IF_ADMITTED}")
        return expansion.admitted_pod(pod)

    def _add(self, file: str, kind: Kind[Any], wired: wire.Object) -> None:
        value = kind.read(wired)
        key = type(value), value.key
        if self._objects.get(key, value) != value and key not in self._of_the_base:
            self.warnings.append(
                f"{file}: {kind.name} {value.key.removeprefix(kind.prefix)} replaces an earlier one of that name"
            )
        self._objects[key] = value
        self._of_the_base.discard(key)
        if self._records is not None:
            self._records[key] = record_of(kind, wired, self._settings)
        if kind is not UNREADABLE and not isinstance(wired, wire.DeletedPod):
            self._defaults.note(value.key, wired)

    def _completed(self, manifest: Manifest) -> Manifest | None:
        """Adds the object that its operator would make before any pod, if there is one."""
        item = self._operators_objects.get((manifest.kind, manifest.metadata.key)) if manifest.row else None
        if item is None:
            return manifest
        return (self._with_its_runtime if item.kind == "TrainJob" else self._with_its_group)(manifest, item)

    def _with_its_group(self, manifest: Manifest, item: Item) -> Manifest:
        """Adds the PodGroup of Volcano's Job, and returns the manifest with its pods in that."""
        job, name = wire.decode(item.raw, volcano_jobs.Job), manifest.metadata.name
        while (PodGroup, group_key(Dialect.VOLCANO, manifest.metadata.namespace_or_default, name)) in self._objects:
            name += "-new"
        kind, _ = self._kinds.find("PodGroup", volcano.API_VERSION)
        assert kind
        self._add(item.file, kind, kind.decode(volcano_jobs.group_of(job, name)))
        links = volcano_jobs.links_to(name, job)
        batches = [batch._replace(mutation=links.get(batch.scope["role"])) for batch in manifest.batches]
        return manifest._replace(batches=batches)

    def _with_its_runtime(self, manifest: Manifest, item: Item) -> Manifest | None:
        """Adds the JobSet that Trainer would make for a TrainJob, and returns its manifest."""
        job = wire.decode(item.raw, trainer.TrainJob)
        name, runtime = (
            f"{item.file}: TrainJob {job.metadata.key}",
            self._objects.get((TrainingRuntime, job.runtime_key)),
        )
        if (Workload, f"JobSet {job.metadata.key}") in self._objects:
            self.warnings.append(
                f"{name} has a JobSet already, so no pods are made from it; to plan a new one, rename it"
            )
            return None
        if not isinstance(runtime, TrainingRuntime):
            self.warnings.append(f"{name} has no pods to plan, since its {job.runtime_key} is not known")
            return None
        data, kind = trainer.job_set_of(job, runtime), self._kinds.by_name["JobSet"]
        outline = kind.decode(data)
        self._add(item.file, kind, outline)
        made = expansion.operators_manifest(outline, self._kinds.rows[outline.row], data)
        return made._replace(metadata=manifest.metadata)

    def _add_pods(self, file: str, manifest: Manifest) -> None:
        for number, (pod, claims) in enumerate(expansion.pods_of(manifest, self._defaults.priority_of)):
            if number == 0 and manifest.row and not table_of(self._settings.workloads).match(pod.metadata):
                self.warnings.append(
                    f"{file}: the pods of {manifest.kind} {manifest.metadata.key} are planned as no gang: "
                    "in the settings, its row's `labels` must match its `pods`"
                )
            for claim in (CLAIM.decode(msgspec.json.encode(claim)) for claim in claims):
                if (VolumeClaim, claim.metadata.key) not in self._objects:
                    self._add(file, CLAIM, claim)
            while (Pod, pod.metadata.key) in self._objects:
                pod.metadata.name += "-new"
            self._add(file, self._kinds.by_name["Pod"], pod)

    def _warn_of_what_is_skipped(self) -> None:
        if self._skipped:
            kinds = [f"{count} {kind}" for kind, count in sorted(self._skipped.items())]
            more = f" and {len(kinds) - _SKIPPED_KINDS_SHOWN} more kinds" * (len(kinds) > _SKIPPED_KINDS_SHOWN)
            self.warnings.append(
                f"skipped {', '.join(kinds[:_SKIPPED_KINDS_SHOWN])}{more}, which gangline does not read"
            )


class _Kinds:
    """The kinds as files name them: in any version of their group, or with no apiVersion at all."""

    def __init__(self, settings: ReaderSettings) -> None:
        kinds = (*kinds_for(settings), OUTLINE, UNREADABLE, deleted_pod_kind(settings))
        self.rows = {row.name: row for row in reversed(table_of(settings.workloads).rows)}
        self.by_name = {kind.name: kind for kind in reversed(kinds)}
        self.find = lru_cache(maxsize=256)(self._find)
        self._by_group = {(kind.group, kind.name): kind for kind in kinds}
        self._spellings = {name.lower(): name for _, name in (*self._by_group, *expansion.BUILT_IN_KINDS)}

    def _find(self, name: str, api_version: str) -> tuple[Kind[Any] | None, bool]:
        """Returns the kind, if we read it, and whether it is one of Kubernetes' own that make pods."""
        self._check_type(name, api_version)
        group = api_version.rpartition("/")[0]
        kind = self._by_group.get((group, name)) if api_version else self.by_name.get(name)
        group = kind.group if kind else group if api_version else "apps"
        return kind, (group, name) in expansion.BUILT_IN_KINDS

    def _check_type(self, kind: str, api_version: str) -> None:
        """Refuses a misspelt kind or apiVersion, which would otherwise pass for some other kind and be skipped."""
        if (spelling := self._spellings.get(kind.lower(), kind)) != kind:
            raise InputError(f"the kind must be spelled {spelling}")
        if not _KIND.fullmatch(kind):
            raise InputError(f"{kind!r} is not a kind")
        if api_version and not _API_VERSION.fullmatch(api_version):
            raise InputError(f"{api_version!r} is not an apiVersion")


class _GeneratedNames:
    """Names objects that have only a `generateName`. Each is a new object, however like another it is."""

    def __init__(self, objects: Mapping[tuple[type, str], ClusterObject]) -> None:
        self._objects = objects
        self._tried: Counter[tuple[str, int]] = Counter()

    @cached_property
    def _taken(self) -> set[str]:
        return {key.rpartition("/")[2] for _, key in self._objects}

    def named(self, item: Item) -> Item:
        whole = wire.decode(item.raw, dict[str, Any])
        metadata = whole.get("metadata")
        if not isinstance(metadata, dict) or not isinstance(prefix := metadata.get("generateName"), str):
            return item
        seed = crc32(bytes(item.raw)) >> 12
        while (name := f"{prefix}{seed + self._tried[prefix, seed]:05x}") in self._taken:
            self._tried[prefix, seed] += 1
        self._taken.add(name)
        metadata["name"] = name
        return item._replace(name=name, raw=msgspec.Raw(msgspec.json.encode(whole)))
