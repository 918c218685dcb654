"""Why pods wait, as JSON and as text."""

import math
from collections.abc import Hashable, Iterator

import msgspec

from gangline.cli.explain_command import Held, Selection, kueue_queue_of
from gangline.cli.gang_tables import gathered, name_of, row_of
from gangline.cli.inputs import NO_SCHEDULER, Outcome
from gangline.cli.terminal import nodes_with_counts, say, some_of, write_json
from gangline.engine.api import Engine
from gangline.formats.quantities import format_time
from gangline.model import reasons
from gangline.model.listings import Place
from gangline.model.owners import Dialect, PodGroup
from gangline.model.plans import Plan, Waiting
from gangline.model.pods import Phase, Pod
from gangline.model.queues import DEFAULT_QUEUE
from gangline.model.reasons import Reason
from gangline.render import messages
from gangline.render.dated import bearing_document, bearing_lines
from gangline.render.documents import explanation_document
from gangline.render.messages import counted
from gangline.render.places import place_in_words
from gangline.render.queue_messages import (
    cost_in_words,
    denials_in_words,
    ends_soon_in_words,
    grounds_in_words,
    incomplete_in_words,
    stall_in_words,
)
from gangline.render.reason_lines import details, sentence
from gangline.render.scale_ups import shortfall_in_words

_MAX_DENIALS = 8
_CREATION_HINTS = {
    "Job": "Its Job makes no more pods than its parallelism and completions allow.",
    "StatefulSet": "A StatefulSet makes its pods all at once only with podManagementPolicy: Parallel.",
}


def print_json(outcome: Outcome, asked: Selection) -> None:
    pods = asked.pods
    engine, feasible = outcome.engine, dict[str, object]()
    waiting = {pod.key: pod for pod in pods if pod.waits and engine.is_ours(pod)}
    # We cannot tell where a pod fits that asks for what we do not understand.
    understood = (pod for pod in waiting.values() if not isinstance(pod.blocker, reasons.Unsupported))
    for alike, nodes in engine.feasible_nodes(understood):
        feasible |= dict.fromkeys((pod.key for pod in alike), msgspec.Raw(msgspec.json.encode(nodes)))
    stalled = [
        {
            "gang": str(key),
            "gpus": engine.gpus_of(gang.running),
            "givesWayAt": None if gang.protection or gang.gives_way_at == math.inf else format_time(gang.gives_way_at),
            "message": stall_in_words(gang),
        }
        for key in sorted({pod.membership.gang for pod in pods})
        if (gang := engine.stalled_gangs.get(key))
    ]
    bearings_on = engine.bearings(outcome.now)
    dates = [
        {"gang": str(entry.gang), **bearing_document(bearing, outcome.now)}
        for entry in outcome.plan.waiting
        if any(pod.key in waiting for pod in entry.pods)
        for bearing in bearings_on(entry)
    ]
    write_json(
        explanation_document(outcome.plan, waiting, feasible, {pod.key for pod in pods})
        | without_pods_document(engine, asked)
        | {"stalled": stalled, "reservations": dates, "schedulerRuns": outcome.scheduler_runs}
    )


def without_pods_document(engine: Engine, asked: Selection) -> dict[str, object]:
    return {
        "emptyGroups": [
            {"gang": str(g.gang), "minimum": g.minimum, "message": _emptiness(engine, g)} for g in asked.empty_groups
        ],
        "held": [{"gang": job.key, "localQueue": job.local_queue, "message": _why_held(job)} for job in asked.held],
    }


def without_pods(engine: Engine, asked: Selection) -> list[str]:
    """A line for each PodGroup or job that has no pods."""
    lines = [f"{group.gang}: {_emptiness(engine, group)}." for group in asked.empty_groups]
    return lines + [f"{job.key}: {_why_held(job)}." for job in asked.held]


