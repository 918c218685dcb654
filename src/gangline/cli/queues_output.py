"""The queue tree and the idle GPUs, as JSON and with bars."""

import sys
from collections.abc import Iterator

from gangline.cli.dated_output import reservation_section
from gangline.cli.inputs import Loaded
from gangline.cli.terminal import say, some_of, write_json, write_table
from gangline.formats.quantities import format_roughly
from gangline.model.gpus import stand_for_each_other
from gangline.model.queues import Figures
from gangline.model.reports import IdleGpus, QueueStatus
from gangline.render.documents import queues_document
from gangline.render.queue_messages import fault_in_words
from gangline.render.queue_rows import queues_shown, resources_shown

_BAR_WIDTH = 16
# Use within the quota, use beyond it, fair share that is not used, and the rest of the cluster.
_BLOCKS, _ASCII = "█▒─·", "#+-."


def print_json(loaded: Loaded) -> None:
    write_json(queues_document(loaded.engine.report(loaded.now), loaded.engine.idle_gpus(loaded.now)))


def print_tree(loaded: Loaded) -> None:
    report = loaded.engine.report(loaded.now)
    statuses, capacity = queues_shown(report, loaded.engine.queues), report.capacity
    glyphs = _BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII
    rows = [row for status in statuses for row in _rows(status, capacity, glyphs)]
    write_table(("QUEUE", "RESOURCE", "USE", "QUOTA", "SHARE", "DEMAND", "LIMIT", "OF THE CLUSTER"), rows)
    say()
    say(f"{glyphs[0]} use within quota  {glyphs[1]} borrowed  {glyphs[2]} fair share not in use")
    for fault in dict.fromkeys(fault for status in statuses for fault in status.faults):
        say(f"! {fault_in_words(fault)}")
    if idle := loaded.engine.idle_gpus(loaded.now):
        say()
    for resource, gpus in idle.items():
        say(f"{resource}: {_idle_in_words(gpus)}")
    if report.reservations:
        say()
        reservation_section(report.reservations)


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


def _rows(status: QueueStatus, capacity: Figures, glyphs: str) -> Iterator[tuple[str, ...]]:
    queue = status.queue
    name = "  " * status.depth + queue.name + " (suspended)" * queue.suspend + " !" * bool(status.faults)
    if not status.in_service:
        yield name, "", "", "", "", "", "", "out of service"
        return
    for resource in resources_shown(status):
        use, quota, share, demand = (a.get(resource, 0) for a in (status.use, queue.quota, status.share, status.demand))
        limit = format_roughly(resource, queue.limit[resource]) if resource in queue.limit else "-"
        numbers = [format_roughly(resource, amount) for amount in (use, quota, share, demand)]
        if resource not in queue.quota and (stand_ins := [r for r in queue.quota if stand_for_each_other(r, resource)]):
            numbers[1], quota = "-", sum(queue.quota[r] for r in stand_ins)
        if resource not in status.share:
            numbers[1:] = "---"
        yield name, resource, *numbers, limit, _bar(use, quota, share, capacity.get(resource, 0), glyphs)
        name = ""


def _bar(use: float, quota: float, share: float, capacity: float, glyphs: str) -> str:
    bar = ""
    for glyph, amount in zip(glyphs, (min(use, quota), use, share, capacity or 1), strict=True):
        bar = bar.ljust(min(int(-(-amount * _BAR_WIDTH // max(capacity, 1))), _BAR_WIDTH), glyph)
    return bar
