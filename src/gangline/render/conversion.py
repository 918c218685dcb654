"""Other schedulers' queues as gangline's own manifests."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gangline.formats.kubernetes.kinds import QUEUE
from gangline.formats.quantities import format_amounts, format_decimal
from gangline.model.queues import QUEUE_LABEL, UNLIMITED, Conversion, ForeignQueue, Queue
from gangline.model.resources import GPU

_MAX_NAME = 63  # pods name a queue in a label


class Converted(NamedTuple):
    """A Queue's manifest made from another scheduler's queues, with what did not carry over."""

    manifest: dict[str, Any]
    source: str
    losses: tuple[str, ...]
    steps: tuple[str, ...]  # for the user to take


def convert(sources: Iterable[ForeignQueue], merged: dict[str, Queue]) -> Iterator[Converted]:
    """`merged` has the queues as gangline schedules by them. Of two with one name, it has the last."""
    chosen = {each.queue.name: each for each in sorted(sources, key=lambda each: each.key) if each.queue}
    implied = {
        step.name: ForeignQueue(f"the hierarchy of {each.key}", each.dialect, step)
        for each in chosen.values()
        for step in each.above
    }
    for name, source in (implied | chosen).items():
        queue = merged[name]
        losses = [f"does not carry over: {field}" for field in source.ignored]
        if queue.counts_all_gpus and (GPU in queue.limit or 0 < queue.quota.get(GPU, 0) < UNLIMITED):
            losses.append(f"its {GPU} no longer covers AMD's GPUs, and a 3g MIG device is 3/7 of one, not 3")
        losses += [f"suspended, since {queue.unreadable}"] * bool(queue.unreadable)
        losses += [f"its limit of 0 {r} lets no pod that asks for that start" for r, n in queue.limit.items() if not n]
        losses += [
            f"its quota of {r} has no end, and is given as a huge number"
            for r, n in queue.quota.items()
            if n == UNLIMITED
        ]
        yield _converted(queue, source.key, losses, [_labelling(source.home_of, queue)] if source.home_of else [])


def as_manifest(made: Conversion) -> Converted:
    steps = [*made.steps, *(_labelling(namespace, made.queue) for namespace in made.homes)]
    return _converted(made.queue, made.source, [f"does not carry over: {loss}" for loss in made.losses], steps)


def _converted(queue: Queue, source: str, losses: list[str], steps: list[str]) -> Converted:
    too_long = [f"its name is longer than {_MAX_NAME} characters, and must be shortened"] * (
        len(queue.name) > _MAX_NAME
    )
    heading = {"apiVersion": QUEUE.api_version, "kind": QUEUE.name, "metadata": {"name": queue.name}}
    return Converted(heading | {"spec": _spec(queue)}, source, (*losses, *too_long), tuple(steps))


def _labelling(namespace: str, queue: Queue) -> str:
    """A command, because `kubectl apply` of a Namespace with this one label would remove the others."""
    command = shlex.join(["kubectl", "label", "namespace", namespace, f"{QUEUE_LABEL}={queue.name}"])
    return f"to send its namespace's pods to this queue, run: {command}"


def _spec(queue: Queue) -> dict[str, Any]:
    plain = Queue(queue.name)
    fields = {
        "parent": (queue.parent, plain.parent),
        **{name: (format_amounts(getattr(queue, name)), {}) for name in ("quota", "limit", "reserve")},
        **{name: (getattr(queue, name), getattr(plain, name)) for name in ("weight", "priority", "reclaimable")},
        "minRuntime": (_duration(queue.min_runtime), None),
        "repairTimeout": (_duration(queue.repair_timeout), None),
        "patience": (_duration(queue.patience), None),
        "maxGracePeriod": (_duration(queue.max_grace_period), None),
        "movable": (queue.movable, None),
        "namespaces": (None if queue.namespaces is None else sorted(queue.namespaces), None),
        "suspend": (queue.suspend or bool(queue.unreadable), False),
    }
    return {name: value for name, (value, default) in fields.items() if value != default}


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_decimal(seconds, 3) + "s"
