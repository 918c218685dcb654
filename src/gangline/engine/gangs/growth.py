"""A running gang must keep only the minimum that it started with. Members that were added since are elastic.

A bind records that minimum on the pod. Without such a record the pods and owners may still show that the gang has
lost members, or has never grown. If they do not, it is never evicted for being below its minimum. The same holds once
its owner has been edited twice, since it may have been scaled down and up again.
"""

import math
from collections import Counter

from gangline.engine.gangs.members import counts, link_of, part_of, told_to_stop, unreplaced
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.engine.gangs.sizing import Size
from gangline.engine.gangs.surroundings import Clock
from gangline.model.owners import Dialect
from gangline.model.pods import Pod

ELASTIC_GATE = "kueue.x-k8s.io/elastic-job"
# Every pod of an elastic job is made with that gate, and Kueue lifts it from those that it admits within this time.
_UNGATING_SECONDS = 10


def leave_out_growth(size: Size, owners: OwnerGroup, clock: Clock) -> int:
    """Lowers the size to what the gang starts or started with. Returns what its binds are to record, or 0."""
    records = [pod.membership.started_with for pod in owners.running if pod.membership.started_with]
    start_size = min(size.declared, *records) if records else 0 if owners.running else size.declared
    if records and size.declared > start_size:
        start = min(pod.started for pod in owners.running)
        added = Counter(pod.membership.role for pod in owners.live if pod.created > start or pod.waits)
        _lower(size, size.declared - start_size, added)
    gated = [pod for pod in owners.live if ELASTIC_GATE in pod.gates]
    if gated and len(gated) < len(owners.live):
        last = max(max(pod.created, pod.ungated) for pod in owners.live)
        excess = (size.minimum or 0) - (sum(map(counts, owners.members)) - len(gated))
        if excess > 0 and not clock.is_before(last + _UNGATING_SECONDS):
            excess = min(excess, len(gated))
            _lower(size, excess, Counter(pod.membership.role for pod in gated))
            return start_size if owners.running else max(start_size - excess, 0)
    return start_size


def generation_at_start(owners: OwnerGroup) -> int:
    """Its owner's generation when the gang started, for its binds to record beside the minimum."""
    recorded = (pod.membership.started_at_generation for pod in owners.running if pod.membership.started_with)
    return min(recorded, default=owners.generation)


def may_have_grown(size: Size, owners: OwnerGroup, essential: set[str]) -> bool:
    """Whether the gang runs below its minimum, and nothing tells that this is the one that it started with."""
    if not size.declared or not owners.running:
        return False
    has_record = any(pod.membership.started_with for pod in owners.running)
    if has_record and owners.generation <= max(generation_at_start(owners), 1) + 1:
        return False
    started = [pod for pod in owners.members if pod.node and counts(pod)]
    lacking = Counter(size.roles) - Counter(pod.membership.role for pod in started)
    missing = max((size.minimum or 0) - len(started), lacking.total())
    if missing <= 0 or _owner_tells(owners, has_record):
        return False
    lost = unreplaced((pod for pod in owners.members if pod.node and _shows_a_loss(pod)), started)
    return missing > max(len(lost), _that_are_no_growth(owners, started, essential))


def _shows_a_loss(pod: Pod) -> bool:
    """Whether it no longer counts. One that is gone may have been scaled away, unless it failed or was disrupted."""
    if pod.is_placeholder:
        return (pod.disrupted and not pod.evicted_by_us) or pod.ended < told_to_stop(pod)
    return not counts(pod)


def _owner_tells(owners: OwnerGroup, is_edited: bool) -> bool:
    """Whether it has never been edited, or itself says what a running gang must keep or how long it may lack that."""
    if any(part.keeps is not None for part in owners.parts):
        return True
    if is_edited:
        return False
    if group := owners.group:
        return group.generation == 1 or group.repair_timeout is not None
    if owners.parts and owners.workload:
        return owners.workload.generation == 1
    # A StatefulSet's generation does not show that it was given a minimum after its pods had started.
    return not owners.replicated and all(job.generation == 1 for job in owners.jobs.values())


def _that_are_no_growth(owners: OwnerGroup, started: list[Pod], essential: set[str]) -> int:
    """How many waiting members are essential, a later stage, or fill a gap in the ranks, or were there at the start."""
    highest: dict[tuple[str, str], int] = {}
    for pod in started:
        if pod.rank:
            series = part_of(pod), pod.rank[0]
            highest[series] = max(highest.get(series, 0), pod.rank[1])
    later = {part.role for part in owners.parts if part.after_ready} - {part_of(pod) for pod in started}
    # An old member may be an elastic one that a raised minimum has come to include.
    group, start = owners.group, -math.inf
    if group and not group.generation and group.gang.tie != Dialect.UPSTREAM and not link_of(started[0]).workload:
        start = min(pod.started for pod in started)
    return sum(
        pod.key in essential
        or part_of(pod) in later
        or pod.created <= start
        or (pod.rank is not None and pod.rank[1] < highest.get((part_of(pod), pod.rank[0]), 0))
        for pod in owners.live
        if pod.waits
    )


def _lower(size: Size, by: int, added: Counter[str]) -> None:
    """Takes so many members off the minimum: from the roles that have gained pods, and then from the largest."""
    size.minimum, size.roles = max((size.minimum or 0) - by, 1), dict(size.roles)
    excess = sum(size.roles.values()) - size.minimum
    for most in (added, Counter(size.roles)):
        for role in sorted(size.roles, key=lambda role: (-most[role], role)):
            taken = max(min(excess, most[role], size.roles[role]), 0)
            size.roles[role] -= taken
            excess -= taken
