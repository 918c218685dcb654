"""A plan as JSON, and as a table with a row for each gang."""

from collections.abc import Iterator

from msgspec.structs import replace

from gangline.cli.gang_tables import (
    eviction_section,
    first_cells,
    gathered,
    is_proposed,
    proposed_first,
    row_of,
    section,
)
from gangline.cli.inputs import Outcome
from gangline.cli.terminal import nodes_with_counts, say, write_json
from gangline.engine.api import Engine
from gangline.model.plans import Plan
from gangline.render.documents import plan_document
from gangline.render.messages import counted, waiting_message
from gangline.render.queue_messages import gpu_hours_lost, incomplete_in_words
from gangline.render.scale_ups import shortfall_in_words


def print_json(outcome: Outcome) -> None:
    seconds = {"loadSeconds": round(outcome.load_seconds, 6), "decideSeconds": round(outcome.decide_seconds, 6)}
    write_json(plan_document(outcome.plan) | {"stats": seconds | {"shapes": outcome.plan.shapes}})


def print_table(outcome: Outcome) -> None:
    plan, engine = outcome.plan, outcome.engine
    section(("STARTS", "PODS", "GPUS", "NODES"), list(_starting(plan, engine)))
    eviction_section("EVICTED", plan.evictions, engine)
    section(("INCOMPLETE", "STATE"), [(str(gang.gang), incomplete_in_words(gang)) for gang in plan.incomplete])
    section(("WAITS", "PODS", "GPUS", "REASON", "MESSAGE"), list(_waiting(plan, engine)))
    section(("ASKS FOR NODES", "GPUS", "PLACEHOLDERS", "STATE"), list(_asking(plan)))
    evictions = f", {len(plan.evictions)} would be evicted" if plan.evictions else ""
    waiting_pods = sum(len(entry.pods) for entry in plan.waiting)
    say(
        f"{counted(len(plan.binds), 'pod')} would start{evictions} and {waiting_pods} would wait,"
        f" on a cluster of {counted(len(engine.nodes()), 'node')}."
    )
    if plan.evictions:
        say(f"The evictions would lose {gpu_hours_lost(plan.evictions)} GPU-hours of work.")


def _starting(plan: Plan, engine: Engine) -> Iterator[tuple[str, ...]]:
    later = gathered((each for each in plan.placeholders if each.pod.is_placeholder), lambda e: e.pod.membership.gang)
    rows = gathered(plan.binds, lambda bind: row_of(bind.pod)).values()
    for binds in proposed_first(rows, lambda binds: is_proposed(binds[0].pod)):
        nodes = nodes_with_counts(bind.node for bind in binds)
        if held := later.get(binds[0].pod.membership.gang):
            gpus = engine.gpus_of(each.pod for each in held)
            nodes += f"; {counted(gpus, 'GPU') if gpus else 'room'} held for pods that are yet to be created"
        yield *first_cells([bind.pod for bind in binds], engine), nodes


def _asking(plan: Plan) -> Iterator[tuple[str, ...]]:
    for entry in plan.waiting:
        if lack := entry.shortfall:
            yield str(entry.gang), str(lack.gpus), str(lack.placeholders), shortfall_in_words(lack, is_relative=True)


def _waiting(plan: Plan, engine: Engine) -> Iterator[tuple[str, ...]]:
    rows = gathered(plan.waiting, lambda entry: (row_of(entry.pods[0]), entry.reason, entry.reserved)).values()
    for alike in proposed_first(rows, lambda alike: is_proposed(alike[0].pods[0])):
        pods = [pod for entry in alike for pod in entry.pods]
        yield *first_cells(pods, engine), alike[0].reason.code, waiting_message(replace(alike[0], shortfall=None))
