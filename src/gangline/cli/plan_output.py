"""A plan as JSON, and as a table with a row for each gang."""

from collections.abc import Iterator

from gangline.cli.gang_tables import first_cells, gathered, row_of, section
from gangline.cli.inputs import Outcome
from gangline.cli.terminal import nodes_with_counts, say, write_json
from gangline.engine.cluster.state import ClusterState
from gangline.formats.quantities import format_time
from gangline.model.plans import Plan, Waiting
from gangline.render.messages import counted, waiting_message
from gangline.render.queue_messages import incomplete_in_words


def print_json(outcome: Outcome) -> None:
    plan = outcome.plan
    write_json(
        {
            "binds": [{"pod": bind.pod.key, "node": bind.node} for bind in plan.binds],
            "nominations": [{"pod": nomination.pod.key, "node": nomination.node} for nomination in plan.nominations],
            "evictions": [
                {"pod": e.pod.key, "node": e.pod.node, "for": str(e.preemptor), "reason": e.reason}
                for e in plan.evictions
            ],
            "waiting": [waiting_as_json(waiting) for waiting in plan.waiting],
            "volumes": [
                {"claim": c.claim.key, "volume": c.volume and c.volume.key, "node": c.node} for c in plan.prebinds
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
    return {"gang": str(waiting.gang), "pods": [pod.key for pod in waiting.pods], **verdict_as_json(waiting)}


def verdict_as_json(waiting: Waiting) -> dict[str, str | None]:
    start = waiting.reserved.start if waiting.reserved else None
    return {
        "reason": waiting.reason.code,
        "message": waiting_message(waiting),
        "estimatedStart": None if start is None else format_time(start),
    }


def print_table(outcome: Outcome) -> None:
    plan, ledger = outcome.plan, outcome.ledger
    section(("STARTS", "PODS", "GPUS", "NODES"), list(_starting(plan, ledger)))
    section(("EVICTED", "PODS", "GPUS", "REASON", "FOR", "NODES"), list(_evicted(plan, ledger)))
    section(("INCOMPLETE", "STATE"), [(str(gang.gang), incomplete_in_words(gang)) for gang in plan.incomplete])
    section(("WAITS", "PODS", "GPUS", "REASON", "MESSAGE"), list(_waiting(plan, ledger)))
    evictions = f", {len(plan.evictions)} would be evicted" if plan.evictions else ""
    waiting_pods = sum(len(entry.pods) for entry in plan.waiting)
    say(
        f"{counted(len(plan.binds), 'pod')} would start{evictions} and {waiting_pods} would wait,"
        f" on a cluster of {counted(ledger.nodes.count, 'node')}."
    )


def _starting(plan: Plan, ledger: ClusterState) -> Iterator[tuple[str, ...]]:
    for binds in gathered(plan.binds, lambda bind: row_of(bind.pod)).values():
        yield *first_cells([bind.pod for bind in binds], ledger), nodes_with_counts(bind.node for bind in binds)


def _evicted(plan: Plan, ledger: ClusterState) -> Iterator[tuple[str, ...]]:
    for (_, taker, reason), alike in gathered(plan.evictions, lambda e: (row_of(e.pod), e.preemptor, e.reason)).items():
        pods = [eviction.pod for eviction in alike]
        yield *first_cells(pods, ledger), reason, str(taker), nodes_with_counts(pod.node for pod in pods)


def _waiting(plan: Plan, ledger: ClusterState) -> Iterator[tuple[str, ...]]:
    for alike in gathered(plan.waiting, lambda entry: (row_of(entry.pods[0]), entry.reason, entry.reserved)).values():
        pods = [pod for entry in alike for pod in entry.pods]
        yield *first_cells(pods, ledger), alike[0].reason.code, waiting_message(alike[0])
