"""The queue tree and the idle GPUs, as JSON and with bars."""

import sys
from collections.abc import Iterator

from gangline.cli.inputs import Loaded
from gangline.cli.terminal import say, some_of, write_json, write_table
from gangline.engine.api.reports import IdleGpus, idle_gpus, survey
from gangline.formats.quantities import format_amounts, format_roughly
from gangline.model.queues import DEFAULT_QUEUE, Amounts, QueueStatus
from gangline.model.resources import PODS
from gangline.render.queue_messages import fault_in_words

_BAR_WIDTH = 16
# Use within the quota, use beyond it, fair share that is not used, and the rest of the cluster.
_BLOCKS, _ASCII = "█▒─·", "#+-."


def print_json(loaded: Loaded) -> None:
    standings, capacity = survey(loaded.ledger, loaded.now)
    rows = [
        {
            "name": standing.queue.name,
            "parent": standing.queue.parent or None,
            "inService": standing.in_service,
            "governed": standing.governed,
            "quota": format_amounts(standing.queue.quota),
            "limit": format_amounts(standing.queue.limit),
            "reserve": format_amounts(standing.queue.reserve),
            "fairShare": format_amounts(standing.share),
            "use": format_amounts({resource: standing.use.get(resource, 0) for resource in standing.share}),
            "demand": format_amounts({resource: standing.demand.get(resource, 0) for resource in standing.share}),
            "problems": [fault_in_words(fault) for fault in standing.faults],
        }
        for standing in standings
    ]
    idle = {
        resource: {
            "idle": gpus.count,
            "waitingPods": gpus.waiting_pods,
            "unusable": sum(gpus.unusable.values()),
            "unusableByNode": gpus.unusable,
        }
        for resource, gpus in idle_gpus(loaded.ledger, loaded.now).items()
    }
    write_json({"queues": rows, "capacity": format_amounts(capacity), "idleGpus": idle})


def print_tree(loaded: Loaded) -> None:
    standings, capacity = survey(loaded.ledger, loaded.now)
    glyphs = _BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII
    if loaded.ledger.queues and DEFAULT_QUEUE not in loaded.ledger.queues:  # hidden if nobody made it or uses it
        standings = [s for s in standings if s.queue.name != DEFAULT_QUEUE or s.demand.get(PODS)]
    rows = [row for standing in standings for row in _rows(standing, capacity, glyphs)]
    write_table(("QUEUE", "RESOURCE", "USE", "QUOTA", "SHARE", "DEMAND", "LIMIT", "OF THE CLUSTER"), rows)
    say()
    say(f"{glyphs[0]} use within quota  {glyphs[1]} borrowed  {glyphs[2]} fair share not in use")
    for fault in dict.fromkeys(fault for standing in standings for fault in standing.faults):
        say(f"! {fault_in_words(fault)}")
    if idle := idle_gpus(loaded.ledger, loaded.now):
        say()
    for resource, gpus in idle.items():
        say(f"{resource}: {_idle_in_words(gpus)}")


def _idle_in_words(gpus: IdleGpus) -> str:
    if not gpus.count:
        return "none idle"
    if not gpus.waiting_pods:
        return f"{gpus.count} idle, and no pod waits for one"
    if not gpus.unusable:
        return f"{gpus.count} idle, all on nodes where a waiting pod fits"
    most_first = sorted(gpus.unusable.items(), key=lambda item: -item[1])
    nodes = some_of([f"{node} ({count})" for node, count in most_first])
    return f"{gpus.count} idle, of which no waiting pod can use {sum(gpus.unusable.values())}, on {nodes}"


def _rows(standing: QueueStatus, capacity: Amounts, glyphs: str) -> Iterator[tuple[str, ...]]:
    queue = standing.queue
    name = "  " * standing.depth + queue.name + " (suspended)" * queue.suspend + " !" * bool(standing.faults)
    if not standing.in_service:
        yield name, "", "", "", "", "", "", "out of service"
        return
    for resource in dict.fromkeys([*standing.governed, *queue.limit]):
        use, quota, share, demand = (
            a.get(resource, 0) for a in (standing.use, queue.quota, standing.share, standing.demand)
        )
        limit = format_roughly(resource, queue.limit[resource]) if resource in queue.limit else "-"
        numbers = (format_roughly(resource, amount) for amount in (use, quota, share, demand))
        yield name, resource, *numbers, limit, _bar(use, quota, share, capacity.get(resource, 0), glyphs)
        name = ""


def _bar(use: int, quota: int, share: int, capacity: int, glyphs: str) -> str:
    bar = ""
    for glyph, amount in zip(glyphs, (min(use, quota), use, share, capacity or 1), strict=True):
        bar = bar.ljust(min(-(-amount * _BAR_WIDTH // max(capacity, 1)), _BAR_WIDTH), glyph)
    return bar
