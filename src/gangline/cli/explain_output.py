"""Why pods wait, as JSON and as text."""

from collections.abc import Hashable, Iterator

import msgspec

from gangline.cli.gang_tables import name_of, row_of
from gangline.cli.inputs import Outcome
from gangline.cli.plan_output import verdict_as_json, waiting_as_json
from gangline.cli.terminal import nodes_with_counts, say, some_of, write_json
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.diagnosis import feasible_nodes
from gangline.engine.plugins.volumes.store import VolumeStore
from gangline.model import reasons
from gangline.model.owners import Dialect, Job, PodGroup
from gangline.model.plans import Plan, Waiting
from gangline.model.pods import Phase, Pod
from gangline.model.queues import DEFAULT_QUEUE
from gangline.model.reasons import Reason
from gangline.render import messages
from gangline.render.messages import counted
from gangline.render.queue_messages import denial_in_words, eviction_in_words, incomplete_in_words
from gangline.render.reason_lines import details, sentence

_MAX_OBJECTIONS = 8
_CREATION_HINTS = {
    "Job": "Its Job makes no more pods than its parallelism and completions allow.",
    "StatefulSet": "A StatefulSet makes its pods all at once only with podManagementPolicy: Parallel.",
}


def print_json(outcome: Outcome, pods: list[Pod], groups: list[PodGroup]) -> None:
    ledger, plan = outcome.ledger, outcome.plan
    binds, nominations = ({p.pod.key: p.node for p in placements} for placements in (plan.binds, plan.nominations))
    verdicts = {
        pod.key: verdict for entry in plan.waiting for verdict in [verdict_as_json(entry)] for pod in entry.pods
    }

    waiting = {pod.key: pod for pod in pods if pod.waits and ledger.is_ours(pod)}
    # We cannot tell where a pod fits that asks for what we do not understand.
    shapes = {key: ledger.shape_of(pod) for key, pod in waiting.items() if not _is_opaque(pod)}
    feasible = {
        shape: msgspec.Raw(msgspec.json.encode(feasible_nodes(ledger, shape))) for shape in set(shapes.values())
    }
    rows = [
        {
            "pod": key,
            "gang": str(pod.membership.gang),
            "feasibleNodes": feasible[shapes[key]] if key in shapes else [],
            "node": binds.get(key),
            "nominatedNode": nominations.get(key),
        }
        | (
            verdicts.get(key)
            or {"reason": None, "message": f"the next pass binds it to {binds[key]}", "estimatedStart": None}
        )
        for key, pod in waiting.items()
    ]
    gangs = [
        waiting_as_json(entry) | {"notEvicted": [denial_in_words(*objection) for objection in entry.denials]}
        for entry in plan.waiting
        if any(pod.key in waiting for pod in entry.pods)
    ]
    empty = [{"gang": str(g.gang), "minimum": g.minimum, "message": _emptiness(ledger, g)} for g in groups]
    write_json({"pods": rows, "waiting": gangs, "emptyGroups": empty})


def print_text(outcome: Outcome, pods: list[Pod], groups: list[PodGroup]) -> None:
    plan, ledger = outcome.plan, outcome.ledger
    entry_of = {pod.key: entry for entry in plan.waiting for pod in entry.pods}
    planned = {placement.pod.key: placement.node for placement in plan.binds + plan.nominations}
    fates = {eviction.pod.key: f"would be {eviction_in_words(eviction)}" for eviction in plan.evictions}
    incomplete = {gang.gang: gang for gang in plan.incomplete}
    alike: dict[tuple[Hashable, Reason | None, str], list[Pod]] = {}
    for pod in pods:
        entry = entry_of.get(pod.key)
        alike.setdefault(
            (row_of(pod), entry.reason if entry else None, fates.get(pod.key) or _state(ledger, pod)), []
        ).append(pod)
    for group in groups:
        say(f"{group.gang}: {_emptiness(ledger, group)}.")
    if not pods and not groups:
        say(f"No pod is waiting for {' or '.join(sorted(ledger.settings.scheduler_names))}.")
    for number, ((_, reason, state), members) in enumerate(alike.items()):
        subject = f"{name_of(members)}: {counted(len(members), 'pod')}"
        if number or groups:
            say()
        if reason:
            say(f"{subject} waiting, {reason.code}")
            for line in (
                *details(reason),
                *_circumstances(ledger, members, planned),
                *_reservation(members, entry_of),
                *_evictions(plan, entry_of[members[0].key]),
            ):
                say(f"  {line}")
        else:
            nodes = nodes_with_counts(node for pod in members if (node := pod.node or planned.get(pod.key)))
            say(f"{subject} {state or 'would start in the next pass'}{f', on {nodes}' if nodes else ''}")
        if gang := incomplete.pop(members[0].membership.gang, None):
            say(f"  {sentence(incomplete_in_words(gang))}")
        for line in _asides(outcome, members[0]):
            say(f"  {line}")


