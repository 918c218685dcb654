"""Job histories into the model: the Standard Workload Format, Slurm's accounting, and our own CSV.

A row that cannot be used is counted and skipped. A cell that could mean two things stops the reading.
"""

import io
from pathlib import Path

from gangline.formats.errors import InputError, concerning
from gangline.formats.sources.contents import read_up_to
from gangline.formats.sources.limits import MIB, in_words
from gangline.formats.traces import sacct, spreadsheet, swf
from gangline.formats.traces.rows import skipped_in_words
from gangline.model.traces import Trace

MAX_BYTES = 256 * MIB
MAX_LINES = 2_000_000
MAX_CELLS = 50_000_000

_HEAD = 65_536  # the form is told from the lines that begin within so many characters
_UNKNOWN = (
    "it is not a trace: give the Standard Workload Format, the output of `sacct --parsable2` with its header,"
    " or a CSV with the columns job, submit, runtime and gpus"
)


def read_trace(name: str, queue_from: str | None = None) -> Trace:
    """The trace at this path, or for `-` on standard input. `queue_from` is the field that names each job's queue."""
    with concerning("standard input" if name == "-" else name):
        too_long = f"it is longer than {in_words(MAX_BYTES)}, the limit for a trace; replay a part of it"
        return parse_trace(read_up_to(None if name == "-" else Path(name), MAX_BYTES, too_long), queue_from)


def parse_trace(data: bytes | bytearray, queue_from: str | None = None) -> Trace:
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise InputError(f"it has more than {MAX_LINES:,} lines, the limit for a trace; replay a part of it")
    if max(map(data.count, spreadsheet.DELIMITERS.encode())) > MAX_CELLS:
        raise InputError(f"it has more than {MAX_CELLS:,} cells, the limit for a trace; leave out some columns")
    # Comments and job names come in any encoding, and are not read.
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace")
    head = text.readlines(_HEAD)
    text.seek(0)
    # A file that only resembles a format goes to its reader too, which says what it lacks.
    reader = next((reader for reader in (spreadsheet, sacct, swf) if reader.recognises(head)), None)
    reader = reader or next((reader for reader in (sacct, spreadsheet, swf) if reader.resembles(head)), None)
    if reader is None:
        raise InputError(_UNKNOWN if data.strip() else "it is empty")
    trace: Trace = reader.read(text, queue_from)
    if not trace.jobs:
        raise InputError("; ".join(["it has no job to replay", *map(skipped_in_words, trace.skipped)]))
    return trace
