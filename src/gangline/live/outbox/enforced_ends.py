"""Records each gang that is out of time before its pods are removed, and deletes the record once it is not needed."""

import asyncio
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus

from gangline.formats.kubernetes.enforced_ends import enforced_end_manifest
from gangline.formats.kubernetes.kinds import ENFORCED_END
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.ended_pods import Stage
from gangline.live.errors import error_of
from gangline.live.logs import RecurringWarning
from gangline.live.retries import Retry
from gangline.model.pods import GangId, Pod

_UNTIL_JUDGED = Retry(attempts=5)
_SWEEP_SECONDS = 2


class EndRecords:
    """The only writer of EnforcedEnds."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache, self._ended = api, cache, cache.owners.ended_pods
        self._cannot_record = RecurringWarning("cannot record an enforced end, so it is put off")
        self._may_not_record = RecurringWarning("may not record an enforced end, so a restart may start the job again")
        self._cannot_delete = RecurringWarning("cannot delete an EnforcedEnd")

    async def record(self, key: GangId, running: Sequence[Pod]) -> bool:
        """Tells whether the pods may go. A refusal does not keep them, since trying again would end no job."""
        gang, ended, topmost_of = self._cache.engine.gangs.get(key), self._ended, self._cache.owners.topmost_of
        waiting = [
            pod
            for pod in (*(gang.waiting() if gang else ()), *self._cache.held_members(running[0]))
            if not pod.is_placeholder and (ended.stage_of(pod) is Stage.WAITING or not ended.holds_back(pod))
        ]
        owners = {pod.uid: topmost_of(pod) for pod in (*running, *waiting)}
        if not (waiting or any(owners.values())):
            return True
        manifest = enforced_end_manifest(key, running[0].scheduler, owners)
        error = await error_of(_UNTIL_JUDGED.call(partial(self._api.post, ENFORCED_END.path, manifest)))
        if error is None:
            self._cannot_record.clear()
            self._may_not_record.clear()
            return True
        (self._cannot_record if error.is_transient else self._may_not_record).report(str(error), gang=str(key))
        return not error.is_transient

    async def deliver(self) -> None:
        cache = self._cache
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for name in () if cache.out_of_sync else self._ended.spent_records(cache.engine.settings.scheduler_names):
                error = await error_of(self._api.delete(ENFORCED_END.path_of(name), {}))
                if error and error.status != HTTPStatus.NOT_FOUND:
                    self._cannot_delete.report(str(error), name=name)
                    break
