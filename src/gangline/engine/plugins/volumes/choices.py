"""Picks the volumes for a plan's claims. The pass has made sure that there is one for each that needs one."""

from collections import Counter
from collections.abc import Iterator

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, Draft
from gangline.engine.plugins.volumes.free_volumes import FreeVolumes, Need, free_volumes_of
from gangline.engine.plugins.volumes.matching import match
from gangline.model.plans import VolumeChoice
from gangline.model.volumes import Volume, VolumeClaim

_Users = dict[VolumeClaim, list[Assignment]]


def choose_volumes(draft: Draft) -> Iterator[VolumeChoice]:
    """For the pods that bind. Volumes are set aside for nominees, too, but nothing is written for those."""
    cluster = draft.cluster
    by_class: dict[str, _Users] = {}
    for key, seat in draft.seats.items() if cluster.storage.resolved else ():
        for claim in cluster.storage.resolved[key].open_claims if key in cluster.storage.resolved else ():
            by_class.setdefault(claim.request.storage_class, {}).setdefault(claim, []).append(seat)
    for name, users in by_class.items():
        volumes = _assign(
            free_volumes_of(cluster.nodes, name), dict(sorted(users.items(), key=lambda u: u[0].request.size))
        )
        for claim, seats in users.items():
            if bind := next((seat for seat in seats if seat.kind is AssignmentKind.BIND), None):
                yield VolumeChoice(claim, cluster.nodes.names[bind.row], volumes.get(claim))


def _assign(free: FreeVolumes, users: _Users) -> dict[VolumeClaim, Volume]:
    """First the claims that cannot be provisioned. The others take what is left, in preference to provisioning."""
    needy: dict[Need, list[VolumeClaim]] = {}
    others = []
    for claim, seats in users.items():
        if claim.request.size > free.largest[seats[0].row]:
            needy.setdefault((int(free.cells[seats[0].row]), claim.request), []).append(claim)
        else:
            others.append(claim)
    assigned = dict(_matched(free, needy))
    taken = {volume.key for volume in assigned.values()}
    unseen: dict[tuple[frozenset[int], object], Iterator[Volume]] = {}
    for claim in others:
        cells = frozenset(int(free.cells[seat.row]) for seat in users[claim])
        if (cells, claim.request) not in unseen:
            first, *rest = (free.volumes_for(cell, claim.request) for cell in cells)
            reached = Counter(volume.key for volumes in rest for volume in volumes)
            unseen[cells, claim.request] = iter([volume for volume in first if reached[volume.key] == len(rest)])
        if volume := next((volume for volume in unseen[cells, claim.request] if volume.key not in taken), None):
            assigned[claim] = volume
            taken.add(volume.key)
    return assigned


def _matched(free: FreeVolumes, needy: dict[Need, list[VolumeClaim]]) -> Iterator[tuple[VolumeClaim, Volume]]:
    stock = free.stock(needy)
    given = match([(kind, len(volumes)) for kind, volumes in stock.items()], {n: len(c) for n, c in needy.items()})
    assert given is not None
    claims = {need: iter(theirs) for need, theirs in needy.items()}
    for volumes, counts in zip(stock.values(), given, strict=True):
        yield from zip((next(claims[need]) for need in counts.elements()), volumes, strict=False)
