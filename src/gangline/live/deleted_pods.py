"""Which deleted pods are remembered, and for how long. They tell whose room is held, and what we evicted."""

from gangline.engine.api import Engine
from gangline.model.pods import Phase, Pod

_MAX_REMEMBERED = 20_000
_BEYOND_REPAIR_SECONDS = 3600  # well past any owner's backoff


def is_worth_remembering(pod: Pod, engine: Engine, sees_jobs: bool) -> bool:
    """Whether it had a node as a member of a gang, and its owner may make it again."""
    if not (pod.node and pod.link and pod.controller and engine.is_ours(pod)) or pod.is_rejected:
        return False
    if pod.phase is Phase.SUCCEEDED and not pod.disrupted:
        return False
    if not pod.link.workload and (job := engine.job(pod.controller)):  # a JobSet makes its Jobs again
        return bool(job.wanted and (job.minimum or not pod.membership.gang.is_lone))
    return not pod.membership.gang.is_lone and not (sees_jobs and has_only_its_job(pod))


def has_only_its_job(pod: Pod) -> bool:
    """Whether nothing could make it again, once its Job has gone."""
    return bool(pod.link and pod.link.controller_kind == "Job" and not pod.link.workload)


class DeletionTimes:
    """When each remembered pod went, the earliest first."""

    def __init__(self) -> None:
        self._times: dict[str, tuple[float, str]] = {}  # with the UID of the Job that it goes with, if any
        self._by_job: dict[str, set[str]] = {}

    def add(self, key: str, time: float, job: str = "") -> None:
        if key in self._times:
            self._forget(key)
        self._times[key] = time, job
        self._by_job.setdefault(job, set()).add(key)

    def take_those_of(self, job: str) -> list[str]:
        """Forgets the pods of a Job that has gone. Returns their keys."""
        return [self._forget(key) for key in sorted(self._by_job.get(job, ()) if job else ())]

    def take_lapsed(self, now: float, engine: Engine) -> list[str]:
        """Forgets the pods that can no longer matter, and the oldest of too many. Returns their keys."""
        if not self._times:
            return []
        longest = max([engine.settings.repair_timeout, *(each.repair_timeout or 0 for each in engine.queues.values())])
        since, excess = now - longest - _BEYOND_REPAIR_SECONDS, len(self._times) - _MAX_REMEMBERED
        lapsed: list[str] = []
        for key, (time, _) in self._times.items():
            if time >= since and len(lapsed) >= excess:
                break
            lapsed.append(key)
        return [self._forget(key) for key in lapsed]

    def _forget(self, key: str) -> str:
        _, job = self._times.pop(key)
        self._by_job[job].remove(key)
        if not self._by_job[job]:
            del self._by_job[job]
        return key
