"""From flags to an engine and its plan."""

import gc
import time
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from gangline.cli.terminal import warn
from gangline.engine.api import MAX_PASSES, Engine
from gangline.formats.errors import ForbiddenError, InputError, concerning
from gangline.formats.files import ClusterFiles
from gangline.formats.quantities import parse_time
from gangline.formats.selectors import parse_selector
from gangline.formats.settings import read_changes, with_growth_inferred
from gangline.formats.snapshots.document import Heading
from gangline.formats.snapshots.memory import Memory
from gangline.formats.snapshots.records import Records
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Plan
from gangline.model.pods import GangId
from gangline.model.settings import Settings
from gangline.render.messages import counted, ignored_in_words
from gangline.render.queue_messages import fault_in_words

if TYPE_CHECKING:
    from gangline.formats.kueue.objects import KueueObjects
    from gangline.live.api import Api
    from gangline.live.credentials import CredentialSource

NO_SCHEDULER = "no scheduler is running in this cluster, so nothing starts and nobody is evicted"

_SAVED_KINDS = (
    "nodes,ns,queues,priorityclasses,jobs,deploy,sts,pdb,pods,"
    "pv,pvc,sc,csinodes,csidrivers,csistoragecapacities,volumeattachments"
)

Choices = dict[str, object]  # the settings that flags and --config give, by field; they override a snapshot's


@dataclass(frozen=True)
class Source:
    """Where a command reads the cluster from: files or a kubeconfig, and any files to lay on top."""

    files: list[str] | None
    kubeconfig: Path | None
    context: str | None
    on_top: list[str] | None = None

    @cached_property
    def credentials(self) -> "CredentialSource":
        """The same for every connection, since a kubeconfig may be a pipe."""
        from gangline.live.credentials import CredentialSource

        return CredentialSource(self.kubeconfig, self.context)


class Read(NamedTuple):
    """A cluster that has been read, with the heading of its snapshot."""

    engine: Engine
    snapshot: Heading | None = None
    scheduler_runs: bool | None = None  # None for files, or where the user may not know


@dataclass(frozen=True)
class Loaded:
    """A cluster that has been read, with the time to plan for and what a snapshot's scheduler remembered."""

    engine: Engine
    now: float
    seconds: float = 0
    memory: Memory = field(default_factory=Memory)
    scheduler_runs: bool | None = None


@dataclass(frozen=True)
class Outcome:
    """A plan, with the engine that made it and how long reading and deciding took."""

    engine: Engine
    plan: Plan
    load_seconds: float
    decide_seconds: float
    now: float
    scheduler_runs: bool | None


def choices_from(
    config: Path | None, scheduler_names: list[str] | None, node_selector: str | None, no_batching: bool = False
) -> Choices:
    choices: Choices = {"batching": not no_batching}
    if scheduler_names:
        choices["scheduler_names"] = frozenset(scheduler_names)
    if node_selector is not None:
        with concerning("--node-selector"):
            choices["pool"] = parse_selector(node_selector)
    return choices | (read_changes(config) if config else {})


def settings_from(
    config: Path | None, scheduler_names: list[str] | None, node_selector: str | None, no_batching: bool = False
) -> Settings:
    return replace(Settings(), **choices_from(config, scheduler_names, node_selector, no_batching))


def load(source: Source, choices: Choices, now: str | None, records: Records | None = None) -> Loaded:
    """Reads the cluster and settles the time to plan for.

    `records` is filled with the objects as a snapshot would hold them.
    """
    with concerning("--now"):
        moment = parse_time(now) if now else None
    started = time.perf_counter()
    engine, snapshot, scheduler_runs = read(source, choices, records)
    if source.on_top:
        for item in with_files(engine, source.on_top):
            engine.put(item)
    if not engine.nodes() and (snapshot or not source.files):
        warn("the cluster has no nodes")
    elif not engine.nodes():
        warn(f"there are no nodes; to save a cluster, use `kubectl get {_SAVED_KINDS} -A -o json`")
    elif not engine.pool_size():
        warn("no node matches --node-selector")
    if moment is None:
        moment = snapshot.captured if snapshot else time.time() if source.files else _server_time()
    memory = snapshot.memory if snapshot else Memory()
    return Loaded(engine, moment, time.perf_counter() - started, memory, scheduler_runs)


def load_if_allowed(source: Source, choices: Choices, now: str | None) -> Loaded | None:
    """None if the user may not read the whole cluster, and asks only what one namespace's pods can tell."""
    try:
        return load(source, choices, now)
    except ForbiddenError:
        if source.on_top or now:
            raise
        return None


