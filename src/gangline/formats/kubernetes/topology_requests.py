"""The topology that an object's annotations ask for, in our terms or KAI's."""

import re

from gangline.formats.errors import InputError
from gangline.formats.kubernetes.keys import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED, TOPOLOGY_SEGMENT
from gangline.formats.quantities import parse_count
from gangline.model.selectors import Labels
from gangline.model.topologies import Segments, Topology, TopologyRequest

KAI_SOURCE, KAI_SEGMENT_SIZE = "kai.scheduler/topology", "kai.scheduler/segment-size"
KAI_LEVELS = tuple(
    f"kai.scheduler/{of}topology-{how}-placement" for of in ("", "segment-") for how in ("required", "preferred")
)

_KEYS = frozenset({TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED, TOPOLOGY_SEGMENT, *KAI_LEVELS})
_NONE = TopologyRequest()
_MAX_LEVELS = 16
_LABEL_KEY = re.compile(r"([\w.-]{1,253}/)?[\w.-]{1,63}", re.ASCII)


def read_topology_request(notes: Labels) -> TopologyRequest:
    return _NONE if _KEYS.isdisjoint(notes) else _ours(notes) or _kais(notes)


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
    return TopologyRequest(
        gang, Segments(parse_count(notes.get(KAI_SEGMENT_SIZE, ""), KAI_SEGMENT_SIZE, 1), each) if each else None
    )
