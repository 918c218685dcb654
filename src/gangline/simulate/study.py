"""One trace on one machine, replayed under each of some settings."""

from dataclasses import dataclass

from gangline.model.traces import Trace
from gangline.simulate.history import History
from gangline.simulate.machine import Machine
from gangline.simulate.statistics import Summary


@dataclass(frozen=True)
class Run:
    config: str
    history: History
    summary: Summary


@dataclass(frozen=True)
class Study:
    name: str
    trace: Trace
    machine: Machine
    runs: list[Run]
