"""The labels and annotations that our readers look at. A snapshot keeps no other annotation."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from gangline.formats import layouts, ranks, volumes
from gangline.formats.dialects import coscheduling, kai, volcano
from gangline.formats.membership import PREFIX
from gangline.formats.workloads.rows import Row, rows

# By what their values are.
LITERALS = frozenset(
    {
        *(PREFIX + name for name in ("min-members", "role-min-members", "topology-segment", "max-runtime")),
        *(PREFIX + name for name in ("preemptible", "checkpointed-at")),
        *(volcano.MINIMUM, kai.MINIMUM, "pod-group.scheduling.sigs.k8s.io/min-available", "volcano.sh/preemptable"),
        *(volumes.DEFAULT_CLASS, layouts.KAI_SEGMENT_SIZE, "gpu-fraction", "gpu-memory"),
    }
)
LABEL_KEYS = frozenset(
    {
        *(PREFIX + name for name in ("gang-by", "topology-required", "topology-preferred")),
        *layouts.KAI_LEVELS,
        ranks.INDEX_LABEL,
    }
)
NODE_NAMES = frozenset({volumes.SELECTED_NODE, "kubernetes.io/hostname", "metadata.name"})
_OTHERS = frozenset(
    {
        *coscheduling.KEYS,
        *volcano.KEYS,
        *kai.KEYS,
        *ranks.INDEXES,
        *("volcano.sh/task-spec", layouts.KAI_SOURCE, "kubernetes.io/config.mirror"),
        *("pv.kubernetes.io/bind-completed", "volume.beta.kubernetes.io/storage-class"),
    }
)

ASKED_OF_PODS = ("owner", "gang", "role", "size", "bundle")


@lru_cache(maxsize=4)
def annotations_read(workloads: str = "[]") -> frozenset[str]:
    named = (
        key
        for row in rows(workloads)
        for field in ASKED_OF_PODS
        for place, key in marks_in(getattr(row, field))
        if place == "annotations"
    )
    return LITERALS | LABEL_KEYS | NODE_NAMES | _OTHERS | frozenset(named)


def keys_of(row: Row) -> set[str]:
    """Those that its expressions read from a pod."""
    return {key for field in ASKED_OF_PODS for _, key in marks_in(getattr(row, field))}


def marks_in(expression: str) -> Iterator[tuple[str, str]]:
    return filter(None, map(mark_at, ast.walk(parsed(expression))))


def mark_at(node: ast.AST) -> tuple[str, str] | None:
    """`labels` or `annotations`, and the key."""
    match node:
        case ast.Subscript(ast.Name(place), ast.Constant(str(key))) | ast.Attribute(ast.Name(place), key):
            return (place, key) if place in ("labels", "annotations") else None
    return None


def parsed(expression: str) -> ast.Expression:
    return ast.parse(" ".join(expression.split()), mode="eval")
