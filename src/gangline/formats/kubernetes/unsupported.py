"""What a pod may ask for that gangline cannot honour. Such a pod waits; it is never placed as if it had not asked."""

from gangline.formats.dialects.common import DialectFields
from gangline.formats.kubernetes import wire
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Unsupported

FRACTION_ANNOTATIONS = ("gpu-fraction", "gpu-memory")
_FRACTION_RESOURCES = ("volcano.sh/vgpu-", "volcano.sh/gpu-")


def find_unsupported(pod: wire.Pod, pod_spec: PodSpec, foreign: DialectFields | None) -> Unsupported | None:
    notes = pod.metadata.annotations
    if pod.spec.resource_claims:
        return Unsupported("a resource claim (spec.resourceClaims)")
    if foreign and foreign.unsupported:
        return Unsupported(foreign.unsupported)
    for key in FRACTION_ANNOTATIONS:
        if key in notes:
            return Unsupported(f"a GPU fraction (the annotation {key})")
    for resource, _ in pod_spec.requests:
        if resource.startswith(_FRACTION_RESOURCES):
            return Unsupported(f"a GPU fraction (the resource {resource})")
    return None
