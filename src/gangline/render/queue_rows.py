"""Which queues and resources get a row, in the table of queues and on the page."""

from collections.abc import Collection

from gangline.model.gpus import AT
from gangline.model.queues import DEFAULT_QUEUE
from gangline.model.reports import QueueStatus, Report
from gangline.model.resources import PODS


def queues_shown(report: Report, declared: Collection[str]) -> list[QueueStatus]:
    """Beside others, the default queue is left out if nobody made it or uses it."""
    is_implied = declared and DEFAULT_QUEUE not in declared
    return [s for s in report.queues if not is_implied or s.queue.name != DEFAULT_QUEUE or s.demand.get(PODS)]


def resources_shown(status: QueueStatus) -> list[str]:
    """A model that the queue has nothing to do with gets no row, and one that no quota governs gets one for its use."""
    queue = status.queue
    listed = dict.fromkeys([*status.governed, *queue.limit])
    idle = {
        r for r in listed if AT in r and not (r in queue.limit or any(a.get(r) for a in (queue.quota, status.demand)))
    }
    used = [r for r in sorted(status.use) if AT in r and r not in listed]
    return [*(r for r in listed if r not in idle), *used] or list(listed)[:1]