def print_text(outcome: Outcome, asked: Selection) -> None:
    pods, plan, engine = asked.pods, outcome.plan, outcome.engine
    would_start = (
        "would start if a scheduler ran" if outcome.scheduler_runs is False else "would start in the next pass"
    )
    entry_of = {pod.key: entry for entry in plan.waiting for pod in entry.pods}
    planned = {placement.pod.key: placement.node for placement in plan.binds + plan.nominations}
    victims = {eviction.pod.key: eviction for eviction in plan.evictions}
    fates = {key: f"would be {grounds_in_words(eviction)}" for key, eviction in victims.items()}
    incomplete = {gang.gang: gang for gang in plan.incomplete}
    stalled, places = dict(engine.stalled_gangs), engine.places_in_line(outcome.now)
    bearings_on = engine.bearings(outcome.now)
    alike: dict[tuple[Hashable, Reason | None, str], list[Pod]] = {}
    for pod in pods:
        entry = entry_of.get(pod.key)
        alike.setdefault(
            (row_of(pod), entry.reason if entry else None, fates.get(pod.key) or state_in_words(engine, pod)), []
        ).append(pod)
    for line in (first_lines := _first_lines(outcome, asked)):
        say(line)
    for number, ((_, reason, state), members) in enumerate(alike.items()):
        subject = f"{name_of(members)}: {counted(len(members), 'pod')}"
        if number or first_lines:
            say()
        if reason:
            say(f"{subject} waiting, {reason.code}")
            for line in (
                *_requests(members, entry_of),
                *details(reason),
                *_circumstances(engine, members, planned),
                *_reservation(members, entry_of),
                *bearing_lines(bearings_on(entry_of[members[0].key]), outcome.now),
                *_place(places.get(members[0].membership.gang)),
                *_evictions(plan, entry_of[members[0].key]),
                *_moment_of_figures(plan, entry_of[members[0].key]),
            ):
                say(f"  {line}")
        else:
            nodes = nodes_with_counts(node for pod in members if (node := pod.node or planned.get(pod.key)))
            say(f"{subject} {state or would_start}{f', on {nodes}' if nodes else ''}")
            if evicted := [victims[pod.key] for pod in members if pod.key in victims]:
                say(f"  {sentence(cost_in_words(evicted))}")
        if gang := incomplete.pop(members[0].membership.gang, None):
            say(f"  {sentence(incomplete_in_words(gang))}")
        if idle := stalled.pop(members[0].membership.gang, None):
            say(f"  It does no work: {stall_in_words(idle)}.")
        for line in (*_enforced_end(outcome, members[0]), *_asides(outcome, members[0])):
            say(f"  {line}")


def _enforced_end(outcome: Outcome, pod: Pod) -> Iterator[str]:
    gang = outcome.engine.gangs.get(pod.membership.gang)
    if gang and outcome.now < gang.out_of_time_at < math.inf and pod in gang.running:
        yield sentence(ends_soon_in_words(gang))


def _first_lines(outcome: Outcome, asked: Selection) -> list[str]:
    engine, lines = outcome.engine, without_pods(outcome.engine, asked)
    if outcome.scheduler_runs is False and any(pod.waits and engine.is_ours(pod) for pod in asked.pods):
        lines.append(f"{sentence(NO_SCHEDULER)} This is what would happen if one began now.")
    if not asked.pods and not lines:
        lines.append(f"No pod is waiting for {' or '.join(sorted(engine.settings.scheduler_names))}.")
    return lines


def _why_held(job: Held) -> str:
    return (
        f"this {job.kind} is suspended until Kueue admits it from the LocalQueue {job.local_queue}, so it has no pods; "
        f"`kubectl describe workloads.kueue.x-k8s.io -n {job.key.partition('/')[0]}` tells why"
    )


def _emptiness(engine: Engine, group: PodGroup) -> str:
    words = f"a {group.gang.tie} PodGroup with no pods, and a minimum of {group.minimum}"
    if group.queue and group.queue not in (*engine.queues, DEFAULT_QUEUE):
        words += f"; its queue {group.queue} does not exist"
    if group.gang.tie != Dialect.VOLCANO or group.phase not in ("", "Pending"):
        return words
    admits = "" if engine.is_our_group(group) else " --scheduler-name volcano"
    return f"{words}; its controller makes none until it is Inqueue, which `gangline run{admits}` writes"


