"""From flags to a ledger and its plan."""

import gc
import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from gangline.cli.terminal import warn
from gangline.engine.ledger import Ledger
from gangline.engine.queues.tree import Tree
from gangline.engine.scheduling_pass import decide
from gangline.engine.settling import MAX_PASSES, settle
from gangline.formats.errors import InputError
from gangline.formats.files import ClusterFiles
from gangline.formats.messages import counted, ignored_in_words
from gangline.formats.quantities import parse_time
from gangline.formats.queue_messages import fault_in_words
from gangline.formats.selectors import parse_selector
from gangline.formats.settings import read_settings
from gangline.model.plans import Plan
from gangline.model.pods import GangId
from gangline.model.settings import DEFAULT_SCHEDULER_NAME, Settings

_SAVED_KINDS = (
    "nodes,ns,queues,priorityclasses,jobs,pdb,pods,pv,pvc,sc,csinodes,csidrivers,csistoragecapacities,volumeattachments"
)


@dataclass(frozen=True)
class Loaded:
    ledger: Ledger
    now: float
    seconds: float


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    plan: Plan
    load_seconds: float
    decide_seconds: float


def settings_from(
    config: Path | None, scheduler_names: list[str] | None, node_selector: str | None, no_batching: bool = False
) -> Settings:
    try:
        pool = () if node_selector is None else parse_selector(node_selector)
    except InputError as error:
        raise InputError(f"--node-selector: {error}") from None
    flags = Settings(frozenset(scheduler_names or [DEFAULT_SCHEDULER_NAME]), pool, batching=not no_batching)
    return read_settings(config, flags) if config else flags


def load(
    files: list[str] | None, kubeconfig: Path | None, context: str | None, settings: Settings, now: str | None
) -> Loaded:
    try:
        moment = parse_time(now) if now else time.time()
    except InputError as error:
        raise InputError(f"--now: {error}") from None
    gc.disable()  # nearly all that is allocated from here on lives until the command ends
    started = time.perf_counter()
    ledger = read(files, kubeconfig, context, settings)
    if not ledger.nodes.count:
        warn(f"there are no nodes; to save a cluster, use `kubectl get {_SAVED_KINDS} -A -o json`")
    elif not ledger.nodes.in_pool().any():
        warn("no node matches --node-selector")
    return Loaded(ledger, moment, time.perf_counter() - started)


def read(files: list[str] | None, kubeconfig: Path | None, context: str | None, settings: Settings) -> Ledger:
    if files and (kubeconfig or context):
        raise InputError("give either -f or --kubeconfig and --context, not both")
    return _from_files(files, settings) if files else _from_cluster(kubeconfig, context, settings)


def plan_for(loaded: Loaded, settled: bool = False, explained: Container[GangId] = ()) -> Outcome:
    ledger, started = loaded.ledger, time.perf_counter()
    if settled:
        gc.enable()
    plan, is_at_rest = (
        settle(ledger, loaded.now) if settled else (decide(ledger, loaded.now, explained=explained), True)
    )
    seconds = time.perf_counter() - started
    if not is_at_rest:
        warn(f"the plan was still changing after {MAX_PASSES} passes")
    for fault in dict.fromkeys(Tree(ledger.queues, ()).faults()):
        warn(fault_in_words(fault))
    for line in ignored_in_words(ledger.intake.ignored()):
        warn(line)
    if not plan.binds and not plan.waiting:
        for name, count in sorted(
            Counter(pod.scheduler for pod in ledger.pods.values() if pod.waits and not ledger.is_ours(pod)).items()
        ):
            warn(f"{counted(count, 'pod waits', 'pods wait')} for {name}; set schedulerName, or pass --scheduler-name")
    return Outcome(ledger, plan, loaded.seconds, seconds)


def _from_files(paths: list[str], settings: Settings) -> Ledger:
    files = ClusterFiles(paths, settings.workloads)
    for warning in files.warnings:
        warn(warning)
    return Ledger(settings, files.objects)


def _from_cluster(kubeconfig: Path | None, context: str | None, settings: Settings) -> Ledger:
    from gangline.live import api, credentials, feeds, loop, mirror

    async def listed() -> Ledger:
        ledger = Ledger(settings)
        async with api.connect(credentials.CredentialSource(kubeconfig, context)) as connection:
            await feeds.Feeds(connection, mirror.Mirror(ledger)).read()
        ledger.refresh()
        return ledger

    return loop.run(listed())
