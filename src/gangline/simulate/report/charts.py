"""The report's charts, each as a data URL. Users' names stay in the page's own text, and out of the pictures."""

import base64
import io
from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gangline.model.gpus import without_model
from gangline.model.queues import UNLIMITED
from gangline.simulate import statistics
from gangline.simulate.report import series
from gangline.simulate.statistics import HOUR, queue_of
from gangline.simulate.study import Run, Study

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#5e4fa2", "#b5bd22")
_OTHERS, _LOST, _INK = "#aab0b6", "#d7191c", "#33383d"
_BINS = 400
_WIDTH, _DPI = 10.4, 160
_WAIT_TICKS = {0: "0", 60: "1m", 600: "10m", HOUR: "1h", 6 * HOUR: "6h", 24 * HOUR: "1d", 168 * HOUR: "7d"}


class Charts:
    """The charts of one study. All its runs share one time axis, and a queue has one colour throughout."""

    others, lost = _OTHERS, _LOST

    def __init__(self, study: Study) -> None:
        self._study, lives = study, [life for run in study.runs for life in run.history.lives]
        self._begin = min(life.job.submit for life in lives)
        span = max(max(life.end for life in lives) - self._begin, 1)
        self._edges = self._begin + np.linspace(0, span, _BINS + 1)
        self._unit, self._seconds = ("days", 24 * HOUR) if span > 96 * HOUR else ("hours", HOUR)
        use = Counter[str]()
        for life in lives:
            use[queue_of(life)] += round(life.job.gpus * life.job.runtime)
        self.queue_colours = dict(zip((name for name, _ in use.most_common()), _COLOURS, strict=False))
        self.more_queues = len(use) - len(self.queue_colours)
        self.run_colours = {run.config: _COLOURS[index % len(_COLOURS)] for index, run in enumerate(study.runs)}

    def quota(self, run: Run, queue: str) -> int | None:
        """Its quota of the total, or else of all models."""
        machine = run.machine
        if queue not in machine.queues:
            return None
        named = machine.queues[queue].quota
        quota = named.get(machine.resource, sum(n for r, n in named.items() if without_model(r) == machine.resource))
        return quota if quota < UNLIMITED else None

    def use(self, run: Run, queue: str) -> str:
        lives = [life for life in run.history.lives if queue_of(life) == queue]
        axes, times, gpus = self._over_time(1.7), self._times(), run.machine.gpus
        used = series.mean_gpus(series.runs(lives), self._edges)
        wanted = used + series.mean_gpus(series.waits(lives), self._edges)
        axes.stairs(wanted, times, fill=True, color=self.queue_colours[queue], alpha=0.2)
        axes.stairs(used, times, fill=True, color=self.queue_colours[queue])
        if (quota := self.quota(run, queue)) is not None:
            axes.axhline(quota, color=_INK, linestyle="--", linewidth=1)
        axes.set_ylim(0, 1.05 * min(gpus, max(wanted.max(), quota or 1)))
        return _as_url(axes)

    def timeline(self, run: Run) -> str:
        axes, boxes, colours = self._over_time(3.8), [], []
        for spell, low, high in series.stacked(run.history.lives, run.machine.gpus):
            left, right = ((time - self._begin) / self._seconds for time in (spell.start, spell.end))
            boxes.append([(left, low), (right, low), (right, high), (left, high)])
            colours.append(_LOST if spell.is_lost else self.queue_colours.get(queue_of(spell.life), _OTHERS))
        outline = 0.3 if len(boxes) < 5000 else 0  # more outlines would hide the boxes
        axes.add_collection(PolyCollection(boxes, facecolors=colours, edgecolors="white", linewidths=outline))
        axes.set_ylim(0, max(each.machine.gpus for each in self._study.runs))
        return _as_url(axes)

    def waits(self) -> str:
        runs, axes = self._study.runs, _axes(3.2)
        by_run = [statistics.by_size(run.history.lives) for run in runs]
        sizes = sorted({size for classes in by_run for size in classes}, key=lambda size: int(size.split("-")[-1]))
        width = 0.7 / len(runs)
        for index, (run, classes) in enumerate(zip(runs, by_run, strict=True)):
            waits = [run.summary.by_size[size].wait_seconds for size in classes]
            places = [sizes.index(size) - 0.35 + (index + 0.5) * width for size in classes]
            colour = self.run_colours[run.config]
            axes.bar(places, [each.p95 for each in waits], width * 0.9, color=colour, alpha=0.3)
            axes.bar(places, [each.median for each in waits], width * 0.9, color=colour)
            axes.plot(places, [each.longest for each in waits], "o", color=colour, markersize=4, clip_on=False)
        axes.set_yscale("symlog", linthresh=60, linscale=0.5)
        axes.set_yticks(list(_WAIT_TICKS), list(_WAIT_TICKS.values()))
        axes.minorticks_off()
        axes.set_xticks(range(len(sizes)), sizes)
        longest = max(run.summary.overall.wait_seconds.longest for run in runs)
        axes.set(xlabel="GPUs in the job", ylabel="wait", ylim=(0, max(1.5 * longest, 60)))
        return _as_url(axes)

    def _times(self) -> list[float]:
        return [(edge - self._begin) / self._seconds for edge in self._edges.tolist()]

    def _over_time(self, height: float) -> Axes:
        axes = _axes(height)
        axes.set(xlabel=f"{self._unit} from the first submission", ylabel="GPUs", xlim=(0, self._times()[-1]))
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 4, 8, 10], integer=True))
        return axes


def _axes(height: float) -> Axes:
    """A new chart's axes. Their margins are fixed, so that the time axes of several charts line up."""
    axes = Figure((_WIDTH, height)).add_axes((0.07, 0.5 / height, 0.915, 1 - 0.6 / height))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e4e7ea")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9, colors=_INK)
    return axes


def _as_url(axes: Axes) -> str:
    picture = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture, format="png", dpi=_DPI, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