def _asides(outcome: Outcome, pod: Pod) -> Iterator[str]:
    gang, resolved = pod.membership.gang, outcome.engine.claims.get(pod.key)
    if pod.waits and (local_queue := kueue_queue_of(outcome.engine, pod)):
        yield f"That is once Kueue has admitted it from the LocalQueue {local_queue}."
    if pod.waits and pod.trouble:
        yield f"The running scheduler has tried, and backs off: {pod.trouble}"
    if pod.waits and resolved and resolved.unbound and not resolved.blocked:
        yield f"Its claims must be bound first, such as {resolved.unbound[0][0].key}."
    if outcome.engine.settings.max_evictions_per_minute and any(e.preemptor == gang for e in outcome.plan.evictions):
        yield "That is as if nothing had been evicted in the last minute; maxEvictionsPerMinute may hold it back."
    later = (each for each in outcome.plan.placeholders if each.pod.is_placeholder)
    if nodes := [each.node for each in later if each.pod.membership.gang == gang]:
        yield f"Room is held on {nodes_with_counts(nodes)} for pods of it that are yet to be created."


def _circumstances(engine: Engine, members: list[Pod], planned: dict[str, str]) -> Iterator[str]:
    if nodes := [planned[pod.key] for pod in members if pod.key in planned]:
        held = set(nodes)
        leaving = sorted(p.key for p in engine.pods.values() if p.occupies and p.deleted is not None and p.node in held)
        yield f"Nominated to {nodes_with_counts(nodes)}." + (
            f" Terminating there: {some_of(leaving)}." if leaving else ""
        )
    gang = engine.waiting_gangs[members[0].membership.gang]
    is_short = any(isinstance(entry.reason, reasons.WaitingForMembers) for entry in gang.blocked)
    if is_short and (hint := _CREATION_HINTS.get(gang.id.tie.partition(" ")[0])):
        yield hint


def _requests(members: list[Pod], entry_of: dict[str, Waiting]) -> Iterator[str]:
    shortfalls = (entry_of[pod.key].shortfall for pod in members)
    yield from dict.fromkeys(sentence(shortfall_in_words(each, is_relative=True)) for each in shortfalls if each)


def _place(place: Place | None) -> Iterator[str]:
    if place and place.position > 1:
        yield place_in_words(place)


def _reservation(members: list[Pod], entry_of: dict[str, Waiting]) -> Iterator[str]:
    reserving = {entry.gang: entry.reserved for pod in members if (entry := entry_of[pod.key]).reserved}
    for gang, reserved in reserving.items():
        words = messages.reserved_in_words(reserved)
        yield sentence(words) if len(entry_of[members[0].key].pods) == len(members) else f"{gang}: {words}."


def _evictions(plan: Plan, entry: Waiting) -> Iterator[str]:
    if isinstance(entry.reason, reasons.WaitingForRoom):
        evictions = [eviction for eviction in plan.evictions if eviction.preemptor == entry.gang]
        for grounds, alike in gathered(evictions, grounds_in_words).items():
            victims = [eviction.pod.key for eviction in alike]
            yield f"The next pass evicts {counted(len(victims), 'pod')} for it: {some_of(victims)}."
            yield f"{'It is' if len(victims) == 1 else 'They are'} {grounds}."
        if evictions:
            yield sentence(cost_in_words(evictions))
    elif denials := denials_in_words(entry):
        yield "Nothing is evicted for it. On the nodes that are open to it and large enough:"
        yield from (f"  - {words}" for words, _ in denials[:_MAX_DENIALS])
        if rest := sum(count for _, count in denials[_MAX_DENIALS:]):
            yield f"  - {counted(rest, 'more pod stays', 'more pods stay')} for other reasons"


def _moment_of_figures(plan: Plan, entry: Waiting) -> Iterator[str]:
    """A note that a queue's figures are those after the plan, where they could differ from what `queues` shows."""
    reason = entry.reason.reserve if isinstance(entry.reason, reasons.Unschedulable) else entry.reason
    has_figures = isinstance(reason, reasons.OverLimit) or any(denial.use for denial, _ in entry.denials)
    if has_figures and (plan.binds or plan.nominations or plan.evictions):
        yield "Queues' use is counted after the next pass's starts and evictions; `gangline queues` shows it before."


def state_in_words(engine: Engine, pod: Pod) -> str:
    """A pod's state in words. It is empty for one that waits for us."""
    if pod.phase is not Phase.ACTIVE:
        return pod.phase.name.lower()
    if pod.deleted is not None:
        return "being deleted"
    if pod.node:
        return "bound" if engine.node(pod.node) else "bound to a node that does not exist"
    return "" if engine.is_ours(pod) else f"waiting for another scheduler, {pod.scheduler}"