def read(source: Source, choices: Choices, records: Records | None = None, kueue: "KueueObjects | None" = None) -> Read:
    """`kueue` is filled with Kueue's quotas."""
    if source.files and (source.kubeconfig or source.context):
        raise InputError("give either -f or --kubeconfig and --context, not both")
    settings = replace(Settings(), **choices)
    if not source.files:
        return _from_cluster(source, choices, records, kueue)
    files = ClusterFiles(source.files, choices, records=records, takes_others=kueue.take if kueue else None)
    for warning in files.warnings:
        warn(warning)
    if files.snapshot:
        settings = replace(files.snapshot.settings, **choices)
    return Read(Engine(with_growth_inferred(settings, files.objects), files.objects), files.snapshot)


def with_files(engine: Engine, paths: Sequence[str]) -> list[ClusterObject]:
    files = ClusterFiles(paths, engine.settings.for_readers._asdict(), engine.objects())
    for warning in files.warnings:
        warn(warning)
    return files.objects


def plan_for(loaded: Loaded, settled: bool = False, explained: Container[GangId] = ()) -> Outcome:
    started = time.perf_counter()
    plan = plan_of(loaded, settled, explained)
    seconds = time.perf_counter() - started
    warn_about(loaded.engine, plan)
    return Outcome(loaded.engine, plan, loaded.seconds, seconds, loaded.now, loaded.scheduler_runs)


def plan_of(loaded: Loaded, settled: bool = False, explained: Container[GangId] = ()) -> Plan:
    engine, now = loaded.engine, loaded.now
    engine.advance(now)
    if not settled:
        return engine.schedule(now, loaded.memory.feedback(engine.pods), explain=explained)
    gc.enable()
    plan, is_at_rest = engine.settle(now, loaded.memory.settled().feedback(engine.pods))
    if not is_at_rest:
        warn(f"the plan was still changing after {MAX_PASSES} passes")
    return plan


def warn_of_faults(engine: Engine) -> None:
    for fault in engine.queue_faults():
        warn(fault_in_words(fault))


def warn_about(engine: Engine, plan: Plan) -> None:
    warn_of_faults(engine)
    for line in ignored_in_words(engine.ignored_fields()):
        warn(line)
    if not plan.binds and not plan.waiting:
        others = Counter(pod.scheduler for pod in engine.pods.values() if pod.waits and not engine.is_ours(pod))
        for name, count in sorted(others.items()):
            warn(f"{counted(count, 'pod waits', 'pods wait')} for {name}; set schedulerName, or pass --scheduler-name")


def _server_time() -> float:
    """The time of the cluster that has been read, with a warning if this machine's differs."""
    from gangline.live import clock, skew

    if warning := skew.skew_in_words():
        warn(warning)
    return clock.now()


async def settings_in_force(connection: "Api", choices: Choices) -> tuple[Settings, bool | None]:
    """The running scheduler's settings, with the choices laid over them, and whether one runs at all."""
    from gangline.live.publication import read_published, running_for

    published = await read_published(connection)
    if not (running := running_for(published or [], choices)):
        return replace(Settings(), **choices), None if published is None else False
    chosen, *others = running
    if others:
        names = ", ".join(sorted(chosen.settings.scheduler_names))
        warn(f"this is about {names}, of {len(running)} schedulers; choose with --scheduler-name or --node-selector")
    if unknown := ", ".join(chosen.unknown_settings):
        warn(f"this gangline lacks the scheduler's settings {unknown[:200]}, so its plan may differ")
    return replace(chosen.settings, **choices), True


def _from_cluster(source: Source, choices: Choices, records: Records | None, kueue: "KueueObjects | None") -> Read:
    from gangline.live import api, autoscalers, cache, informers, loop
    from gangline.live.kueue import read_kueue

    async def listed() -> Read:
        async with api.connect(source.credentials) as connection:
            settings, runs = await settings_in_force(connection, choices)
            known = cache.Cache(Engine(settings), records)
            await informers.Informers(connection, known).read()
            if kueue:
                await read_kueue(connection, kueue)
            inferred = with_growth_inferred(settings, (each.pod for each in known.waiting.values()))
            if inferred.cluster_grows is None and await autoscalers.AutoscalerSearch(connection).look():
                inferred = replace(settings, cluster_grows=True)
        return Read(known.engine if inferred == settings else known.rebuilt(inferred), None, runs)

    return loop.run(listed())
