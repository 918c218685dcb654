"""`gangline snapshot`."""

import sys
from collections.abc import Callable
from pathlib import Path
from random import SystemRandom

from gangline.cli import inputs
from gangline.cli.inputs import Loaded
from gangline.cli.terminal import warn
from gangline.engine.api import Engine, verdicts_of
from gangline.formats.errors import InputError
from gangline.formats.files import ClusterFiles
from gangline.formats.snapshots.document import Heading, Snapshot, encoded
from gangline.formats.snapshots.records import Records
from gangline.formats.snapshots.redaction import redacted
from gangline.formats.snapshots.saving import save
from gangline.formats.text import printable
from gangline.model.plans import Plan
from gangline.model.pods import Pod
from gangline.render.messages import counted


def run(file: str, redact: bool, source: inputs.Source, choices: inputs.Choices, now: str | None) -> None:
    if file != "-" and Path(file).resolve() in {Path(given).resolve() for given in source.files or ()}:
        raise InputError(f"{file} is read with -f, and would be lost; save the snapshot under another name")
    records: Records = {}
    loaded = inputs.load(source, choices, now, records)
    snapshot = Snapshot(Heading(loaded.now, loaded.engine.settings, loaded.memory), list(records.values()))
    if redact:
        snapshot = _redacted(snapshot, loaded)
    try:
        if file == "-":
            sys.stdout.buffer.writelines(encoded(snapshot))
            sys.stdout.buffer.flush()
            return
        save(Path(file), encoded(snapshot))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror or error}") from None
    print(printable(f"saved {counted(len(records), 'object')} to {file}"), file=sys.stderr)


def replayed(snapshot: Snapshot) -> Loaded:
    captured, settings, memory = snapshot.heading
    files = ClusterFiles((), settings.for_readers._asdict(), saved=snapshot)
    return Loaded(Engine(settings, files.objects), captured, memory=memory)


def outcome(plan: Plan, name: Callable[[str], str] = str, node: Callable[[str], str] = str) -> set[tuple[str, ...]]:
    """What becomes of each pod."""
    return {
        *((name(each.pod.key), "bound", node(each.node)) for each in plan.binds),
        *((name(each.pod.key), "nominated", node(each.node)) for each in plan.nominations),
        *((name(each.pod.key), each.reason) for each in plan.evictions),
        *((name(pod.key), each.reason.code) for each in plan.waiting for pod in each.pods if not pod.is_placeholder),
    }


def _redacted(snapshot: Snapshot, loaded: Loaded) -> Snapshot:
    """A row in the settings can make names in ways that redaction cannot follow, so the result is tried out."""
    pods = [item for item in loaded.engine.objects() if isinstance(item, Pod)]
    public, renaming = redacted(snapshot, pods, SystemRandom(), verdicts_of)
    expected = outcome(inputs.plan_of(loaded), renaming.name, renaming.node)
    if differing := {fate[0] for fate in expected ^ outcome(inputs.plan_of(replayed(public)))}:
        warn(f"the redacted snapshot's plan differs from the real one for {counted(len(differing), 'pod')}")
    return public
