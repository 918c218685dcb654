"""Backoff for pods whose bind failed. They show why, and leave their room to others meanwhile."""

import asyncio
from collections.abc import Mapping

from gangline.live.backoff import Backoff, KeyedBackoff
from gangline.live.cache import Cache, WaitingPod
from gangline.live.logs import log
from gangline.live.metrics import BIND_FAILURES
from gangline.live.outbox.statuses import Statuses
from gangline.model.pods import GangId
from gangline.model.reasons import SchedulerError

_POD_BACKOFF = Backoff(0.5, 30)
_NO_EVICTIONS_BACKOFF = Backoff(300, 4 * 3600)
_REFUSALS_KEPT = 32

Targets = Mapping[WaitingPod, str]  # with the nodes planned
Problems = Mapping[WaitingPod, str]


class BindBackoff:
    """Keeps failed pods out of passes for 0.5 to 30 seconds, and their gangs from preempting for longer."""

    def __init__(self, cache: Cache, statuses: Statuses) -> None:
        self.are_brief = False  # there is no time to wait when we are stopping
        self._cache, self._statuses = cache, statuses
        self._failed_with_room = KeyedBackoff[GangId](_NO_EVICTIONS_BACKOFF, cache.changed.set)

    def blocked_preemptors(self) -> frozenset[GangId]:
        """The gangs that may not preempt, since they had room and could not use it. Each try would cost new victims."""
        gangs = self._cache.engine.gangs
        return frozenset(key for key in self._failed_with_room.current(gangs) if not gangs[key].running)

    def back_off(
        self, gang: GangId, targets: Targets, problems: Problems, cause: str, is_dry_run: bool = False
    ) -> None:
        """Forgets the gang's assumed binds, and blocks the pods that have a problem for a while.

        A gang that is bound in part keeps its room, as nominations.
        """
        cache = self._cache
        for waiting in targets:
            cache.forget(waiting)
        keeps_room, first = gang in cache.engine.incomplete_gangs, next(iter(problems.values()))
        for waiting, node in targets.items():
            if cache.is_current(waiting):
                blocker = SchedulerError(problems.get(waiting, first))
                self._statuses.report(waiting, blocker.code, blocker.problem, node if keeps_room else "")

        blockers = {waiting: SchedulerError(problem) for waiting, problem in problems.items()}
        for waiting, blocker in blockers.items():
            waiting.bind_failures += 1
            if cause == "refused" and targets[waiting] not in waiting.refused_on:
                waiting.refused_on = (*waiting.refused_on, targets[waiting])[-_REFUSALS_KEPT:]
            cache.block(waiting, blocker)
        failures = 1 if self.are_brief else max(waiting.bind_failures for waiting in problems)
        seconds = _POD_BACKOFF.delay(failures - 1)
        asyncio.get_running_loop().call_later(seconds, self._expire, blockers)
        if not is_dry_run and cause != "lost":
            self._failed_with_room.add(gang)
        BIND_FAILURES.labels(cause).inc(len(problems))
        log.warning("bind failed", gang=str(gang), pods=len(problems), retry=f"{seconds:g}s", problem=first)

    def _expire(self, blockers: Mapping[WaitingPod, SchedulerError]) -> None:
        for waiting, blocker in blockers.items():
            if waiting.blocker is blocker:
                self._cache.forget(waiting)
