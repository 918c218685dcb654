"""From flags to a ledger and its plan."""

import gc
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gangline.cli.terminal import warn
from gangline.engine.ledger import Ledger
from gangline.engine.scheduling_pass import decide
from gangline.formats.errors import InputError
from gangline.formats.files import ClusterFiles
from gangline.formats.messages import counted
from gangline.formats.quantities import parse_time
from gangline.formats.settings import read_settings
from gangline.model.plans import Plan
from gangline.model.settings import Settings


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    plan: Plan
    load_seconds: float
    decide_seconds: float


def settings_from(config: Path | None, scheduler_names: list[str] | None, no_batching: bool) -> Settings:
    settings = read_settings(config) if config else Settings()
    names = frozenset(scheduler_names or settings.scheduler_names)
    return replace(settings, scheduler_names=names, batching=not no_batching)


def load_and_decide(
    files: list[str] | None, kubeconfig: Path | None, context: str | None, settings: Settings, now: str | None
) -> Outcome:
    if files and (kubeconfig or context):
        raise InputError("give either -f or --kubeconfig and --context, not both")
    try:
        moment = parse_time(now) if now else time.time()
    except InputError as error:
        raise InputError(f"--now: {error}") from None
    gc.disable()  # nearly all that is allocated from here on lives until the command ends
    started = time.perf_counter()
    ledger = _from_files(files, settings) if files else _from_cluster(kubeconfig, context, settings)
    loaded = time.perf_counter()
    plan = decide(ledger, moment)
    decided = time.perf_counter()
    gc.enable()
    _warn_of_likely_mistakes(ledger, plan)
    return Outcome(ledger, plan, loaded - started, decided - loaded)


def _from_files(paths: list[str], settings: Settings) -> Ledger:
    files = ClusterFiles(paths)
    for warning in files.warnings:
        warn(warning)
    return Ledger(settings, files.objects)


def _from_cluster(kubeconfig: Path | None, context: str | None, settings: Settings) -> Ledger:
    from gangline.live import api, credentials, feeds, loop, mirror

    async def read() -> Ledger:
        ledger = Ledger(settings)
        async with api.connect(credentials.CredentialSource(kubeconfig, context)) as connection:
            await feeds.read_cluster(connection, mirror.Mirror(ledger))
        ledger.sign_again()
        return ledger

    return loop.run(read())


def _warn_of_likely_mistakes(ledger: Ledger, plan: Plan) -> None:
    if not ledger.nodes.count:
        warn("there are no nodes; to save a cluster, use `kubectl get nodes,namespaces,jobs,pods -A -o json`")
    if not plan.binds and not plan.waiting:
        for name, count in sorted(Counter(pod.scheduler for pod in ledger.pods.values() if pod.waits).items()):
            warn(f"{counted(count, 'pod waits', 'pods wait')} for {name}; set schedulerName, or pass --scheduler-name")
