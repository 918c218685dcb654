"""Puts the ends of single pods together into the runs of their gangs, from which runtimes are learnt."""

from gangline.engine.api.lookups import Lookups
from gangline.model.past_use import EndedRun
from gangline.model.pods import GangId, Pod


class EndedRuns:
    """The gangs of which some member has stopped."""

    def __init__(self) -> None:
        self._ending: dict[GangId, EndedRun] = {}

    def note_end(self, engine: Lookups, pod: Pod, time: float, is_cut_short: bool) -> None:
        """Call it before the engine learns of the end. A gang's last pod decides whether its run was cut short."""
        if found := engine.last_known_gang(pod.key):
            gang, gpus = found
            if (run := self._ending.get(gang.id)) is None:
                started = min(time, *(each.started for each in gang.running))
                run = EndedRun(gang.queue, gang.user, gpus, min(gang.created, started), started, time)
            is_cut_short |= gang.policy.is_service
            self._ending[gang.id] = run._replace(ended=max(run.ended, time), is_cut_short=is_cut_short)

    def take(self, engine: Lookups, now: float) -> list[EndedRun]:
        """The runs that are over, which are then forgotten."""
        gangs = engine.gangs if self._ending else {}
        return [
            self._ending.pop(key)
            for key, run in list(self._ending.items())
            if run.ended <= now and (key not in gangs or all(pod.started >= run.ended for pod in gangs[key].running))
        ]
