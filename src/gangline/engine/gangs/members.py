"""Questions about a gang's members that several modules ask."""

import math
from collections.abc import Iterable, Sequence

from gangline.model.pods import Link, Phase, Pod


def link_of(pod: Pod) -> Link:
    assert pod.link
    return pod.link


def part_of(pod: Pod) -> str:
    return (pod.link and pod.link.part) or pod.membership.role


def counts(pod: Pod) -> bool:
    """Whether a pod counts towards its gang's minimum."""
    return is_live(pod) or has_succeeded(pod)


def is_live(pod: Pod) -> bool:
    return pod.phase is Phase.ACTIVE and pod.deleted is None


def runs(pod: Pod) -> bool:
    return bool(pod.node) and is_live(pod)


def has_succeeded(pod: Pod) -> bool:
    return pod.phase is Phase.SUCCEEDED and not pod.disrupted


def lost_at(pod: Pod) -> float:
    """When a member that no longer counts ended, or is due to."""
    return min(pod.ended, math.inf if pod.deleted is None else pod.deleted)


def told_to_stop(pod: Pod) -> float:
    """When it was deleted, if it was."""
    return math.inf if pod.deleted is None else pod.deleted - pod.deletion_grace


def without_growth(members: Sequence[Pod]) -> Sequence[Pod]:
    """The members whose own minimums hold: all but those that were added to a role after the gang had started."""
    start = min((pod.started for pod in members if pod.node and is_live(pod)), default=math.inf)
    if all(pod.created <= start for pod in members):
        return members
    roles = {pod.membership.role for pod in members if pod.created <= start}
    return [pod for pod in members if pod.created <= start or pod.membership.role not in roles or pod.is_placeholder]


def unreplaced(lost: Iterable[Pod], members: Iterable[Pod]) -> list[Pod]:
    """The lost members, the latest first, for which none of these was made afterwards in the same role."""
    made: dict[str, list[float]] = {}
    for pod in sorted(members, key=lambda pod: pod.created):
        made.setdefault(part_of(pod), []).append(pod.created)
    left = []
    for pod in sorted(lost, key=lambda pod: (lost_at(pod), pod.key), reverse=True):
        times = made.get(part_of(pod))
        if times and times[-1] >= min(pod.ended, told_to_stop(pod)) and times[-1] > pod.created:
            times.pop()
        else:
            left.append(pod)
    return left
