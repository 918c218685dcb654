"""The topology that an object's annotations ask for, in our terms or KAI's."""

import re

from gangline.formats.errors import InputError
from gangline.formats.quantities import parse_count
from gangline.model.selectors import Labels
from gangline.model.topologies import Layout, Segments, Topology

OUR_KEYS = _REQUIRED, _PREFERRED, _SEGMENT = tuple(
    f"gangline.dev/topology-{n}" for n in ("required", "preferred", "segment")
)
KAI_SOURCE, KAI_SEGMENT_SIZE = "kai.scheduler/topology", "kai.scheduler/segment-size"
KAI_LEVELS = tuple(
    f"kai.scheduler/{of}topology-{how}-placement" for of in ("", "segment-") for how in ("required", "preferred")
)

_KEYS = frozenset({*OUR_KEYS, *KAI_LEVELS})
_NONE = Layout()
_MAX_LEVELS = 16
_LABEL_KEY = re.compile(r"([\w.-]{1,253}/)?[\w.-]{1,63}", re.ASCII)


def read_layout(notes: Labels) -> Layout:
    return _NONE if _KEYS.isdisjoint(notes) else _ours(notes) or _kais(notes)


def _ours(notes: Labels) -> Layout:
    required = notes.get(_REQUIRED, "").strip()
    preferred = tuple(dict.fromkeys(filter(None, map(str.strip, notes.get(_PREFERRED, "").split(",")))))
    if required and not _LABEL_KEY.fullmatch(required):
        raise InputError(f"{_REQUIRED} is {required[:80]!r}, but must be the key of one node label")
    if len(preferred) > _MAX_LEVELS or not all(map(_LABEL_KEY.fullmatch, preferred)):
        given = notes[_PREFERRED][:80]
        raise InputError(f"{_PREFERRED} is {given!r}, but must be up to {_MAX_LEVELS} label keys with commas between")
    topology = Topology(required, preferred)
    if _SEGMENT not in notes:
        return Layout(topology)
    if not topology:
        raise InputError(f"it has {_SEGMENT}, but neither {_REQUIRED} nor {_PREFERRED}")
    return Layout(segments=Segments(parse_count(notes[_SEGMENT], _SEGMENT, 1), topology))


def _kais(notes: Labels) -> Layout:
    levels, source = [notes.get(key, "") for key in KAI_LEVELS], notes.get(KAI_SOURCE, "")
    gang, each = (Topology(must, tuple(filter(None, [likes])), source) for must, likes in (levels[:2], levels[2:]))
    return Layout(
        gang, Segments(parse_count(notes.get(KAI_SEGMENT_SIZE, ""), KAI_SEGMENT_SIZE, 1), each) if each else None
    )
