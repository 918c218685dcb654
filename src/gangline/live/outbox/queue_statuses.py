"""Keeps each Queue's status up to date, for `kubectl get queues`."""

import asyncio
from collections.abc import Iterable, Mapping

from gangline.formats.kubernetes.kinds import QUEUE
from gangline.formats.quantities import format_amounts, format_roughly
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.model.queues import Amounts
from gangline.model.reports import QueueStatus
from gangline.render.queue_messages import fault_in_words

_BETWEEN_ROUNDS_SECONDS = 2
_AFTER_A_FAILURE_SECONDS = 15

_Identity = tuple[str, str]  # name and UID


class QueueStatuses:
    """Writes a Queue's status when it differs from the last one that we wrote.

    It ignores what is stored, so that two instances do not keep overwriting each other.
    """

    def __init__(self, api: Api, limiter: RateLimiter) -> None:
        self._api, self._limiter = api, limiter
        self._wanted: dict[_Identity, object] = {}
        self._written: dict[_Identity, object] = {}
        self._woken = asyncio.Event()

    def submit(self, reports: Iterable[QueueStatus], waiting_pods: Mapping[str, int], schedulers: str) -> None:
        """Sets the statuses to write. Parents must come before their children."""
        reports, waiting, suspended = list(reports), dict(waiting_pods), set()
        for report in reversed(reports):
            queue = report.queue
            waiting[queue.parent] = waiting.get(queue.parent, 0) + waiting.get(queue.name, 0) * report.in_service
        self._wanted = {}
        for report in reports:
            queue = report.queue
            if queue.suspend or queue.parent in suspended:
                suspended.add(queue.name)
            state = "OutOfService" if not report.in_service else "Suspended" if queue.name in suspended else "Open"
            if queue.uid:  # the default queue need not exist
                facts = {"state": state, "waitingPods": waiting.get(queue.name, 0), "scheduler": schedulers}
                self._wanted[queue.name, queue.uid] = facts | _figures(report)
        self._written = {key: status for key, status in self._written.items() if key in self._wanted}
        self._woken.set()

    async def deliver(self) -> None:
        warning = RecurringWarning("cannot write queue statuses")
        while True:
            await self._woken.wait()
            self._woken.clear()
            rest = 0
            for key in list(self._wanted):
                if (status := self._wanted.get(key)) is None or status == self._written.get(key):
                    continue
                await self._limiter.wait()
                try:
                    await self._api.patch(
                        f"{QUEUE.path_of(key[0])}/status", [{"op": "add", "path": "/status", "value": status}]
                    )
                except ApiError as error:
                    self._woken.set()
                    if key in self._wanted:
                        warning.report(str(error), queue=key[0])
                    rest = max(rest, _BETWEEN_ROUNDS_SECONDS if error.is_transient else _AFTER_A_FAILURE_SECONDS)
                else:
                    warning.clear()
                    self._written[key], rest = status, max(rest, _BETWEEN_ROUNDS_SECONDS)
            await asyncio.sleep(rest)


def _figures(report: QueueStatus) -> dict[str, object]:
    def in_short(amounts: Amounts) -> str:
        return ",".join(f"{r}={format_roughly(r, amounts.get(r, 0))}" for r in report.governed)

    figures = {"use": report.use, "fairShare": report.share, "demand": report.demand}
    return {
        **{name: format_amounts({r: amounts.get(r, 0) for r in report.governed}) for name, amounts in figures.items()},
        "summary": {name: in_short(amounts) for name, amounts in (figures | {"quota": report.queue.quota}).items()},
        "problems": [fault_in_words(fault) for fault in report.faults],
    }
