"""What each user holds in each queue."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from gangline.engine.gangs.usage import ChargedPod
from gangline.model.gangs import Gang
from gangline.model.pods import GangId
from gangline.model.resources import add_to


@dataclass
class Holding:
    """One user's running gangs in one queue."""

    use: dict[str, int] = field(default_factory=dict)
    gangs: dict[GangId, tuple[Gang, list[ChargedPod]]] = field(default_factory=dict)

    @cached_property
    def last_start(self) -> tuple[float, float]:
        """When the gang that started last did, and when it was submitted."""
        times = ((min(pod.started for pod in gang.running), gang.created) for gang, _ in self.gangs.values())
        return max(times, default=(-math.inf, math.inf))

    def count(self, pods: list[ChargedPod], times: int) -> None:
        self.__dict__.pop("last_start", None)
        for _, charge in pods:
            add_to(self.use, charge, times)


class Holdings:
    """The holdings by queue and user."""

    def __init__(self) -> None:
        self._of: dict[tuple[str, str], Holding] = {}

    def of(self, queue: str, user: str) -> Holding:
        return self._of.get((queue, user)) or Holding()

    def add(self, gang: Gang, pods: list[ChargedPod]) -> None:
        if pods:
            holding = self._of[gang.queue, gang.user] = self.of(gang.queue, gang.user)
            holding.gangs[gang.id] = gang, pods
            holding.count(pods, 1)

    def remove(self, gang: Gang) -> None:
        holding = self._of.get((gang.queue, gang.user))
        if holding and gang.id in holding.gangs:
            holding.count(holding.gangs.pop(gang.id)[1], -1)
            if not holding.gangs:
                del self._of[gang.queue, gang.user]
