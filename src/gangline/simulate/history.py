"""What happened in one replay."""

from msgspec import Struct

from gangline.model.plans import EvictionReason
from gangline.model.traces import Skipped, TraceJob


class LostRun(Struct, frozen=True, gc=False):
    """A run of a job that an eviction ended."""

    start: float
    end: float  # with the grace period
    reason: EvictionReason
    kept: float = 0  # the seconds of work up to its last checkpoint, which were not lost


class Life(Struct, frozen=True, gc=False):
    """A job that finished."""

    job: TraceJob
    start: float  # of the run that finished
    lost: tuple[LostRun, ...] = ()
    model: str = ""  # of the GPUs of the run that finished
    is_out_of_time: bool = False  # it was evicted for good, and its job has the runtime that it got

    @property
    def evictions(self) -> list[EvictionReason]:
        return [run.reason for run in self.lost] + [EvictionReason.OUT_OF_TIME] * self.is_out_of_time

    @property
    def kept(self) -> float:
        """The work that checkpoints saved from its earlier runs."""
        return sum(run.kept for run in self.lost)

    @property
    def end(self) -> float:
        return self.start + self.job.runtime - self.kept

    @property
    def wait(self) -> float:
        return self.start - self.job.submit - self.kept

    @property
    def gpu_seconds_lost(self) -> float:
        return self.job.gpus * sum(run.end - run.start - run.kept for run in self.lost)


class History(Struct, frozen=True):
    """The outcome of one replay: what became of each job."""

    lives: tuple[Life, ...]  # in the trace's order
    unplayed: tuple[Skipped, ...]  # the jobs that could never start
    passes: int
