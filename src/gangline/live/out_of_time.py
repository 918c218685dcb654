"""Keeps a job that ran out of time from starting again: the pods that are made in place of the evicted ones wait.

Every replica follows this from the pods, and from the EnforcedEnds that the leader makes before it removes any.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.quantities import parse_time
from gangline.live import clock
from gangline.live.ended_pods import Stage
from gangline.live.owners import Owners
from gangline.model.pods import EVICTION_SIGNATURE, Phase, Pod
from gangline.model.reasons import OutOfTime
from gangline.render.queue_messages import OUT_OF_TIME

_CLOCK_ERROR_SECONDS = 1  # we date a mark, and the server dates a pod


class OutOfTimePods:
    """Reads what each of our pods shows of an enforced end."""

    def __init__(self, owners: Owners) -> None:
        self._owners, self._ended = owners, owners.ended_pods

    def observe(self, pod: Pod, source: wire.Pod, waiting_members: Callable[[], Iterable[Pod]]) -> list[Pod]:
        """Returns the other waiting pods that are now held back, or no longer are, as they are to be scheduled."""
        ended, mark = self._ended, source.status.condition("DisruptionTarget") if pod.evicted_by_us else None
        is_marked = mark is not None and mark.message.startswith(EVICTION_SIGNATURE + OUT_OF_TIME)
        if not (ended or is_marked):
            return []
        owner, stage, since = self._owners.topmost_of(pod), ended.stage_of(pod), _time_of(mark)
        if stage is not None and pod.phase is not Phase.ACTIVE:
            ended.remove_pod(pod)
        elif stage is not None:
            ended.put_member(pod, owner, since, self._stage_of(pod, source, is_marked))
        elif is_marked and pod.occupies and pod.deleted is None:  # one that is deleted has a record, or has had
            ended.put_member(pod, owner, since, Stage.MARKED)
        else:
            ended.put_other(pod, owner)
        if is_marked and stage is not Stage.MARKED and ended.stage_of(pod) is Stage.MARKED:
            for member in (each for each in waiting_members() if not ended.holds_back(each)):
                ended.put_member(member, self._owners.topmost_of(member), since, Stage.WAITING)
        return [self.judged(each) for each in ended.take_judged_anew() if each.uid != pod.uid]

    def judged(self, pod: Pod) -> Pod:
        return replace(pod, blocker=OutOfTime()) if pod.waits and self._ended.holds_back(pod) else pod

    def remove(self, pod: Pod) -> None:
        self._ended.remove_pod(pod)

    def _stage_of(self, pod: Pod, source: wire.Pod, is_marked: bool) -> Stage:
        """That of a known member. One that a crash left behind may be finished off for another reason."""
        if not pod.node:
            return Stage.WAITING
        if self._ended.stage_of(pod) is Stage.SPARED and not (is_marked or self._ended.is_recorded(pod)):
            return Stage.SPARED
        if pod.deleted is not None:
            return Stage.GOING
        return Stage.MARKED if pod.evicted_by_us or keys.DETACHED in source.metadata.annotations else Stage.SPARED


def _time_of(mark: wire.Condition | None) -> float:
    with suppress(InputError):
        if mark and mark.last_transition_time:
            return parse_time(mark.last_transition_time) - _CLOCK_ERROR_SECONDS
    return clock.now() - _CLOCK_ERROR_SECONDS
