"""The README's chart: gangline beside its peers, from the saved figures."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.figures import Figures

_COLOURS = {"gangline": "#0b6bcb", "kube-scheduler": "#c26a00", "a client that only posts bindings": "#7d848d"}
_WORKLOADS = {"plain": "plain", "anti-affinity": "anti-affinity", "unlike": "no two alike"}

Bars = dict[str, dict[str, float]]  # by workload, then by runner


def draw(figures: Figures, path: Path) -> None:
    """Raises KeyError if a figure is missing."""
    decided = {
        label: {
            "gangline": 1 / figures[f"decisions/{workload}/decide_per_pod"],
            "kube-scheduler": 1 / figures[f"live_binds/{workload}/kube-scheduler/decide_per_pod"],
        }
        for workload, label in _WORKLOADS.items()
    }
    bound = {
        workload: {
            "gangline": figures[f"live_binds/{workload}/gangline/rate"],
            # Its start-up is left out, since it may have bound only a sample.
            "kube-scheduler": figures[f"live_binds/{workload}/kube-scheduler/steady_rate"],
        }
        for workload in ("plain", "anti-affinity")
    }
    bound["plain"]["a client that only posts bindings"] = figures["live_binds/plain/bare-client/rate"]
    with matplotlib.rc_context({"svg.hashsalt": "gangline", "font.size": 10}):
        figure = Figure(figsize=(9, 3.1), layout="constrained", facecolor="white")
        left, right = figure.subplots(1, 2)
        _panel(left, "Pods decided a second", decided)
        _panel(right, "Pods bound a second, live", bound)
        keys = [Patch(color=colour, label=runner) for runner, colour in _COLOURS.items()]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def _panel(axes: Axes, title: str, bars: Bars) -> None:
    top, middles = 0.0, []
    for rates in bars.values():
        places = [top + index for index in range(len(rates))]
        drawn = axes.barh(places, list(rates.values()), height=0.9, color=[_COLOURS[runner] for runner in rates])
        for label, runner in zip(axes.bar_label(drawn, fmt="{:,.0f}", padding=4), rates, strict=True):
            label.set(color=_COLOURS[runner], fontweight="bold")  # a bar may be too short to show its colour
        middles.append(top + (len(rates) - 1) / 2)
        top += len(rates) + 0.6
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.set_yticks(middles, list(bars))
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
