"""One trace on one machine, replayed under each of some settings."""

from dataclasses import dataclass

from gangline.model.traces import Trace
from gangline.simulate.history import History
from gangline.simulate.machine import Machine
from gangline.simulate.statistics import Summary


@dataclass(frozen=True)
class Run:
    """One replay: the name of its settings, what happened, and the statistics of that."""

    config: str
    history: History
    summary: Summary


@dataclass(frozen=True)
class Study:
    """A trace and a machine, with a run for each settings file."""

    name: str
    trace: Trace
    machine: Machine
    runs: list[Run]
