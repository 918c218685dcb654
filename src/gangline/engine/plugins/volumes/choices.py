"""Picks the volumes for a plan's claims. The pass has made sure that there is one for each that needs one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangline.engine.plugins.interface import PlacedPod
from gangline.engine.plugins.volumes.claims import PodClaims
from gangline.engine.plugins.volumes.free_volumes import FreeVolumes, Need, free_volumes_of
from gangline.engine.plugins.volumes.matching import match
from gangline.engine.tables.nodes import NodeTable
from gangline.model.plans import VolumeChoice
from gangline.model.volumes import Volume, VolumeClaim

_Users = dict[VolumeClaim, list[PlacedPod]]


def choose_volumes(
    nodes: NodeTable, resolved: Mapping[str, PodClaims], placed: Sequence[PlacedPod]
) -> Iterator[VolumeChoice]:
    """A choice for each open claim of the pods that bind. Nominees have volumes set aside too, but get no choice."""
    by_class: dict[str, _Users] = {}
    for pod in placed:
        if found := resolved.get(pod.key):
            for claim in found.open_claims:
                by_class.setdefault(claim.request.storage_class, {}).setdefault(claim, []).append(pod)
    for name, users in by_class.items():
        smallest_first = dict(sorted(users.items(), key=lambda user: user[0].request.size))
        volumes = _assign(free_volumes_of(nodes, name), smallest_first)
        for claim, pods in users.items():
            if first := next((pod for pod in pods if pod.binds), None):
                yield VolumeChoice(claim, nodes.names[first.row], volumes.get(claim))


def _assign(free: FreeVolumes, users: _Users) -> dict[VolumeClaim, Volume]:
    """Gives free volumes to the claims of one class.

    Those that cannot be provisioned go first, and the others take what is left, in preference to provisioning.
    """
    needy: dict[Need, list[VolumeClaim]] = {}
    others = []
    for claim, pods in users.items():
        if claim.request.size > free.largest[pods[0].row]:
            needy.setdefault((int(free.cells[pods[0].row]), claim.request), []).append(claim)
        else:
            others.append(claim)
    assigned = dict(_matched(free, needy))
    taken = {volume.key for volume in assigned.values()}
    unseen: dict[tuple[frozenset[int], object], Iterator[Volume]] = {}
    for claim in others:
        cells = frozenset(int(free.cells[pod.row]) for pod in users[claim])
        if (cells, claim.request) not in unseen:
            first, *rest = (free.volumes_for(cell, claim.request) for cell in cells)
            reached = Counter(volume.key for volumes in rest for volume in volumes)
            unseen[cells, claim.request] = iter([volume for volume in first if reached[volume.key] == len(rest)])
        if volume := next((volume for volume in unseen[cells, claim.request] if volume.key not in taken), None):
            assigned[claim] = volume
            taken.add(volume.key)
    return assigned


def _matched(free: FreeVolumes, needy: dict[Need, list[VolumeClaim]]) -> Iterator[tuple[VolumeClaim, Volume]]:
    """A volume for each claim that must have a free one."""
    stock = free.stock(needy)
    given = match([(kind, len(volumes)) for kind, volumes in stock.items()], {n: len(c) for n, c in needy.items()})
    assert given is not None
    claims = {need: iter(theirs) for need, theirs in needy.items()}
    for volumes, counts in zip(stock.values(), given, strict=True):
        yield from zip((next(claims[need]) for need in counts.elements()), volumes, strict=False)
