"""Writes the phase of Volcano's PodGroups. Its controllers create no pods while a group is Pending."""

from collections.abc import Collection

from gangline.engine.api import Engine
from gangline.formats.kubernetes.kinds import VOLCANO_GROUP
from gangline.live.api import Api
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.outbox.status_writer import StatusWriter, Target
from gangline.model.owners import Dialect, PodGroup
from gangline.model.pods import Phase, Pod

_WATCH_LAG_SECONDS = 2


class GroupStatuses:
    """Patches each PodGroup whose phase differs from what its pods imply."""

    def __init__(self, api: Api, limiter: RateLimiter) -> None:
        self._api = api
        self._writer = StatusWriter(
            limiter, self._write, "cannot write the phase of a PodGroup", "group", repeat_after=_WATCH_LAG_SECONDS
        )

    def submit(self, engine: Engine) -> None:
        ours = (g for g in engine.pod_groups.values() if g.gang.tie == Dialect.VOLCANO and engine.is_our_group(g))
        phases = ((group, _phase(group, engine.members_of(group))) for group in ours)
        self._writer.want({Target(group.key, group.uid): phase for group, phase in phases if phase != group.phase})

    async def deliver(self) -> None:
        await self._writer.deliver()

    async def _write(self, group: Target, phase: str) -> None:
        """Patches the phase on the object, and then on its status subresource if that had no effect.

        Volcano's own definition has no such subresource. One that has it drops the status from the first patch.
        """
        path, patch = VOLCANO_GROUP.path_of(group.key), {"metadata": {"uid": group.uid}, "status": {"phase": phase}}
        if VOLCANO_GROUP.decode(await self._api.patch(path, patch)).status.phase != phase:
            await self._api.patch(f"{path}/status", patch)


def _phase(group: PodGroup, members: Collection[Pod]) -> str:
    """The phase that the group should have.

    It is never Pending, which would stop pods being replaced, nor Unknown, on which a Job may restart.
    """
    scheduled = [pod for pod in members if pod.node]
    if not scheduled or len(scheduled) < group.minimum:
        return "Completed" if group.phase == "Completed" and not members else "Inqueue"
    return "Running" if any(pod.phase is Phase.ACTIVE for pod in members) else "Completed"
