"""The members of gangs that ran out of time, and which new pod stands in the place of each.

A member is known from its `DisruptionTarget` condition or from an EnforcedEnd, whichever is seen first. It is matched
with one pod that its owner has made since. Once that pod's condition says `OutOfTime`, the match is *settled*: the
condition holds the pod back from then on. Until then a better match can undo it, since a list shows pods in any order.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter

from gangline.live import clock
from gangline.model.enforced_ends import EnforcedEnd
from gangline.model.pods import Pod
from gangline.model.reasons import OutOfTime

_REPLACED_WITHIN_SECONDS = 600  # of a pod's going; what its owner makes later, its user has asked for
# Times are whole seconds. A replacement must be older than any later record, or it could be matched a second time.
_RECORD_OUTLASTS_SECONDS = 3
_IN_ORDER = attrgetter("since", "uid")


class Stage(Enum):
    """How far a member's eviction has got."""

    MARKED = auto()
    GOING = auto()  # deleted, or never seen
    SPARED = auto()  # the eviction was called off
    WAITING = auto()  # it had no node, and is held back itself


@dataclass(slots=True, eq=False)
class _Member:
    uid: str
    owner: str
    since: float  # no older pod is its replacement
    stage: Stage = Stage.GOING
    gone: float = math.inf  # when we first knew that it was
    records: set[str] = field(default_factory=set)
    replacement: Pod | None = None  # as last seen

    def could_be_replaced_by(self, pod: Pod) -> bool:
        return self.since <= pod.created <= self.gone + _REPLACED_WITHIN_SECONDS

    def has_lapsed(self, now: float) -> bool:
        return self.gone + _REPLACED_WITHIN_SECONDS < now

    def is_settled(self, now: float) -> bool:
        if self.stage is Stage.MARKED:
            return False
        if self.replacement:
            return not _is_provisional(self.replacement)
        return self.stage is Stage.SPARED or not self.owner or self.has_lapsed(now)


