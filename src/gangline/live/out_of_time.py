"""Keeps a job that ran out of time from starting again: the pods that are made in place of the evicted ones wait.

Every replica follows this from the pods alone. Once a waiting pod's condition gives that reason, the condition holds it
back, so nothing here has to outlive a restart.
"""

from collections import deque

from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.live.owners import Owners
from gangline.model.pods import EVICTION_SIGNATURE, Pod
from gangline.render.queue_messages import OUT_OF_TIME

_REPLACED_WITHIN_SECONDS = 600  # of a pod's going; what its owner makes later, its user has asked for


class OutOfTimePods:
    """The pods that were evicted as out of time, and those that must wait for that. All go by their UIDs."""

    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._evicted: dict[str, str] = {}  # with the owner of each
        self._unreplaced: dict[str, set[str]] = {}  # by owner
        self._gone: deque[tuple[float, str]] = deque()
        self._held_back: set[str] = set()

    def is_newly_evicted(self, pod: Pod, status: wire.PodStatus) -> bool:
        """Takes note of a pod on a node. An eviction that is called off is forgotten."""
        mark = status.condition("DisruptionTarget") if pod.evicted_by_us else None
        if not (mark and mark.message.startswith(EVICTION_SIGNATURE + OUT_OF_TIME)):
            if pod.uid in self._evicted and pod.deleted is None:
                self._forget(pod.uid)
            return False
        if pod.uid in self._evicted:
            return False
        owner = self._evicted[pod.uid] = self._owner_of(pod)
        if owner:
            self._unreplaced.setdefault(owner, set()).add(pod.uid)
        return True

    def hold_back(self, pod: Pod) -> None:
        self._held_back.add(pod.uid)

    def holds_back(self, pod: Pod, is_new: bool) -> bool:
        """Whether a waiting pod must go on waiting. Each evicted pod holds back one new pod of its owner."""
        if is_new and self._evicted:
            self._forget_old()
            if theirs := self._unreplaced.get(self._owner_of(pod)):
                self._stop_awaiting(next(iter(theirs)))
                self._held_back.add(pod.uid)
        return pod.uid in self._held_back

    def remove(self, pod: Pod) -> None:
        self._held_back.discard(pod.uid)
        if pod.uid in self._evicted:
            self._gone.append((clock.monotonic(), pod.uid))

    def _owner_of(self, pod: Pod) -> str:
        """The topmost that we know, since an operator may make those below it again."""
        owners = self._owners.owners_of(pod)
        uids = {owner.reference.uid for owner in owners}
        topmost = (owner for owner in owners if uids.isdisjoint(each.uid for each in owner.controllers))
        return next((owner.reference.uid for owner in topmost), pod.controller)

    def _forget_old(self) -> None:
        while self._gone and self._gone[0][0] < clock.monotonic() - _REPLACED_WITHIN_SECONDS:
            self._forget(self._gone.popleft()[1])

    def _forget(self, uid: str) -> None:
        self._stop_awaiting(uid)
        del self._evicted[uid]

    def _stop_awaiting(self, uid: str) -> None:
        theirs = self._unreplaced.get(self._evicted[uid], set())
        theirs.discard(uid)
        if not theirs:
            self._unreplaced.pop(self._evicted[uid], None)
