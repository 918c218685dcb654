"""Which deleted pods are remembered, and for how long. They tell whose room is held, and what we evicted."""

from gangline.engine.api import Engine
from gangline.model.pods import Phase, Pod

_MAX_REMEMBERED = 20_000
_BEYOND_REPAIR_SECONDS = 3600  # well past any owner's backoff


def is_worth_remembering(pod: Pod, engine: Engine) -> bool:
    """Whether it had a node as a member of a gang, and its owner may make it again."""
    if not (pod.node and pod.link and pod.controller and engine.is_ours(pod)) or pod.is_rejected:
        return False
    if pod.phase is Phase.SUCCEEDED and not pod.disrupted:
        return False
    if not pod.link.workload and (job := engine.job(pod.controller)):  # a JobSet makes its Jobs again
        return bool(job.wanted and (job.minimum or not pod.membership.gang.is_lone))
    return not pod.membership.gang.is_lone


class DeletionTimes:
    """When each remembered pod went, the earliest first."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}

    def add(self, key: str, time: float) -> None:
        self._times.pop(key, None)
        self._times[key] = time

    def take_lapsed(self, now: float, engine: Engine) -> list[str]:
        """Forgets the pods that can no longer matter, and the oldest of too many. Returns their keys."""
        if not self._times:
            return []
        longest = max([engine.settings.repair_timeout, *(each.repair_timeout or 0 for each in engine.queues.values())])
        since, excess = now - longest - _BEYOND_REPAIR_SECONDS, len(self._times) - _MAX_REMEMBERED
        lapsed: list[str] = []
        for key, time in self._times.items():
            if time >= since and len(lapsed) >= excess:
                break
            lapsed.append(key)
        for key in lapsed:
            del self._times[key]
        return lapsed
