"""The members that we evicted, that have gone, and that their owners have yet to make again.

They are still their queue's demand. Otherwise every other queue's share would swell for a moment, and work would be
evicted on the strength of that.
"""

from collections.abc import Iterator, Mapping

from gangline.engine.gangs.replacements import as_lost_member
from gangline.model.cluster import DeletedPod
from gangline.model.pods import GangId, Pod

_AWAITED_FOR = 30  # seconds


class ReturningPods:
    """The evicted members that went lately, by owner group."""

    def __init__(self) -> None:
        self._by_group: dict[GangId, dict[str, DeletedPod]] = {}

    def replace(self, old: DeletedPod | None, new: DeletedPod | None) -> None:
        if old and old.pod.link:
            self._by_group.get(old.pod.link.owner_group, {}).pop(old.key, None)
        if new and new.pod.link and new.pod.evicted_by_us and new.pod.policy.comes_back:
            self._by_group.setdefault(new.pod.link.owner_group, {})[new.key] = new

    def awaited(self, now: float, members: Mapping[GangId, Mapping[str, Pod]]) -> Iterator[tuple[Pod, float]]:
        """Each one's stand-in, and until when it counts. Every pod made since the eviction replaces one."""
        for group, gone in list(self._by_group.items()):
            for key in [key for key, each in gone.items() if each.time + _AWAITED_FOR <= now]:
                del gone[key]
            if not gone:
                del self._by_group[group]
                continue
            since = min((each.pod.deleted or each.time) - each.pod.deletion_grace for each in gone.values())
            made = sum(pod.created >= since and pod.deleted is None for pod in members.get(group, {}).values())
            yield from ((as_lost_member(gone[key]), gone[key].time + _AWAITED_FOR) for key in sorted(gone)[made:])
