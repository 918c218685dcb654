"""What a pod may ask for that gangline cannot honour. Such a pod waits; it is never placed as if it had not asked."""

from gangline.formats import wire
from gangline.formats.membership import PREFIX
from gangline.model.needs import Needs
from gangline.model.reasons import Unsupported

_LABELS = {
    "scheduling.x-k8s.io/pod-group": "a PodGroup",
    "pod-group.scheduling.sigs.k8s.io/name": "a PodGroup",
    "kai.scheduler/queue": "another scheduler's queue",
    "runai/queue": "another scheduler's queue",
}
_ANNOTATIONS = {
    "scheduling.k8s.io/group-name": "a PodGroup",
    "pod-group-name": "a PodGroup",
    "scheduling.volcano.sh/group-min-member": "another scheduler's minimum",
    "kai.scheduler/batch-min-member": "another scheduler's minimum",
    "scheduling.volcano.sh/queue-name": "another scheduler's queue",
    "kai.scheduler/topology-required-placement": "a required topology",
    "gpu-fraction": "a GPU fraction",
    "gpu-memory": "a GPU fraction",
    PREFIX + "topology-required": "a required topology",
}
_FRACTION_RESOURCES = ("volcano.sh/vgpu-", "volcano.sh/gpu-")


def find_unsupported(pod: wire.Pod, needs: Needs) -> Unsupported | None:
    spec, labels = pod.spec, pod.metadata.labels
    if spec.resource_claims:
        return Unsupported("a resource claim (spec.resourceClaims)")
    if spec.scheduling_group or spec.workload_ref:
        return Unsupported(f"a PodGroup (spec.{'schedulingGroup' if spec.scheduling_group else 'workloadRef'})")
    for marks, features, place in ((labels, _LABELS, "label"), (pod.metadata.annotations, _ANNOTATIONS, "annotation")):
        for key, feature in features.items():
            if key in marks:
                return Unsupported(f"{feature} (the {place} {key})")
    for resource, _ in needs.requests:
        if resource.startswith(_FRACTION_RESOURCES):
            return Unsupported(f"a GPU fraction (the resource {resource})")
    return None
