"""A pod's rank in its job, as its controller has numbered it."""

from gangline.formats.kubernetes import keys, wire
from gangline.model.topologies import Rank

INDEX_LABEL = "kai.scheduler/pod-index-label"  # an annotation that names the label with the index

# Each key that holds an index, with the label that tells one series from another. The first that a pod has counts.
INDEXES = {
    "training.kubeflow.org/replica-index": "training.kubeflow.org/replica-type",
    "leaderworkerset.sigs.k8s.io/worker-index": "",
    "ray.io/replica-host-index": "ray.io/worker-group-replica-name",
    "volcano.sh/task-index": "volcano.sh/task-spec",
    keys.COMPLETION_INDEX: keys.JOB_NAME,
    keys.POD_INDEX: "",
}


def read_rank(metadata: wire.Metadata) -> Rank | None:
    labels, notes = metadata.labels, metadata.annotations
    if INDEX_LABEL in notes:
        return _rank("", labels.get(notes[INDEX_LABEL], ""))
    for key, series in INDEXES.items():
        if key in labels or key in notes:
            return _rank(labels.get(series, "").lower(), labels.get(key) or notes.get(key, ""))
    return None


def _rank(series: str, index: str) -> Rank | None:
    return (series, int(index)) if index.isascii() and index.isdigit() and len(index) <= 9 else None
