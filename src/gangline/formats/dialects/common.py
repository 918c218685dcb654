"""What the dialects have in common."""

from collections.abc import Iterable
from typing import NamedTuple

from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.requests import amounts
from gangline.model.owners import Dialect, PodGroup, group_key
from gangline.model.pods import GangId, Protection
from gangline.model.resources import PODS, Requests


class DialectFields(NamedTuple):
    """What one pod says in another scheduler's terms."""

    dialect: Dialect
    group: str = ""
    gang: str = ""  # one that has no PodGroup
    minimum: str | None = None
    role: str = ""
    queue: str = ""
    priority_class: str = ""
    protection: Protection | None = None
    repair_timeout: float | None = None
    unsupported: str = ""
    ignored: tuple[str, ...] = ()


def plain_group(dialect: Dialect, metadata: wire.Metadata, minimum: int) -> PodGroup:
    namespace, name = metadata.namespace_or_default, metadata.name
    key, gang = group_key(dialect, namespace, name), GangId(namespace, name, dialect)
    return PodGroup(
        key, gang, minimum, metadata.uid, metadata.created, metadata.controller_uid, generation=metadata.generation
    )


def least_resources(quantities: wire.Quantities) -> Requests:
    """A PodGroup's `minResources`, as requests.

    It drops the names that a ResourceQuota uses, under which controllers write the same amounts again.
    """
    real = {r: q for r, q in quantities.items() if r != PODS and not r.startswith(("count/", "requests.", "limits."))}
    return tuple(sorted((resource, amount) for resource, amount in amounts(real, "minResources").items() if amount))


def those_set(fields: Iterable[tuple[str, object]]) -> tuple[str, ...]:
    return tuple(name for name, value in fields if value)
