"""Lets a gang's lost member outlive its object, as a failed pod, so that the engine knows which node to hold.

An operator deletes a member and then makes its replacement. In between, nothing in the API may show the loss: the
member may have been elastic, or the owner's status may come later. After a restart, only that status is left to go by.
"""

import asyncio

from msgspec.structs import replace

from gangline.formats.kubernetes import wire
from gangline.formats.quantities import format_time
from gangline.live import clock
from gangline.live.cache import Cache
from gangline.model.pods import GangId, Phase, Pod


class LostMembers:
    """The lost members in the cache. Each stays for `repairTimeout`, or until we have evicted from its gang."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._by_gang: dict[GangId, set[str]] = {}

    def note_removal(self, key: str) -> GangId | None:
        """Takes note of a pod that is about to go. Returns its gang if something may replace it there."""
        pod = self._cache.engine.pods.get(key)
        if not (pod and self._cache.engine.is_ours(pod) and pod.controller and not pod.membership.gang.is_lone):
            return None
        if pod.evicted_by_us:  # what we evicted holds nothing
            for lost in list(self._by_gang.get(pod.membership.gang, ())):
                self._drop(pod.membership.gang, lost)
            return None
        return pod.membership.gang if pod.node and not pod.is_rejected and pod.phase is not Phase.SUCCEEDED else None

    def keep(self, gang: GangId, lost: Pod) -> None:
        self._cache.put(lost)
        self._by_gang.setdefault(gang, set()).add(lost.key)
        asyncio.get_running_loop().call_later(self._cache.engine.settings.repair_timeout, self._drop, gang, lost.key)

    def _drop(self, gang: GangId, key: str) -> None:
        self._cache.remove(Pod, key)
        if kept := self._by_gang.pop(gang, set()) - {key}:
            self._by_gang[gang] = kept


def as_failed(pod: wire.Pod) -> wire.Pod:
    """The pod as having failed, by now at the latest. It is renamed, since its replacement may take its name."""
    status = pod.status
    if status.phase != "Failed":
        stopped = wire.Condition("Ready", "False", last_transition_time=format_time(clock.now()))
        status = wire.PodStatus(phase="Failed", start_time=status.start_time, conditions=[stopped])
    metadata = replace(pod.metadata, name=f"{pod.metadata.name}.{pod.metadata.uid}")
    return replace(pod, metadata=metadata, status=status)
