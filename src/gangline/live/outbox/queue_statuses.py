"""Keeps each Queue's status up to date, for `kubectl get queues`."""

from collections.abc import Iterable, Mapping

from gangline.formats.kubernetes.kinds import QUEUE
from gangline.formats.quantities import format_amounts, format_roughly
from gangline.live.api import Api
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.outbox.status_writer import StatusWriter, Target
from gangline.model.gpus import AT
from gangline.model.queues import Figures
from gangline.model.reports import QueueStatus
from gangline.render.queue_messages import fault_in_words

_BETWEEN_ROUNDS_SECONDS = 2


class QueueStatuses:
    """Writes a Queue's status when it differs from the last one that we wrote.

    It ignores what is stored, so that two instances do not keep overwriting each other.
    """

    def __init__(self, api: Api, limiter: RateLimiter) -> None:
        self._api = api
        self._writer = StatusWriter(
            limiter, self._write, "cannot write queue statuses", "queue", between_rounds=_BETWEEN_ROUNDS_SECONDS
        )

    def submit(self, reports: Iterable[QueueStatus], waiting_pods: Mapping[str, int], schedulers: str) -> None:
        """Sets the statuses to write. Parents must come before their children."""
        reports, waiting, suspended = list(reports), dict(waiting_pods), set()
        for report in reversed(reports):
            queue = report.queue
            waiting[queue.parent] = waiting.get(queue.parent, 0) + waiting.get(queue.name, 0) * report.in_service
        wanted: dict[Target, object] = {}
        for report in reports:
            queue = report.queue
            if queue.suspend or queue.parent in suspended:
                suspended.add(queue.name)
            state = "OutOfService" if not report.in_service else "Suspended" if queue.name in suspended else "Open"
            if queue.uid:  # the default queue need not exist
                facts = {"state": state, "waitingPods": waiting.get(queue.name, 0), "scheduler": schedulers}
                wanted[Target(queue.name, queue.uid)] = facts | _figures(report)
        self._writer.want(wanted)

    async def deliver(self) -> None:
        await self._writer.deliver()

    async def _write(self, queue: Target, status: object) -> None:
        await self._api.patch(f"{QUEUE.path_of(queue.key)}/status", [{"op": "add", "path": "/status", "value": status}])


def _listed(report: QueueStatus, amounts: Figures) -> Figures:
    """The governed resources, and each GPU model of which there is any."""
    return {r: amounts.get(r, 0) for r in report.governed} | {r: n for r, n in amounts.items() if AT in r and n}


def _figures(report: QueueStatus) -> dict[str, object]:
    def in_short(amounts: Figures) -> str:
        return ",".join(f"{r}={format_roughly(r, amounts.get(r, 0))}" for r in report.governed)

    figures = {"use": report.use, "fairShare": report.share, "demand": report.demand}
    return {
        **{name: format_amounts(_listed(report, amounts)) for name, amounts in figures.items()},
        "summary": {name: in_short(amounts) for name, amounts in (figures | {"quota": report.queue.quota}).items()},
        "problems": [fault_in_words(fault) for fault in report.faults],
    }
