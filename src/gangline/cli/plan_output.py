"""A plan as JSON, and as a table with a row for each gang."""

from collections.abc import Hashable, Sequence

from gangline.cli.inputs import Outcome
from gangline.cli.terminal import nodes_with_counts, say, write_json, write_table
from gangline.engine.scores.packing import gpus_in
from gangline.formats.messages import counted, waiting_message
from gangline.formats.quantities import format_time
from gangline.formats.queue_messages import incomplete_in_words
from gangline.model.plans import Eviction, Placement, Waiting
from gangline.model.pods import Pod

_MAX_ROWS = 40


def print_json(outcome: Outcome) -> None:
    plan = outcome.plan
    write_json(
        {
            "binds": [{"pod": bind.pod.key, "node": bind.node} for bind in plan.binds],
            "nominations": [{"pod": nomination.pod.key, "node": nomination.node} for nomination in plan.nominations],
            "evictions": [
                {"pod": e.pod.key, "node": e.pod.node, "for": str(e.taker), "reason": e.reason} for e in plan.evictions
            ],
            "waiting": [waiting_as_json(waiting) for waiting in plan.waiting],
            "volumes": [
                {"claim": c.claim.key, "volume": c.volume and c.volume.key, "node": c.node} for c in plan.volumes
            ],
            "incomplete": [
                {
                    "gang": str(gang.gang),
                    "running": gang.running,
                    "missing": gang.missing,
                    "evictedAt": None if gang.evicted_at is None else format_time(gang.evicted_at),
                }
                for gang in plan.incomplete
            ],
            "stats": {
                "loadSeconds": round(outcome.load_seconds, 6),
                "decideSeconds": round(outcome.decide_seconds, 6),
                "shapes": plan.shapes,
            },
        }
    )


def waiting_as_json(waiting: Waiting) -> dict[str, object]:
    return {
        "gang": str(waiting.gang),
        "pods": [pod.key for pod in waiting.pods],
        "reason": waiting.reason.code,
        "message": waiting_message(waiting),
        "estimatedStart": estimated_start(waiting),
    }


def estimated_start(waiting: Waiting) -> str | None:
    return None if waiting.reserved is None or waiting.reserved.start is None else format_time(waiting.reserved.start)


def print_table(outcome: Outcome) -> None:
    plan = outcome.plan
    starting: dict[Hashable, list[Placement]] = {}
    for bind in plan.binds:
        starting.setdefault(row_of(bind.pod), []).append(bind)
    waiting: dict[Hashable, list[Waiting]] = {}
    for entry in plan.waiting:
        waiting.setdefault((row_of(entry.pods[0]), entry.reason, entry.reserved), []).append(entry)

    def size(pods: list[Pod]) -> tuple[str, str, str]:
        gpus = sum(gpus_in(pod.needs.requests, outcome.ledger.nodes) for pod in pods)
        return name_of(pods), str(len(pods)), str(gpus)

    section(
        ("STARTS", "PODS", "GPUS", "NODES"),
        [(*size([b.pod for b in binds]), nodes_with_counts(b.node for b in binds)) for binds in starting.values()],
    )
    evicted: dict[Hashable, list[Eviction]] = {}
    for eviction in plan.evictions:
        evicted.setdefault((row_of(eviction.pod), eviction.taker, eviction.reason), []).append(eviction)
    section(
        ("EVICTED", "PODS", "GPUS", "REASON", "FOR", "NODES"),
        [
            (
                *size([e.pod for e in rows]),
                rows[0].reason,
                str(rows[0].taker),
                nodes_with_counts(e.pod.node for e in rows),
            )
            for rows in evicted.values()
        ],
    )
    section(("INCOMPLETE", "STATE"), [(str(gang.gang), incomplete_in_words(gang)) for gang in plan.incomplete])
    section(
        ("WAITS", "PODS", "GPUS", "REASON", "MESSAGE"),
        [
            (
                *size([pod for entry in entries for pod in entry.pods]),
                entries[0].reason.code,
                waiting_message(entries[0]),
            )
            for entries in waiting.values()
        ],
    )
    evictions = f", {len(plan.evictions)} would be evicted" if plan.evictions else ""
    waiting_pods = sum(len(entry.pods) for entry in plan.waiting)
    say(
        f"{counted(len(plan.binds), 'pod')} would start{evictions} and {waiting_pods} would wait,"
        f" on a cluster of {counted(outcome.ledger.nodes.count, 'node')}."
    )


def row_of(pod: Pod) -> Hashable:
    """A gang has a row, and so have the lone pods of one controller."""
    gang = pod.membership.gang
    return pod.controller if gang.is_lone and pod.controller else gang


def name_of(pods: Sequence[Pod]) -> str:
    others = len({pod.membership.gang for pod in pods}) - 1
    return f"{pods[0].membership.gang} and {others} like it" if others else str(pods[0].membership.gang)


def section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        write_table(headings, rows[:_MAX_ROWS])
        if len(rows) > _MAX_ROWS:
            say(f"... and {len(rows) - _MAX_ROWS} more; -o json has them all")
        say()