def _emptiness(ledger: ClusterState, group: PodGroup) -> str:
    words = f"a {group.gang.tie} PodGroup with no pods, and a minimum of {group.minimum}"
    if group.queue and group.queue not in (*ledger.queues, DEFAULT_QUEUE):
        words += f"; its queue {group.queue} does not exist"
    if group.gang.tie != Dialect.VOLCANO or group.phase not in ("", "Pending"):
        return words
    admits = "" if ledger.owners.is_ours(group) else " --scheduler-name volcano"
    return f"{words}; its controller makes none until it is Inqueue, which `gangline run{admits}` writes"


def _asides(outcome: Outcome, pod: Pod) -> Iterator[str]:
    gang, resolved = pod.membership.gang, outcome.ledger.store(VolumeStore).resolved.get(pod.key)
    if pod.waits and pod.trouble:
        yield f"The running scheduler has tried, and backs off: {pod.trouble}"
    if pod.waits and resolved and resolved.unbound and not resolved.blocked:
        yield f"Its claims must be bound first, such as {resolved.unbound[0][0].key}."
    if outcome.ledger.settings.max_evictions_per_minute and any(e.preemptor == gang for e in outcome.plan.evictions):
        yield "That is as if nothing had been evicted in the last minute; maxEvictionsPerMinute may hold it back."
    if nodes := [seat.node for seat in outcome.plan.expected if seat.pod.membership.gang == gang]:
        yield f"Room is held on {nodes_with_counts(nodes)} for pods of it that are yet to be created."
    job = outcome.ledger.owners.find(Job, pod.controller)
    standing = outcome.ledger.gang_index.gangs.get(gang)
    if job and job.counts_evictions and standing and not standing.protection:
        yield "Its Job would count an eviction against backoffLimit: have its podFailurePolicy ignore DisruptionTarget."


def _circumstances(ledger: ClusterState, members: list[Pod], planned: dict[str, str]) -> Iterator[str]:
    if nodes := [planned[pod.key] for pod in members if pod.key in planned]:
        held = set(nodes)
        leaving = sorted(p.key for p in ledger.pods.values() if p.occupies and p.deleted is not None and p.node in held)
        yield f"Nominated to {nodes_with_counts(nodes)}." + (
            f" Terminating there: {some_of(leaving)}." if leaving else ""
        )
    gang = ledger.gang_index.waiting[members[0].membership.gang]
    is_short = any(isinstance(barred.reason, reasons.WaitingForMembers) for barred in gang.blocked)
    if is_short and (hint := _CREATION_HINTS.get(gang.id.tie.partition(" ")[0])):
        yield hint


def _reservation(members: list[Pod], entry_of: dict[str, Waiting]) -> Iterator[str]:
    reserving = {entry.gang: entry.reserved for pod in members if (entry := entry_of[pod.key]).reserved}
    for gang, reserved in reserving.items():
        words = messages.reserved_in_words(reserved)
        yield sentence(words) if len(entry_of[members[0].key].pods) == len(members) else f"{gang}: {words}."


def _evictions(plan: Plan, entry: Waiting) -> Iterator[str]:
    if isinstance(entry.reason, reasons.WaitingForRoom):
        if victims := [eviction.pod.key for eviction in plan.evictions if eviction.preemptor == entry.gang]:
            yield f"The next pass evicts {counted(len(victims), 'pod')} for it: {some_of(victims)}."
    elif entry.denials:
        yield "Nothing is evicted for it. On the nodes that are open to it and large enough:"
        yield from (f"  - {denial_in_words(*objection)}" for objection in entry.denials[:_MAX_OBJECTIONS])
        if rest := sum(count for _, count in entry.denials[_MAX_OBJECTIONS:]):
            yield f"  - {counted(rest, 'more pod stays', 'more pods stay')} for other reasons"


def _is_opaque(pod: Pod) -> bool:
    return isinstance(pod.blocker, reasons.Unsupported)


def _state(ledger: ClusterState, pod: Pod) -> str:
    """Empty for a pod that waits for us."""
    if pod.phase is not Phase.ACTIVE:
        return pod.phase.name.lower()
    if pod.deleted is not None:
        return "being deleted"
    if pod.node:
        return "bound" if ledger.nodes.get(pod.node) else "bound to a node that does not exist"
    return "" if ledger.is_ours(pod) else f"waiting for another scheduler, {pod.scheduler}"
