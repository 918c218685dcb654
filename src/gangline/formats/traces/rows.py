"""Collects a trace's jobs, and counts the rows that give none."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gangline.formats.errors import InputError
from gangline.model.traces import Skipped, Trace, TraceJob

MAX_GPUS = 10_000_000
MAX_SECONDS = 1e11  # where a float still tells milliseconds apart


class UnusableRowError(Exception):
    """A row gives no job. It is counted under its reason, and the reading goes on."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


class Skips:
    """Counts the rows that are left out, by reason."""

    def __init__(self) -> None:
        self._by_reason: dict[str, Skipped] = {}

    def add(self, line: int, reason: str, detail: str = "") -> None:
        known = self._by_reason.get(reason) or Skipped(reason, 0, line, detail)
        self._by_reason[reason] = replace(known, rows=known.rows + 1)

    def all(self) -> tuple[Skipped, ...]:
        return tuple(self._by_reason.values())


class Rows:
    """The jobs and the skipped rows of a trace that is being read."""

    def __init__(self) -> None:
        self.jobs: list[TraceJob] = []
        self._skips = Skips()

    def read(self, line: int, job_of: Callable[[], TraceJob]) -> None:
        try:
            self.jobs.append(_checked(job_of()))
        except UnusableRowError as skip:
            self._skips.add(line, skip.reason, skip.detail)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None

    def trace(self, gpus: int | None = None, notes: Iterable[str] = ()) -> Trace:
        return Trace(tuple(sorted(self.jobs, key=lambda job: job.submit)), self._skips.all(), gpus, tuple(notes))


def skipped_in_words(skipped: Skipped) -> str:
    where = f"line {skipped.first_line}" + (f": {skipped.detail}" if skipped.detail else "")
    if skipped.rows == 1:
        return f"skipped 1 row: {skipped.reason} ({where})"
    return f"skipped {skipped.rows:,} rows: {skipped.reason} (the first is {where})"


def _checked(job: TraceJob) -> TraceJob:
    if job.submit < 0:
        raise UnusableRowError("no submit time")
    if job.runtime < 0:
        raise UnusableRowError("no runtime")
    if job.gpus < 1:
        raise UnusableRowError("no GPUs")
    if job.gpus > MAX_GPUS:
        raise UnusableRowError(f"more than {MAX_GPUS:,} GPUs")
    if max(job.submit, job.runtime) > MAX_SECONDS:
        raise UnusableRowError(f"a time above {MAX_SECONDS:,.0f} seconds")
    return job
