"""One trace, replayed on each of some machines and under each of some settings."""

from dataclasses import dataclass

from gangline.model.traces import Trace
from gangline.simulate.history import History
from gangline.simulate.machine import Machine
from gangline.simulate.statistics import Summary


@dataclass(frozen=True)
class Run:
    """One replay: its name, its machine, what happened, and the statistics of that."""

    config: str
    machine: Machine
    history: History
    summary: Summary


@dataclass(frozen=True)
class Study:
    """A trace, with a run for each machine and settings file."""

    name: str
    trace: Trace
    runs: list[Run]