class EndedPods:
    """All pods go by their UIDs."""

    def __init__(self) -> None:
        self._records: dict[str, EnforcedEnd] = {}
        self._members: dict[str, _Member] = {}
        self._of_owner: dict[str, set[_Member]] = {}
        self._unreplaced: dict[str, list[_Member]] = {}  # by owner, the oldest first
        self._replaced_by: dict[str, _Member] = {}
        self._gone: deque[_Member] = deque()
        self._judged_anew: dict[str, Pod] = {}

    def __bool__(self) -> bool:
        return bool(self._members)

    def stage_of(self, pod: Pod) -> Stage | None:
        return member.stage if (member := self._members.get(pod.uid)) else None

    def is_recorded(self, pod: Pod) -> bool:
        return pod.uid in self._members and bool(self._members[pod.uid].records)

    def holds_back(self, pod: Pod) -> bool:
        return pod.uid in self._replaced_by

    def put_record(self, record: EnforcedEnd) -> None:
        """Its members count as gone until they are seen, as they are next if this is the start."""
        if record.name in self._records:
            return
        self._records[record.name] = record
        for uid, owner in record.owners.items():
            if uid not in self._members:
                self._note_gone(self._add(uid, owner, record.time))
            self._members[uid].records.add(record.name)

    def remove_record(self, name: str) -> None:
        for uid in record.owners if (record := self._records.pop(name, None)) else ():
            member = self._members[uid]
            member.records.discard(name)
            if not member.records and member.is_settled(clock.now()):
                self._forget(member)

    def spent_records(self, schedulers: Container[str]) -> list[str]:
        """Those that a new leader could do without.

        One owner's wait for each other. Else a pod that was matched with a deleted one would be matched with another.
        """
        now = clock.now()
        unsettled = {each.owner or each.uid for each in self._members.values() if not each.is_settled(now)}

        def is_needed(member: _Member) -> bool:
            is_new = member.replacement and member.replacement.created > now - _RECORD_OUTLASTS_SECONDS
            return bool(is_new) or (member.owner or member.uid) in unsettled

        ours = (each for each in self._records.values() if each.scheduler in schedulers)
        return [each.name for each in ours if not any(is_needed(self._members[uid]) for uid in each.owners)]

    def put_member(self, pod: Pod, owner: str, since: float, stage: Stage) -> None:
        """`owner` and `since` count only if it is new, or has been spared."""
        member = self._members.get(pod.uid) or self._add(pod.uid, owner, since)
        self._stop_awaiting(member)
        if member.stage is Stage.SPARED and stage is Stage.MARKED:
            member.since = since
        member.stage, member.gone = stage, math.inf
        if stage is Stage.WAITING:
            self._match(member, pod)
        elif stage is Stage.SPARED and member.replacement and _is_provisional(member.replacement):
            self._match(member, None)
        else:
            self._await(member)

    def put_other(self, pod: Pod, owner: str) -> None:
        """Takes note of a pod that is no member, and matches it if it can."""
        self._forget_lapsed()
        if member := self._replaced_by.get(pod.uid):
            member.replacement = pod
            self._look_again_at(member)
        elif pod.waits and owner in self._of_owner:
            self._offer(pod, owner)

    def remove_pod(self, pod: Pod) -> None:
        self._judged_anew.pop(pod.uid, None)
        if (member := self._replaced_by.pop(pod.uid, None)) and member.replacement:
            # A user deletes a held pod so that it runs. An owner that makes all its pods again deletes it too.
            is_remade = member.uid == pod.uid and member.owner in self._unreplaced
            if is_remade or _is_provisional(member.replacement):
                member.replacement = None
                self._await(member)
            self._look_again_at(member)
        if member := self._members.get(pod.uid):
            if member.stage is Stage.SPARED and not member.records:
                self._forget(member)
            else:
                self._note_gone(member)

    def take_judged_anew(self) -> list[Pod]:
        """The waiting pods that have gained or lost a match since the last call."""
        pods, self._judged_anew = self._judged_anew, {}
        return list(pods.values())

    def _offer(self, pod: Pod, owner: str) -> None:
        """Gives it the last member that it could replace, or else takes one from a pod with a weaker claim."""
        unreplaced = self._unreplaced.get(owner, [])
        before = range(bisect_right(unreplaced, pod.created, key=attrgetter("since")))
        found = next((unreplaced[i] for i in reversed(before) if unreplaced[i].could_be_replaced_by(pod)), None)
        if found is None:
            weaker = [
                (_claim_of(each.replacement), each.uid)
                for each in self._of_owner[owner]
                if each.could_be_replaced_by(pod)
                and each.stage is not Stage.WAITING
                and each.replacement
                and _is_provisional(each.replacement)
                and _claim_of(each.replacement) > _claim_of(pod)
            ]
            found = self._members[max(weaker)[1]] if weaker else None
        if found:
            self._match(found, pod)

    def _match(self, member: _Member, pod: Pod | None) -> None:
        self._stop_awaiting(member)
        before, member.replacement = member.replacement, pod
        if pod:
            self._replaced_by[pod.uid], self._judged_anew[pod.uid] = member, pod
        if before and not (pod and pod.uid == before.uid) and self._replaced_by.pop(before.uid, None):
            self._judged_anew[before.uid] = before
            self.put_other(before, member.owner)

    def _add(self, uid: str, owner: str, since: float) -> _Member:
        member = self._members[uid] = _Member(uid, owner, since)
        if owner:
            self._of_owner.setdefault(owner, set()).add(member)
        return member

    def _note_gone(self, member: _Member) -> None:
        member.stage, member.gone = Stage.GOING, clock.now()
        self._gone.append(member)
        self._stop_awaiting(member)
        self._await(member)

    def _await(self, member: _Member) -> None:
        if member.owner and member.stage is not Stage.SPARED and not member.replacement:
            insort(self._unreplaced.setdefault(member.owner, []), member, key=_IN_ORDER)

    def _stop_awaiting(self, member: _Member) -> None:
        theirs = self._unreplaced.get(member.owner, [])
        place = bisect_left(theirs, _IN_ORDER(member), key=_IN_ORDER)
        if theirs[place : place + 1] == [member]:
            del theirs[place]
            if not theirs:
                del self._unreplaced[member.owner]

    def _forget_lapsed(self) -> None:
        now = clock.now()
        while self._gone and (self._gone[0].gone == math.inf or self._gone[0].has_lapsed(now)):
            member = self._gone.popleft()
            is_done = member.has_lapsed(now) and member.is_settled(now) and not member.records
            if is_done and self._members.get(member.uid) is member:
                self._forget(member)

    def _look_again_at(self, member: _Member) -> None:
        """One that has lapsed is kept only until its replacement is settled, or has gone."""
        if member.has_lapsed(clock.now()):
            self._gone.appendleft(member)

    def _forget(self, member: _Member) -> None:
        self._stop_awaiting(member)
        del self._members[member.uid]
        if member.replacement:
            self._replaced_by.pop(member.replacement.uid, None)
        if theirs := self._of_owner.get(member.owner):
            theirs.discard(member)
            if not theirs:
                del self._of_owner[member.owner]


def _is_provisional(replacement: Pod) -> bool:
    """Whether it has no node, and nothing on it says that it is held back."""
    return not replacement.node and not isinstance(replacement.blocker, OutOfTime)


def _claim_of(pod: Pod) -> tuple[bool, float]:
    """The lowest is the strongest."""
    return _is_provisional(pod), pod.created
