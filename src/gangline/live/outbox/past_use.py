"""Adds the gangs that have ended to the UsageSummary, which all the schedulers of a cluster share."""

import asyncio
from http import HTTPStatus

from gangline.engine.api import EndedRuns
from gangline.formats.errors import InputError
from gangline.formats.kubernetes.kinds import USAGE_SUMMARY
from gangline.formats.kubernetes.past_use import UsageSummary, read_usage_summary, usage_summary_manifest
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.model.past_use import EndedRun, PastUse
from gangline.model.pods import Pod

_POLL_SECONDS, _REST_SECONDS, _RETRY_SECONDS = 1, 5, 30
_MAX_UNWRITTEN = 10_000


class PastUseWriter:
    """Follows the ends of our pods during one term as the leader. What a crash loses is a few seconds' ends."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._ending = EndedRuns()
        self._unwritten: list[EndedRun] = []
        self._cannot_write = RecurringWarning("cannot save learnt runtimes and recent use")
        cache.on_pod_end = self._note_end  # from now on, since the first pass may come before `deliver`
        cache.before_eviction = lambda pod: self._ending.note_eviction(cache.engine, pod)  # that may be replaced

    async def deliver(self) -> None:
        try:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if runs := self._take_runs():
                    await asyncio.sleep(await self._write(runs))
        finally:
            self._cache.on_pod_end = self._cache.before_eviction = None

    def _note_end(self, pod: Pod, last: Pod | None) -> None:
        """`pod` is as it was, and `last` as it is now, unless it has gone. Our victims count until they stop."""
        is_victim, is_terminating = self._ending.is_victim(pod.key), pod.deleted is not None
        if (last and last.occupies) if is_victim else is_terminating:
            return
        now, is_evicted = clock.now(), is_terminating or (last or pod).disrupted or self._cache.is_assumed_deleted(pod)
        ended = min(last.ended, now) if last else now
        self._ending.note_end(self._cache.engine, pod, ended, is_evicted or bool(last and last.is_rejected))

    def _follow_victims(self) -> None:
        """Lets go of those that were spared, and of those that outlast their grace period and may never stop."""
        for key in self._ending.victims:
            pod = self._cache.seen.get((Pod, key))
            if not isinstance(pod, Pod) or (pod.deleted is None and not self._cache.is_assumed_deleted(pod)):
                self._ending.forget_eviction(key)
            elif pod.deleted is not None and pod.deleted <= clock.now():
                self._ending.note_end(self._cache.engine, pod, pod.deleted, is_cut_short=True)

    def _take_runs(self) -> list[EndedRun]:
        self._follow_victims()
        self._unwritten += self._ending.take(self._cache.engine, clock.now())
        runs, self._unwritten = self._unwritten[-_MAX_UNWRITTEN:], []
        return runs

    async def _write(self, runs: list[EndedRun]) -> float:
        """Returns how long to rest."""
        path = USAGE_SUMMARY.path_of(PastUse().name)
        try:
            past, version = await self._read(path)
            manifest = usage_summary_manifest(past.after(runs), version)
            await (self._api.put(path, manifest) if version else self._api.post(USAGE_SUMMARY.path, manifest))
        except (ApiError, InputError) as error:
            self._unwritten = runs
            if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
                return 0
            self._cannot_write.report(str(error))
            return _RETRY_SECONDS
        self._cannot_write.clear()
        return _REST_SECONDS

    async def _read(self, path: str) -> tuple[PastUse, str]:
        try:
            found: UsageSummary = USAGE_SUMMARY.decode(await self._api.get(path))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return PastUse(), ""
        return read_usage_summary(found), found.metadata.resource_version
