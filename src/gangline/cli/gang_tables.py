"""Tables with a row for each gang, as `plan` and `diff` print them. `explain` gathers pods in the same way."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from gangline.cli.terminal import say, write_table
from gangline.engine.api import Engine
from gangline.model.pods import Pod

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

_MAX_ROWS = 40


def gathered(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    alike: dict[Key, list[T]] = {}
    for item in items:
        alike.setdefault(key(item), []).append(item)
    return alike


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


def section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        write_table(headings, rows[:_MAX_ROWS])
        if len(rows) > _MAX_ROWS:
            say(f"... and {len(rows) - _MAX_ROWS} more; -o json has them all")
        say()
