"""Pods whose plan could not be carried out. They back off, show why, and leave their room to others."""

import asyncio
from collections.abc import Mapping

from gangline.live.logs import log
from gangline.live.metrics import BIND_FAILURES
from gangline.live.mirror import Mirror, WaitingPod
from gangline.live.outbox.backoffs import Backoffs
from gangline.live.outbox.statuses import Statuses
from gangline.model.pods import GangId
from gangline.model.reasons import SchedulerError

_FIRST_SECONDS, _MAX_SECONDS = 0.5, 30

_BARRED_SECONDS = 300, 4 * 3600
_REFUSALS_KEPT = 32

Seats = Mapping[WaitingPod, str]  # with the nodes planned
Problems = Mapping[WaitingPod, str]


class Setbacks:
    def __init__(self, mirror: Mirror, statuses: Statuses) -> None:
        self.are_brief = False  # there is no time to wait when we are stopping
        self._mirror, self._statuses = mirror, statuses
        self._failed_with_room: Backoffs[GangId] = Backoffs(mirror.changed.set, *_BARRED_SECONDS)

    def barred_takers(self) -> frozenset[GangId]:
        """Gangs that had room and could not use it. Each further try would cost new victims."""
        gangs = self._mirror.ledger.roster.gangs
        return frozenset(key for key in self._failed_with_room.current(gangs) if not gangs[key].running)

    def impose(self, gang: GangId, seats: Seats, problems: Problems, cause: str, is_trial: bool = False) -> None:
        """Gives these seats up, unless the gang is bound in part. Those with a problem stay out of passes a while."""
        mirror = self._mirror
        for waiting in seats:
            mirror.restore(waiting)
        mirror.ledger.refresh()
        keeps_room, first = gang in mirror.ledger.roster.in_part, next(iter(problems.values()))
        for waiting, node in seats.items():
            if mirror.is_current(waiting):
                setback = SchedulerError(problems.get(waiting, first))
                self._statuses.report(waiting, setback.code, setback.problem, node if keeps_room else "")

        setbacks = {waiting: SchedulerError(problem) for waiting, problem in problems.items()}
        for waiting, setback in setbacks.items():
            waiting.setbacks += 1
            if cause == "refused" and seats[waiting] not in waiting.refused_on:
                waiting.refused_on = (*waiting.refused_on, seats[waiting])[-_REFUSALS_KEPT:]
            mirror.set_back(waiting, setback)
        times = 1 if self.are_brief else max(waiting.setbacks for waiting in problems)
        seconds = min(_FIRST_SECONDS * 2 ** min(times - 1, 10), _MAX_SECONDS)
        asyncio.get_running_loop().call_later(seconds, self._lift, setbacks)
        if not is_trial and cause != "lost":
            self._failed_with_room.add(gang)
        BIND_FAILURES.labels(cause).inc(len(problems))
        log.warning("bind failed", gang=str(gang), pods=len(problems), retry=f"{seconds:g}s", problem=first)

    def _lift(self, setbacks: Mapping[WaitingPod, SchedulerError]) -> None:
        for waiting, setback in setbacks.items():
            if waiting.setback is setback:
                self._mirror.restore(waiting)
