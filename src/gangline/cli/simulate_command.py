"""`gangline simulate`: from flags to a replay for each machine and settings file, and the files to write."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gangline.cli import inputs
from gangline.cli.simulate_output import Progress
from gangline.cli.terminal import some_of, warn
from gangline.engine.api import Engine
from gangline.formats.errors import InputError, concerning
from gangline.formats.quantities import parse_duration
from gangline.formats.settings import read_changes
from gangline.formats.traces import read_trace
from gangline.formats.traces.rows import MAX_SECONDS, skipped_in_words
from gangline.model.queues import DEFAULT_QUEUE
from gangline.model.settings import Settings
from gangline.model.traces import Trace
from gangline.render.queue_messages import fault_in_words
from gangline.simulate.job_table import job_table
from gangline.simulate.machine import Machine, recorded_peak
from gangline.simulate.replay import Replay
from gangline.simulate.statistics import summarise
from gangline.simulate.study import Run, Study

Render = Callable[[Study], str]
Warn = Callable[[str], None]

_SQLITE = b"SQLite format 3\0"


class _Setup(NamedTuple):
    """What one replay runs on, and its name."""

    name: str
    machine: Machine
    settings: Settings


@dataclass(frozen=True)
class Flags:
    """The flags of `gangline simulate`, before they are checked."""

    trace: str
    files: list[str]
    configs: list[Path]
    gpus: list[int]
    versus: list[str]
    node_selector: str | None
    queue_from: str | None
    grace: str
    checkpoint: str
    jobs: Path | None
    report: Path | None
    since: str
    until: str


def run(flags: Flags, show: Callable[[Study], None]) -> None:
    """Replays the trace, shows the study, and writes the files that were asked for.

    All that could be refused is looked at first, since a replay can take minutes.
    """
    outputs = _outputs(flags)
    grace, checkpoint = _seconds("--grace", flags.grace), _seconds("--checkpoint", flags.checkpoint)
    changes = _changes(flags.configs)
    if flags.trace == "-" and "-" in flags.files:
        raise InputError("standard input can give the trace or -f, not both")
    if "-" in flags.versus:
        raise InputError("--versus: give the name of a file")
    name, trace = _read(flags)
    for note in trace.notes:
        warn(note)
    choices = inputs.choices_from(None, None, flags.node_selector)
    source = inputs.Source(flags.files, None, None)
    engine = inputs.read(source, choices)[0] if flags.files else Engine(Settings())
    runs = [_replay(each, trace, grace, checkpoint) for each in _setups(flags, trace, engine, changes)]
    study = Study(name, trace, runs)
    for path, render in outputs:
        try:
            path.write_text(render(study), "utf-8", "backslashreplace", newline="")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
    show(study)


def _read(flags: Flags) -> tuple[str, Trace]:
    """The trace, and what to call it."""
    if _is_a_history(flags.trace):
        from gangline.cli import history_commands

        name, trace = history_commands.trace(flags.trace, flags.since, flags.until, flags.queue_from)
        return Path(name).name, trace
    if flags.since or flags.until:
        raise InputError("--since and --until choose from the database of `gangline serve`, and this is a trace")
    name = "standard input" if flags.trace == "-" else Path(flags.trace).name
    return name, read_trace(flags.trace, flags.queue_from)


def _is_a_history(name: str) -> bool:
    """A pipe is not looked into, since it can be read only once."""
    with suppress(OSError):
        if Path(name).is_file():
            with Path(name).open("rb") as file:
                return file.read(len(_SQLITE)) == _SQLITE
    return name.startswith(("postgres://", "postgresql://", "postgresql+"))


def _setups(flags: Flags, trace: Trace, engine: Engine, changes: dict[str, dict[str, object]]) -> list[_Setup]:
    """Each machine under each settings file, named by what sets it apart."""
    paths = _by_name("--versus", list(map(Path, flags.versus)))
    clusters = {"": list(engine.objects())} | {name: inputs.with_files(engine, [str(x)]) for name, x in paths.items()}
    sizes, setups, warn_once = list(dict.fromkeys(flags.gpus)), [], cache(warn)
    for (cluster, objects), gpus, (config, changed) in product(clusters.items(), sizes or [0], changes.items()):
        settings = replace(engine.settings, **changed)
        apart = [config] * (len(changes) > 1) + [f"{gpus} GPUs"] * (len(sizes) > 1) + [cluster] * bool(cluster)
        machine = _machine(flags, gpus, trace, Engine(settings, objects), warn_once)
        setups.append(_Setup(" + ".join(apart) or config, machine, settings))
    return setups


def _replay(setup: _Setup, trace: Trace, grace: float, checkpoint: float) -> Run:
    config, machine, settings = setup
    progress = Progress(config, len(trace.jobs))
    history = Replay(trace.jobs, machine, settings, grace, checkpoint).run(progress)
    progress.finish(len(history.lives))
    if not history.lives:
        raise InputError("; ".join(["no job could start", *map(skipped_in_words, history.unplayed)]))
    return Run(config, machine, history, summarise(history.lives, machine.gpus))


def _machine(flags: Flags, gpus: int, trace: Trace, engine: Engine, warn: Warn) -> Machine:
    machine = _nodes_or_pool(flags, gpus, trace, engine, warn)
    if not machine.models and any(job.model for job in trace.jobs):
        warn(f"the trace's GPU models are left aside, since no node has the label {engine.settings.gpu_model_label}")
    return machine


def _nodes_or_pool(flags: Flags, gpus: int, trace: Trace, engine: Engine, warn: Warn) -> Machine:
    if engine.pods:
        warn("the pods in -f are left out: a replay begins with an empty cluster")
    for fault in engine.queue_faults():
        warn(fault_in_words(fault))
    if engine.queues and (unknown := {job.queue for job in trace.jobs} - {"", DEFAULT_QUEUE, *engine.queues}):
        warn(f"-f has no Queue for {some_of(sorted(unknown))}, so those jobs go to the default queue")
    if engine.nodes():
        if gpus:
            raise InputError("give either --gpus or nodes with -f, not both")
        return Machine.of_nodes(engine)
    if flags.node_selector is not None:
        raise InputError("--node-selector needs nodes from -f")
    if size := gpus or trace.gpus:
        return Machine.pool(size, engine)
    if not (peak := recorded_peak(trace.jobs)):
        raise InputError("the trace does not give the machine's size; pass --gpus N, or nodes with -f")
    warn(f"the machine's size is taken from the most GPUs that the trace had in use, {peak:,}; --gpus or -f sets it")
    return Machine.pool(peak, engine)


def _changes(configs: list[Path]) -> dict[str, dict[str, object]]:
    """The settings that each file changes."""
    return {name: read_changes(path) for name, path in _by_name("--config", configs).items()} or {"defaults": {}}


def _by_name(flag: str, paths: list[Path]) -> dict[str, Path]:
    """The files by their names, or by their paths where names are alike."""
    if len(set(paths)) < len(paths):
        raise InputError(f"{flag}: a file is given twice")
    are_distinct = len({path.name for path in paths} - {""}) == len(paths)
    return {path.name if are_distinct else str(path): path for path in paths}


def _seconds(flag: str, text: str) -> float:
    with concerning(flag):
        return min(parse_duration(text), MAX_SECONDS)


def _outputs(flags: Flags) -> list[tuple[Path, Render]]:
    taken = [*map(Path, (flags.trace, *flags.files, *flags.versus)), *flags.configs]
    outputs: list[tuple[Path, Render]] = []
    for flag, path in (("--jobs", flags.jobs), ("--report", flags.report)):
        if path:
            try:
                _check_target(path, taken)
            except (InputError, OSError) as error:
                raise InputError(f"{flag}: {path}: {getattr(error, 'strerror', error)}") from None
            taken.append(path)
            outputs.append((path, job_table if flag == "--jobs" else _report()))
    return outputs


def _check_target(path: Path, taken: list[Path]) -> None:
    real = Path(os.path.realpath(path))
    for other in taken:
        if real == Path(os.path.realpath(other)) or (path.is_file() and other.is_file() and path.samefile(other)):
            raise InputError("this command reads or writes that file already; choose another name")
        if path.is_file() and real.suffix.lower() not in (".csv", ".html") and real.is_relative_to(other.resolve()):
            raise InputError("it is in a folder that -f reads; choose another name")
    if path.is_dir() or str(path) == "-":
        raise InputError("give the name of a file")
    if not real.parent.is_dir():
        raise InputError("its folder does not exist")
    if not os.access(path if path.exists() else real.parent, os.W_OK):
        raise InputError("it may not be written")


def _report() -> Render:
    try:
        from gangline.simulate.report import page
    except ModuleNotFoundError as error:
        raise InputError(f"--report needs {error.name}: install gangline with its `report` extra") from None
    return page
