"""Tables with a row for each gang, as `plan` and `diff` print them. `explain` gathers pods in the same way."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from gangline.cli.terminal import nodes_with_counts, say, write_table
from gangline.engine.api import Engine
from gangline.model.plans import Eviction
from gangline.model.pods import Pod
from gangline.render.queue_messages import gpu_hours_lost, harms_in_words

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

_MAX_ROWS = 40


def gathered(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    alike: dict[Key, list[T]] = {}
    for item in items:
        alike.setdefault(key(item), []).append(item)
    return alike


def is_proposed(pod: Pod) -> bool:
    """Whether it is from a manifest that has yet to be submitted, and so is what the reader asks about."""
    return pod.created == math.inf


def proposed_first(rows: Iterable[T], asked_about: Callable[[T], bool]) -> list[T]:
    """The rows in their order, unless some will be left out: those must not be the ones that were asked about."""
    rows = list(rows)
    return sorted(rows, key=lambda row: not asked_about(row)) if len(rows) > _MAX_ROWS else rows


def row_of(pod: Pod) -> Hashable:
    """A gang has a row, and so have the lone pods of one controller."""
    gang = pod.membership.gang
    return pod.controller if gang.is_lone and pod.controller else gang


def name_of(pods: Sequence[Pod]) -> str:
    others = len({pod.membership.gang for pod in pods}) - 1
    return f"{pods[0].membership.gang} and {others} like it" if others else str(pods[0].membership.gang)


def first_cells(pods: Sequence[Pod], engine: Engine) -> tuple[str, str, str]:
    """A row's name, pods and GPUs."""
    return name_of(pods), str(len(pods)), str(engine.gpus_of(pods))


def eviction_section(title: str, evictions: Iterable[Eviction], engine: Engine) -> None:
    """A table of victims with what each loses, and below it the budgets that are broken and the pods that stay gone."""
    by_row = gathered(evictions, lambda each: (row_of(each.pod), each.preemptor, each.reason, each.right))
    proposed = {pod.membership.gang for pod in engine.pods.values() if is_proposed(pod)} if by_row else set()
    rows = proposed_first(by_row.values(), lambda alike: alike[0].preemptor in proposed)
    headings = title, "PODS", "GPUS", "GPU-HOURS LOST", "REASON", "FOR", "OF QUEUE", "RIGHT", "NODES"
    section(headings, [_eviction_row(alike, engine) for alike in rows])
    harms = [f"{name_of([e.pod for e in alike])}: {harm}." for alike in rows for harm in harms_in_words(alike)]
    for line in harms[:_MAX_ROWS]:
        say(line)
    if len(harms) > _MAX_ROWS:
        say(f"... and {len(harms) - _MAX_ROWS} more; -o json has them all")
    if harms:
        say()


def _eviction_row(alike: Sequence[Eviction], engine: Engine) -> tuple[str, ...]:
    pods, first = [eviction.pod for eviction in alike], alike[0]
    grounds = first.reason, str(first.preemptor), first.queue or "-", first.right or "-"
    return *first_cells(pods, engine), gpu_hours_lost(alike), *grounds, nodes_with_counts(pod.node for pod in pods)


def section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        write_table(headings, rows[:_MAX_ROWS])
        if len(rows) > _MAX_ROWS:
            say(f"... and {len(rows) - _MAX_ROWS} more; -o json has them all")
        say()
