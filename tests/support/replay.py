"""Snapshots made, redacted and replayed without a subprocess."""

import copy
import json
from random import Random

from gangline.cli import inputs
from gangline.cli.snapshot_command import outcome
from gangline.engine.api import Engine, verdicts_of
from gangline.formats.files import ClusterFiles
from gangline.formats.snapshots.document import Heading, Snapshot, encoded
from gangline.formats.snapshots.memory import Memory
from gangline.formats.snapshots.redaction import redacted
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.support.builders import NOW, flatten


class Replay:
    """Checks that the snapshot gives the same plan, and the redacted one the same under its new names."""

    def __init__(self, folder, *manifests, seed=0, memory=None, **settings):
        self._path, settings, records = folder / "cluster.json", Settings(**settings), {}
        self._path.write_text(json.dumps(flatten(*manifests)))
        self.objects = objects = ClusterFiles(
            [str(self._path)], settings.for_readers._asdict(), records=records
        ).objects
        snapshot = Snapshot(Heading(NOW, settings, memory or Memory()), list(records.values()))
        self.plain, loaded = self._through_a_file(snapshot)
        self.plan, self.settings = inputs.plan_of(loaded), loaded.engine.settings
        if memory is None:
            assert (loaded.engine.settings, list(loaded.engine.objects())) == (settings, objects)
            assert self.plan == inputs.plan_of(inputs.Loaded(Engine(settings, objects), NOW))
        public, renaming = redacted(
            snapshot, [item for item in objects if isinstance(item, Pod)], Random(seed), verdicts_of
        )
        self.redacted, loaded = self._through_a_file(public)
        assert outcome(inputs.plan_of(loaded)) == outcome(self.plan, renaming.name, renaming.node)
        self.redacted_settings = loaded.engine.settings
        self.started = sorted(bind.pod.name for bind in self.plan.binds)

    def _through_a_file(self, snapshot):
        self._path.write_bytes(b"".join(encoded(snapshot)))
        engine, heading, *_ = inputs.read(inputs.Source([str(self._path)], None, None), {})
        return self._path.read_text(), inputs.Loaded(engine, heading.captured, memory=heading.memory)


def custom(api_version, kind, name, ns=None, status=None, **spec):
    metadata = {"name": name, "uid": f"uid-{name}"} | ({"namespace": ns} if ns else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status or {}}


def template(pod):
    pod = copy.deepcopy(pod)
    return {"metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")}, "spec": pod["spec"]}


def noted(manifests, notes):
    for manifest in flatten(manifests):
        manifest["metadata"].setdefault("annotations", {}).update(notes)
    return manifests
