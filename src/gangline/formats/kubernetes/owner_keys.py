"""What an owner's own annotations say of its pods' gang, and which of them have no effect there."""

from typing import NamedTuple

from gangline.formats.dialects import MINIMUM_KEYS, kai, peer_keys
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.membership import check_keys, read_minimum, wants_all
from gangline.formats.kubernetes.topology_requests import read_topology_request
from gangline.model.topologies import TopologyRequest


class GangKeys(NamedTuple):
    """The gang that a Job, a Deployment or a StatefulSet makes of its pods."""

    minimum: int | None = None
    topology: TopologyRequest = TopologyRequest()
    problem: str = ""  # the owner is read all the same, since without it its pods would start singly


def read_gang_keys(metadata: wire.Metadata, size: int, is_strict: bool) -> GangKeys:
    """`size` is what `all` means. If it `is_strict`, a misspelt or misplaced key of ours is a problem too."""
    foreign = next(filter(None, map(metadata.annotations.get, MINIMUM_KEYS)), None)
    try:
        if is_strict:
            check_keys(metadata)
        minimum = (size or None) if wants_all(metadata) else read_minimum(metadata, foreign)
        return GangKeys(minimum, read_topology_request(metadata.annotations))
    except InputError as error:
        return GangKeys(problem=str(error))


def ignored_on_owner(metadata: wire.Metadata, gives_minimum: bool = True) -> tuple[str, ...]:
    """Other schedulers' keys that we do not know, and the keys that we read from pods but not from this owner."""
    unread = (kai.GRACE_PERIOD, *(() if gives_minimum else (keys.MIN_MEMBERS, *MINIMUM_KEYS)))
    given = (key for key in unread if key in metadata.annotations)
    return (*peer_keys.ignored_keys(metadata), *(f"{key} on an owner (put it in the pod template)" for key in given))
