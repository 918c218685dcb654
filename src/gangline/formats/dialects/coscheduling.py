"""scheduler-plugins: PodGroups and ElasticQuotas. Its own controller writes their status, and nothing waits for it."""

from msgspec import field
from msgspec.structs import replace

from gangline.formats.dialects.common import DialectFields, least_resources, plain_group, those_set
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.requests import amounts
from gangline.model import owners
from gangline.model.owners import Dialect
from gangline.model.queues import ForeignQueue, Queue

API_VERSION = "scheduling.x-k8s.io/v1alpha1"
OLD_API_VERSION = "scheduling.sigs.k8s.io/v1alpha1"  # up to v0.24, and in Koordinator
QUOTA_PREFIX = "ElasticQuota "

_GROUP = "scheduling.x-k8s.io/pod-group"
_OLD_GROUP, OLD_MINIMUM = "pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.sigs.k8s.io/min-available"
_OLDER_GROUP = "pod-group.scheduling.sigs.k8s.io"
_KOORDINATOR_GANG = "gang.scheduling.koordinator.sh/name"
KOORDINATOR_MINIMUM = "gang.scheduling.koordinator.sh/min-available"

KEYS = frozenset({_GROUP, _OLD_GROUP, _OLDER_GROUP, _KOORDINATOR_GANG})


class _GroupSpec(wire.Wire):
    min_member: wire.Count = 1
    min_resources: wire.Quantities = {}
    schedule_timeout_seconds: int = 0


class PodGroup(wire.Object):
    """The coscheduling plugin's PodGroup."""

    spec: _GroupSpec = field(default_factory=_GroupSpec)


class _QuotaSpec(wire.Wire):
    min: wire.Quantities = {}
    max: wire.Quantities = {}


class ElasticQuota(wire.Object):
    """The capacity scheduling plugin's ElasticQuota: a namespace's minimum and maximum."""

    spec: _QuotaSpec = field(default_factory=_QuotaSpec)


def read_pod_fields(pod: wire.Pod) -> DialectFields | None:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    if _OLD_GROUP in labels and OLD_MINIMUM in labels and _GROUP not in labels:
        return DialectFields(Dialect.COSCHEDULING, gang=labels[_OLD_GROUP], minimum=labels[OLD_MINIMUM])
    name = labels.get(_GROUP) or labels.get(_OLD_GROUP) or labels.get(_OLDER_GROUP)
    if not name and (name := notes.get(_KOORDINATOR_GANG)) and KOORDINATOR_MINIMUM in notes:
        return DialectFields(Dialect.COSCHEDULING, gang=name, minimum=notes[KOORDINATOR_MINIMUM])
    return DialectFields(Dialect.COSCHEDULING, name) if name else None


def read_group(group: PodGroup) -> owners.PodGroup:
    spec = group.spec
    return replace(
        plain_group(Dialect.COSCHEDULING, group.metadata, spec.min_member),
        resources=least_resources(spec.min_resources),
        ignored=those_set(
            [("scheduleTimeoutSeconds (a gang holds nothing while it waits)", spec.schedule_timeout_seconds)]
        ),
    )


def read_quota(quota: ElasticQuota) -> ForeignQueue:
    """An ElasticQuota as a queue. A namespace has only one, so the queue is named after the namespace."""
    namespace = quota.metadata.namespace_or_default
    queue = Queue(namespace, quota=amounts(quota.spec.min, "min"), limit=amounts(quota.spec.max, "max"))
    ignored = ("the sum of every min as a cap on all use (idle room is lent)",)
    return ForeignQueue(
        QUOTA_PREFIX + quota.metadata.key, Dialect.COSCHEDULING, queue, home_of=namespace, ignored=ignored
    )
