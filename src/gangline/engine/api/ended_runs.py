"""Puts the ends of single pods together into the runs of their gangs, from which runtimes are learnt."""

import math

from gangline.engine.api.lookups import Lookups
from gangline.model.gangs import Gang
from gangline.model.past_use import EndedRun
from gangline.model.pods import GangId, Pod


class EndedRuns:
    """The gangs of which some member has stopped."""

    def __init__(self) -> None:
        self._ending: dict[GangId, EndedRun] = {}
        self._victims: dict[str, tuple[GangId, EndedRun]] = {}  # by the pod's key; the run has no end yet
        self._last: tuple[Gang, EndedRun] | None = None  # since a gang's members mostly come one after another

    @property
    def victims(self) -> list[str]:
        """The keys of the pods whose eviction has been noted, and whose end has not."""
        return list(self._victims)

    def is_victim(self, key: str) -> bool:
        return key in self._victims

    def note_eviction(self, engine: Lookups, pod: Pod) -> None:
        """Call it before the engine takes the pod for terminating, and so for no member.

        Its gang's run then lasts until `note_end` or `forget_eviction`.
        """
        if found := self._run_of(engine, pod):
            self._victims[pod.key] = found

    def forget_eviction(self, key: str) -> None:
        self._victims.pop(key, None)

    def note_end(self, engine: Lookups, pod: Pod, time: float, is_cut_short: bool) -> None:
        """Call it before the engine learns of the end. A gang's last pod decides whether its run was cut short."""
        if found := self._victims.pop(pod.key, None) or self._run_of(engine, pod):
            gang, run = found
            is_cut_short |= run.is_cut_short
            run = self._ending.get(gang) or run._replace(
                submitted=min(run.submitted, time), started=min(run.started, time)
            )
            self._ending[gang] = run._replace(ended=max(run.ended, time), is_cut_short=is_cut_short)

    def take(self, engine: Lookups, now: float) -> list[EndedRun]:
        """The runs that are over, which are then forgotten."""
        gangs, stopping = engine.gangs if self._ending else {}, {gang for gang, _ in self._victims.values()}
        return [
            self._ending.pop(key)
            for key, run in list(self._ending.items())
            if run.ended <= now
            and key not in stopping
            and (key not in gangs or all(pod.started >= run.ended for pod in gangs[key].running))
        ]

    def _run_of(self, engine: Lookups, pod: Pod) -> tuple[GangId, EndedRun] | None:
        """The pod's gang, and its run so far."""
        if not (found := engine.last_known_gang(pod.key)):
            return None
        gang, gpus = found
        if self._last is None or self._last[0] is not gang:
            started = min(each.started for each in gang.running)
            submitted, is_service = min(gang.created, started), gang.policy.is_service
            self._last = gang, EndedRun(gang.queue, gang.user, gpus, submitted, started, -math.inf, is_service)
        return gang.id, self._last[1]
