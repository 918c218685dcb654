"""The labels and annotations that our readers look at. A snapshot keeps no other annotation's value."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from gangline.formats.dialects import coscheduling, kai, peer_keys, volcano
from gangline.formats.kubernetes import devices, keys, ranks, topology_requests, volumes
from gangline.formats.workloads import exclusive
from gangline.formats.workloads.expressions import parsed
from gangline.formats.workloads.rows import Row, rows
from gangline.model.settings import ReaderSettings

# By what their values are.
LITERALS = frozenset(
    {
        *(
            keys.STARTED_WITH,
            keys.STARTED_AT_GENERATION,
            keys.STARTED_PREEMPTIBLE,
            keys.MARKED,
            kai.GRACE_PERIOD,
            keys.MIN_MEMBERS,
            keys.ROLE_MIN_MEMBERS,
            keys.TOPOLOGY_SEGMENT,
            *keys.TERMS_ANNOTATIONS,
        ),
        *(keys.DO_NOT_DISRUPT, keys.SAFE_TO_EVICT, keys.KUEUE_GROUP_SIZE, keys.KUEUE_FAST_ADMISSION),
        *(volcano.MINIMUM, volcano.PREEMPTABLE, kai.MINIMUM, coscheduling.OLD_MINIMUM),
        *(
            devices.EXTENDED_CLAIM,
            volumes.DEFAULT_CLASS,
            topology_requests.KAI_SEGMENT_SIZE,
            topology_requests.VOLCANO_TIER,
        ),
        *(topology_requests.LWS_SIZE, topology_requests.LWS_SUBGROUP_SIZE),
        *(volcano.HIERARCHY_WEIGHTS, coscheduling.KOORDINATOR_MINIMUM),
    }
)
LABEL_KEYS = frozenset(
    {keys.GANG_BY, keys.TOPOLOGY_REQUIRED, keys.TOPOLOGY_PREFERRED, *topology_requests.KAI_LEVELS, ranks.INDEX_LABEL}
)
NODE_NAMES = frozenset({volumes.SELECTED_NODE, "kubernetes.io/hostname", "metadata.name"})
_OTHERS = frozenset(
    {
        *(*coscheduling.KEYS, *volcano.KEYS, *kai.KEYS, *ranks.INDEXES),
        *(key for key, (_, signs) in peer_keys.DEMANDS.items() if signs),
        *(volcano.HIERARCHY, topology_requests.VOLCANO_MODE),
        *(
            volcano.JOBS_QUEUE,
            volcano.ROLE,
            topology_requests.KAI_SOURCE,
            keys.MIRROR,
            keys.KUEUE_GROUP,
            exclusive.JOBSET_TOPOLOGY,
            exclusive.JOBSET_NODE_SELECTOR,
            volumes.BIND_COMPLETED,
            volumes.OLD_CLASS,
        ),
    }
)

ASKED_OF_PODS = ("owner", "gang", "role", "size", "bundle", "attempt", "parent")


@lru_cache(maxsize=4)
def annotations_read(settings: ReaderSettings) -> frozenset[str]:
    named = (
        key
        for row in rows(settings.workloads)
        for field in ASKED_OF_PODS
        for place, key in keys_in(getattr(row, field))
        if place == "annotations"
    )
    return LITERALS | LABEL_KEYS | NODE_NAMES | _OTHERS | {*named, keys.USER, *settings.user_keys}


def keys_of(row: Row) -> set[str]:
    """The labels and annotations that a row's expressions read from a pod."""
    return {key for field in ASKED_OF_PODS for _, key in keys_in(getattr(row, field))}


def keys_in(expression: str) -> Iterator[tuple[str, str]]:
    return filter(None, map(key_at, ast.walk(parsed(expression))))


def key_at(node: ast.AST) -> tuple[str, str] | None:
    """If this part of an expression reads one: `labels` or `annotations`, and the key."""
    match node:
        case ast.Subscript(ast.Name(place), ast.Constant(str(key))) | ast.Attribute(ast.Name(place), key):
            return (place, key) if place in ("labels", "annotations") else None
    return None
