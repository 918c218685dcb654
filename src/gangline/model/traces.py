"""A job history, reduced to what a replay needs. Times are seconds on the trace's own clock."""

import math

from msgspec import Struct


class TraceJob(Struct, frozen=True, gc=False):
    """One job of a history."""

    id: str
    line: int
    submit: float
    runtime: float
    gpus: int  # in all
    pods: int = 0  # 0 leaves it to the size of the nodes
    declared: float = math.inf
    queue: str = ""
    priority: int = 0
    preemptible: bool = True
    recorded_start: float | None = None  # when it really started
    components: tuple[tuple[int, int], ...] = ()  # of a heterogeneous job: the GPUs and the pods of each
    model: str = ""  # the GPU models that it takes, with | between them; empty for any
    component_models: tuple[str, ...] = ()  # of each component, where they differ
    checkpoint: float | None = None  # how long it works between checkpoints; None leaves it to the replay
    user: str = ""


class Skipped(Struct, frozen=True):
    """The rows that are left out for one reason."""

    reason: str
    rows: int
    first_line: int
    detail: str = ""  # about that line


class Trace(Struct, frozen=True):
    """A whole history, with the rows that gave no job."""

    jobs: tuple[TraceJob, ...]  # by submit time, then as in the file
    skipped: tuple[Skipped, ...] = ()
    gpus: int | None = None  # the machine's size, where the file gives it
    notes: tuple[str, ...] = ()  # what was assumed in reading it
