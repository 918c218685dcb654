"""Minimums where some pods are made only after others run.

Waiting for those would deadlock, and ignoring them would let others take their room. So the minimum counts the pods
that can exist now, and *placeholders* stand in for the rest: they must fit too, and hold their room for a while.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.gangs.members import counts, has_succeeded, part_of
from gangline.model.nodes import Toleration
from gangline.model.owners import Part
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod
from gangline.model.resources import CPU, MEMORY, Requests, add_to, is_device
from gangline.model.selectors import Labels

MAX_PLACEHOLDERS = 10_000

_NEVER_READY_SECONDS = 3600
YET_TO_BE_CREATED = "(yet to be created)"  # ends a placeholder's role, and is all of it for `minResources`
_MAX_SLICES = 512
_LEAST_SLICE = {CPU: 1000, MEMORY: 2**30}


class Placeholder(NamedTuple):
    """So many like pods that are yet to be made."""

    role: str
    pods: int
    spec: PodSpec
    labels: Labels


@dataclass(slots=True)
class Quorum:
    """A workload's minimum, split into the pods that can exist now and those that come later."""

    roles: dict[str, int] = field(default_factory=dict)  # of the pods that can exist now
    placeholders: list[Placeholder] = field(default_factory=list)
    not_yet: set[str] = field(default_factory=set)  # the roles that wait for another to complete
    later: int = 0  # how many of the parts' minimums are not in `roles`
    is_timed: bool = False  # it is another once the room is no longer held


def quorum_of(parts: Sequence[Part], members: Sequence[Pod], is_holding: bool) -> Quorum:
    """The quorum of a workload with these parts and members. It has placeholders only while `is_holding`."""
    by_role: dict[str, list[Pod]] = {part.role: [] for part in parts}
    for pod in filter(counts, members):
        by_role.setdefault(part_of(pod), []).append(pod)
    done = finished(parts, members)
    quorum = Quorum()
    not_yet = quorum.not_yet
    for part in parts:
        have = by_role[part.role]
        is_over = done[part.role] >= part.count
        awaits = any(role in not_yet for role in part.after_ready) or any(
            done[other.role] < other.count for other in parts if other.role in part.after_complete
        )
        if is_over:
            now = part.minimum
        elif not have and (awaits or (part.after_complete and not part.after_ready)):
            not_yet.add(part.role)
            now = 0
        elif part.after_ready or part.followers:
            quorum.is_timed |= len(have) < part.minimum
            now = _staged(part, have, members, quorum.placeholders) if is_holding else _unheld(part, have)
        else:
            now = part.minimum
        quorum.roles[part.role] = now
        quorum.later += part.minimum - now
    return quorum


def finished(parts: Sequence[Part], members: Iterable[Pod]) -> Counter[str]:
    """How many pods of each role have succeeded, even if they have been deleted.

    A part that has pods shows that those it waited for are done.
    """
    members = list(members)
    done = Counter(part_of(pod) for pod in members if has_succeeded(pod))
    begun = {part_of(pod) for pod in members}
    for part in reversed(parts):
        is_awaited = any(part.role in other.after_complete for other in parts if other.role in begun)
        done[part.role] = part.count if is_awaited else max(done[part.role], part.done)
        begun |= {part.role} if is_awaited else set()
    return done


def rest_of(resources: Requests, members: Sequence[Pod]) -> tuple[int, list[Placeholder]]:
    """Returns how many members a PodGroup's `minResources` cover, and placeholders for what they leave over."""
    left, covered = dict(resources), 0
    for pod in sorted(filter(counts, members), key=lambda pod: (not pod.node, pod.created, pod.key)):
        if any(left.get(resource, 0) > 0 for resource, _ in pod.spec.requests) and not pod.gates and not pod.blocker:
            add_to(left, (request for request in pod.spec.requests if request[0] in left), -1)
            covered += 1
    kinds = ({r: n for r, n in left.items() if n > 0 and is_device(r) == devices} for devices in (True, False))
    return covered, [_sliced(amounts) for amounts in kinds if amounts]


