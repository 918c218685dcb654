"""The topology that an object's annotations ask for, in our terms, KAI's or Volcano's."""

import re

from gangline.formats.errors import InputError
from gangline.formats.kubernetes.keys import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED, TOPOLOGY_SEGMENT
from gangline.formats.quantities import parse_count
from gangline.model.selectors import Labels, as_number
from gangline.model.topologies import EVERY_TIER, HYPERNODE_TIER, Segments, Topology, TopologyRequest

KAI_SOURCE, KAI_SEGMENT_SIZE = "kai.scheduler/topology", "kai.scheduler/segment-size"
KAI_LEVELS = tuple(
    f"kai.scheduler/{of}topology-{how}-placement" for of in ("", "segment-") for how in ("required", "preferred")
)
VOLCANO_MODE, VOLCANO_TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"
# A LeaderWorkerSet writes these on its pods.
LWS_SIZE, LWS_SUBGROUP_SIZE = "leaderworkerset.sigs.k8s.io/size", "leaderworkerset.sigs.k8s.io/subgroup-size"

_KEYS = frozenset({TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED, TOPOLOGY_SEGMENT, *KAI_LEVELS, VOLCANO_MODE, VOLCANO_TIER})
_NONE = TopologyRequest()
_MAX_LEVELS = 16
_LABEL_KEY = re.compile(r"([\w.-]{1,253}/)?[\w.-]{1,63}", re.ASCII)


def read_topology_request(notes: Labels) -> TopologyRequest:
    return _NONE if _KEYS.isdisjoint(notes) else _ours(notes) or _kais(notes) or _volcanos(notes)


def _ours(notes: Labels) -> TopologyRequest:
    required = notes.get(TOPOLOGY_REQUIRED, "").strip()
    preferred = tuple(dict.fromkeys(filter(None, map(str.strip, notes.get(TOPOLOGY_PREFERRED, "").split(",")))))
    if required and not _LABEL_KEY.fullmatch(required):
        raise InputError(f"{TOPOLOGY_REQUIRED} is {required[:80]!r}, but must be the key of one node label")
    if len(preferred) > _MAX_LEVELS or not all(map(_LABEL_KEY.fullmatch, preferred)):
        given, wanted = notes[TOPOLOGY_PREFERRED][:80], f"up to {_MAX_LEVELS} label keys with commas between"
        raise InputError(f"{TOPOLOGY_PREFERRED} is {given!r}, but must be {wanted}")
    topology = Topology(required, preferred)
    if TOPOLOGY_SEGMENT not in notes:
        return TopologyRequest(topology)
    if not topology:
        raise InputError(f"it has {TOPOLOGY_SEGMENT}, but neither {TOPOLOGY_REQUIRED} nor {TOPOLOGY_PREFERRED}")
    return TopologyRequest(segments=Segments(parse_count(notes[TOPOLOGY_SEGMENT], TOPOLOGY_SEGMENT, 1), topology))


def _kais(notes: Labels) -> TopologyRequest:
    levels, source = [notes.get(key, "") for key in KAI_LEVELS], notes.get(KAI_SOURCE, "")
    gang, each = (Topology(must, tuple(filter(None, [likes])), source) for must, likes in (levels[:2], levels[2:]))
    if not each:
        return TopologyRequest(gang)
    key = LWS_SUBGROUP_SIZE if LWS_SUBGROUP_SIZE in notes else KAI_SEGMENT_SIZE
    size = parse_count(notes.get(key, ""), key, 1)
    # Where a LeaderWorkerSet's workers alone fill whole segments, its leader is an extra member of the first.
    has_extra = LWS_SIZE in notes and (parse_count(notes[LWS_SIZE], LWS_SIZE, 1) - 1) % size == 0
    return TopologyRequest(gang, Segments(size, each, int(has_extra)))


def _volcanos(notes: Labels) -> TopologyRequest:
    """As Volcano's controller reads them: the mode is hard unless it is soft, and a tier that is no number is none."""
    if VOLCANO_MODE not in notes and VOLCANO_TIER not in notes:
        return _NONE
    tier, is_soft = as_number(notes.get(VOLCANO_TIER, "")), notes.get(VOLCANO_MODE, "").lower() == "soft"
    return TopologyRequest(Topology("" if is_soft or tier is None else f"{HYPERNODE_TIER}{tier}", (EVERY_TIER,)))
