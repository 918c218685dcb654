"""Other schedulers' objects, labels and annotations, in our terms: one module for each scheduler.

What cannot be honoured is named.
"""

from gangline.formats.dialects import coscheduling, kai, upstream, volcano
from gangline.formats.dialects.common import DialectFields
from gangline.formats.kubernetes import keys, wire
from gangline.model.owners import SCHEDULER_NAMES
from gangline.model.pods import Protection
from gangline.model.queues import QUEUE_LABEL

MINIMUM_KEYS = (volcano.MINIMUM, kai.MINIMUM)

_KEYS = coscheduling.KEYS | volcano.KEYS | kai.KEYS
_NAMES = frozenset(SCHEDULER_NAMES.values())


def read_pod_fields(pod: wire.Pod) -> DialectFields | None:
    """What the pod says in another scheduler's dialect, if anything.

    Of several dialects, the one in which it has a group wins, and then the one whose scheduler it names.
    """
    metadata, spec = pod.metadata, pod.spec
    has_foreign_spec = spec.scheduler_name in _NAMES or spec.scheduling_group or spec.workload_ref
    if not has_foreign_spec and _KEYS.isdisjoint(metadata.labels) and _KEYS.isdisjoint(metadata.annotations):
        return None
    found = filter(None, (dialect.read_pod_fields(pod) for dialect in (upstream, volcano, kai, coscheduling)))
    return max(
        found,
        key=lambda foreign: (
            bool(foreign.unsupported),
            bool(foreign.group or foreign.gang),
            SCHEDULER_NAMES.get(foreign.dialect) == spec.scheduler_name,
        ),
        default=None,
    )


def queue_of_owner(metadata: wire.Metadata) -> str:
    labelled = (metadata.labels.get(key) for key in (QUEUE_LABEL, *kai.QUEUE_LABELS, "volcano.sh/queue-name"))
    return next(filter(None, labelled), metadata.annotations.get(volcano.QUEUE_NAME, ""))


def protection_of_owner(metadata: wire.Metadata) -> Protection | None:
    """The protection that an owner gives all its pods. It is NONE only where KAI's label takes theirs away.

    If it has our key, only a clear yes leaves them open to eviction.
    """
    own = metadata.annotations.get(keys.PREEMPTIBLE, metadata.labels.get(keys.PREEMPTIBLE, "true"))
    if own.strip().lower() != "true" or volcano.protection_in(metadata):
        return Protection.NOT_PREEMPTIBLE
    return kai.protection_in(metadata)


def class_of_owner(metadata: wire.Metadata) -> str:
    return metadata.labels.get(kai.PRIORITY_CLASS, "")
