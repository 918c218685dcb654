"""The CSV of `--jobs`: a row for each job that ran, in the trace's own ids and seconds."""

import csv
import io

from gangline.formats.quantities import format_decimal
from gangline.formats.text import as_cell
from gangline.simulate.statistics import HOUR, queue_of
from gangline.simulate.study import Study

_COLUMNS = ("job", "submit", "start", "end", "wait", "gpus", "queue", "evictions", "gpu_hours_lost", "config", "model")


def job_table(study: Study) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for run in study.runs:
        for life in run.history.lives:
            times = map(_number, (life.job.submit, life.start, life.end, life.wait))
            lost = len(life.lost), _number(life.gpu_seconds_lost / HOUR)
            writer.writerow(
                [
                    as_cell(life.job.id),
                    *times,
                    life.job.gpus,
                    as_cell(queue_of(life)),
                    *lost,
                    as_cell(run.config),
                    as_cell(life.model),
                ]
            )
    return text.getvalue()


def _number(value: float) -> str:
    return format_decimal(value, 6)
