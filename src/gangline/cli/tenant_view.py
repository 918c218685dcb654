"""`explain` and `jobs` for a user who may read one namespace only. They repeat what the scheduler wrote on the pods."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gangline.cli import explain_command, inputs, listing_commands
from gangline.cli.explain_output import state_in_words, without_pods, without_pods_document
from gangline.cli.gang_tables import gathered, name_of
from gangline.cli.owner_names import kinds_meant_by
from gangline.cli.terminal import nodes_with_counts, say, warn, write_json
from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.live import api, clock, loop
from gangline.live.cache import Cache, SchedulingStatus
from gangline.live.one_namespace import read_namespace
from gangline.model.listings import NO_POSITION, Filter, JobStatus, Place
from gangline.model.pods import Pod
from gangline.model.reasons import SchedulingGated, WaitingForRoom
from gangline.model.settings import Settings
from gangline.render.listings import in_listing_order
from gangline.render.messages import counted
from gangline.render.places import place_in_words, split_place
from gangline.render.reason_lines import sentence
from gangline.simulate.forecast import Forecast

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NOTHING_WRITTEN = "the scheduler has written nothing on it yet"


@dataclass(frozen=True)
class View:
    """One namespace, with the status of each of its pods that wait for us."""

    namespace: str
    engine: Engine
    now: float
    statuses: dict[str, SchedulingStatus]
    scheduler_runs: bool | None

    def why(self, pod: Pod) -> tuple[str | None, str]:
        """A waiting pod's reason, as `explain` would name it, and its message."""
        status = self.statuses[pod.key]
        reason = WaitingForRoom.__name__ if status.reason and status.nominated else status.reason
        if pod.gates and not status.message:
            return SchedulingGated.__name__, f"held by the scheduling gates {', '.join(pod.gates)}"
        return reason or None, split_place(status.message)[0] or _NOTHING_WRITTEN

    def place_of(self, pods: list[Pod]) -> Place | None:
        return next(filter(None, (split_place(self.statuses[pod.key].message)[1] for pod in pods)), None)


def read(source: inputs.Source, choices: inputs.Choices, namespace: str | None) -> View:
    """Reads this namespace, or else the one of the kubeconfig's context."""

    async def listed() -> View:
        async with api.connect(source.credentials) as connection:
            chosen = namespace or source.credentials.namespace
            if not _NAMESPACE.fullmatch(chosen):
                raise InputError(f"{chosen[:80]!r} is not the name of a namespace")
            settings, runs = await inputs.settings_in_force(connection, choices)
            cache = Cache(Engine(replace(settings, pool=())))
            await read_namespace(connection, cache, chosen)
        cache.engine.advance(now := clock.now())
        return View(chosen, cache.engine, now, {key: each.reported for key, each in cache.waiting.items()}, runs)

    view = loop.run(listed())
    warn(f"you may not read the whole cluster, so this is what the scheduler wrote on the pods in {view.namespace}")
    if view.scheduler_runs is False:
        warn(inputs.NO_SCHEDULER)
    return view


def explain(
    source: inputs.Source, choices: inputs.Choices, name: str | None, namespace: str | None, as_json: bool
) -> None:
    first, slash, rest = (name or "").partition("/")
    is_a_namespace = slash and ("/" in rest or not kinds_meant_by(first, replace(Settings(), **choices)))
    view = read(source, choices, first if is_a_namespace else namespace)
    asked = explain_command.select(view.engine, name, view.namespace)
    if as_json:
        write_json(_document(view, asked))
        return
    lines = without_pods(view.engine, asked)
    for number, pods in enumerate(_alike(view, asked.pods)):
        lines += [""] * bool(number or lines) + list(_lines(view, pods))
    for line in lines or [
        f"No pod in {view.namespace} is waiting for {' or '.join(sorted(view.engine.settings.scheduler_names))}."
    ]:
        say(line)


def jobs(source: inputs.Source, choices: inputs.Choices, wanted: Filter, as_json: bool) -> None:
    if wanted.model:
        raise InputError("--model needs the right to list nodes")
    view = read(source, choices, wanted.namespace)
    every = in_listing_order(_as_told(view, job) for job in view.engine.job_statuses(view.now))
    shown = list(filter(listing_commands.resolved(wanted, view.engine, {job.queue for job in every}).takes_job, every))
    listing_commands.print_jobs(shown, Forecast({}), view.now, wanted, as_json)


def _as_told(view: View, job: JobStatus) -> JobStatus:
    pods = [pod for pod in view.engine.gangs[job.gang].waiting() if pod.key in view.statuses]
    if not pods:
        return job
    (reason, message), place = view.why(max(_alike(view, pods), key=len)[0]), view.place_of(pods)
    position = place.position if place else NO_POSITION if job.waits else None
    return replace(job, reason=reason, message=message, position=position, queue=place.queue if place else job.queue)


def _alike(view: View, pods: list[Pod]) -> list[list[Pod]]:
    """The pods of each gang that are in one state, or wait for one reason. Messages may be of different moments."""

    def fate(pod: Pod) -> object:
        return pod.membership.gang, view.why(pod)[0] if pod.key in view.statuses else state_in_words(view.engine, pod)

    return list(gathered(pods, fate).values())


def _lines(view: View, pods: list[Pod]) -> Iterator[str]:
    subject, nodes = f"{name_of(pods)}: {counted(len(pods), 'pod')}", [pod.node for pod in pods if pod.node]
    if pods[0].key not in view.statuses:
        yield f"{subject} {state_in_words(view.engine, pods[0])}" + f", on {nodes_with_counts(nodes)}" * bool(nodes)
        return
    reason, message = view.why(pods[0])
    yield f"{subject} waiting" + f", {reason}" * bool(reason)
    yield f"  {sentence(message)}"
    if nominated := [node for pod in pods if (node := view.statuses[pod.key].nominated)]:
        yield f"  Nominated to {nodes_with_counts(nominated)}."
    if place := view.place_of(pods):
        yield f"  {place_in_words(place)}"


def _document(view: View, asked: explain_command.Selection) -> dict[str, object]:
    """The keys of `explain`. What only a pass could tell is null or empty."""
    gangs, pods = list[dict[str, object]](), list[dict[str, object]]()
    for alike in _alike(view, [pod for pod in asked.pods if pod.key in view.statuses]):
        (reason, message), place, gang = view.why(alike[0]), view.place_of(alike), str(alike[0].membership.gang)
        told: dict[str, object] = {"gang": gang, "reason": reason, "message": message, "estimatedStart": None}
        gangs.append(
            told | {"pods": [pod.key for pod in alike], "position": place and place.position, "notEvicted": []}
        )
        for pod in alike:
            nominated = view.statuses[pod.key].nominated or None
            pods.append(told | {"pod": pod.key, "feasibleNodes": None, "node": None, "nominatedNode": nominated})
    document = {"pods": pods, "waiting": gangs, "evictions": [], "scaleUps": [], "stalled": [], "reservations": []}
    return without_pods_document(view.engine, asked) | document | {"schedulerRuns": view.scheduler_runs}