def held_until(parts: Sequence[Part], members: Sequence[Pod], timeout: float) -> float:
    """When the later stages of a gang that has started cease to hold room.

    With no parts, they are what `minResources` asks, and wait for the member that started first.
    """
    counted = [pod for pod in members if counts(pod)]
    started = [pod for pod in counted if pod.node]
    if parts:
        have = Counter(map(part_of, counted))
        roles = {role for part in parts if have[part.role] < part.minimum for role in part.after_ready}
        awaited = [pod for pod in counted if part_of(pod) in roles]
    else:
        started = awaited = [min(started, key=lambda pod: (pod.started, pod.key))]
    start = max(pod.started for pod in started)
    ready = max((min(pod.ready, pod.ended) for pod in awaited), default=start)
    return start + max(_NEVER_READY_SECONDS, timeout) if ready == math.inf else max(start, ready) + timeout


def _sliced(left: Mapping[str, int]) -> Placeholder:
    """Placeholders for these amounts, in small slices with no pod slot.

    Those fit wherever the real pods could, so they never refuse a group that fits.
    """
    least = {r: 1 if is_device(r) else _LEAST_SLICE.get(r, 2**30) for r in left}
    slices = min(max(math.ceil(amount / least[resource]) for resource, amount in left.items()), _MAX_SLICES)
    each = tuple(sorted((resource, amount // slices) for resource, amount in left.items() if amount >= slices))
    # Nothing says where those pods may run, so they are taken to run anywhere.
    return Placeholder("", slices, PodSpec(each, (Toleration(operator="Exists"),)), {})


def as_admitted(spec: PodSpec, members: Sequence[Pod]) -> PodSpec:
    """A template's spec with the tolerations that admission would add: for its devices, and those the members have."""
    devices = (Toleration(key=resource, operator="Exists") for resource, _ in spec.requests if is_device(resource))
    added = (toleration for pod in members for toleration in pod.spec.tolerations)
    return replace(spec, tolerations=tuple(dict.fromkeys((*spec.tolerations, *devices, *added))))


def _by_controller(pods: Iterable[Pod]) -> list[list[Pod]]:
    grouped: dict[str, list[Pod]] = {}
    for pod in pods:
        grouped.setdefault(pod.controller, []).append(pod)
    return list(grouped.values())


def _staged(part: Part, have: list[Pod], members: Sequence[Pod], placeholders: list[Placeholder]) -> int:
    """Adds the placeholders of a part that is made in stages, and returns how many of its pods count now.

    Those bind as they come, and the placeholders keep the rest of the room.
    """
    if part.followers and have:
        leaders = part.minimum // (part.followers + 1)
        for pods in _by_controller(have):
            # A follower is tied to its leader's domain by a selector, and the leader by the affinity that we copy.
            first = min(pods, key=lambda pod: (pod.created, pod.key))
            placeholders.append(Placeholder(part.role, part.followers + 1 - len(pods), first.spec, first.labels))
        return min(max(len(have), leaders), part.minimum)
    if part.followers and not part.after_ready:
        return part.minimum // (part.followers + 1)
    spec, labels = (have[0].spec, have[0].labels) if have else (as_admitted(part.spec, members), part.labels)
    if part.is_near and not have and members:
        leader = members[0]
        spec = replace(spec, affinity=leader.spec.affinity, anti_affinity=leader.spec.anti_affinity)
        labels = {**leader.labels, **labels}
    placeholders.append(Placeholder(part.role, part.minimum - len(have), spec, labels))
    return min(len(have), part.minimum)


def _unheld(part: Part, have: list[Pod]) -> int:
    """How many pods of a staged part count once no room is held: all but the followers of a leader that has none."""
    if not have:
        return 0
    alone = sum(len(pods) == 1 for pods in _by_controller(have))
    return part.minimum - part.followers * alone
