"""What a pod may ask for that gangline cannot honour. Such a pod waits; it is never placed as if it had not asked."""

import re

from gangline.formats.dialects.common import DialectFields
from gangline.formats.dialects.peer_keys import FRACTION, Unhonoured, unhonoured, unsupported_resource
from gangline.formats.kubernetes import keys, wire
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Unsupported

_IN_MIB = "nvidia.com/gpumem", "volcano.sh/vgpu-memory", "volcano.sh/gpu-memory"
_SIZE = re.compile(r"[0-9]{1,9}")


def find_unsupported(
    pod: wire.Pod, pod_spec: PodSpec, foreign: DialectFields | None, asked: Unhonoured
) -> Unsupported | None:
    if foreign and foreign.unsupported:
        return Unsupported(foreign.unsupported)
    if asked.unsupported:
        return _named(asked.unsupported, pod, pod_spec)
    for resource, _ in pod_spec.requests:
        if feature := unsupported_resource(resource):
            return _named(feature, pod, pod_spec)
    return None


def _named(feature: str, pod: wire.Pod, pod_spec: PodSpec) -> Unsupported:
    if not feature.startswith(FRACTION):
        return Unsupported(feature)
    noted = pod.metadata.annotations.get("gpu-memory", "")
    sizes = (amount for resource, amount in pod_spec.requests if resource in _IN_MIB)
    return Unsupported(feature, gpu_memory=int(noted) if _SIZE.fullmatch(noted) else next(sizes, 0))


def unsupported_in_template(template: wire.Pod, pod_spec: PodSpec) -> str:
    """What would leave a template's pods waiting. Only they can show whether Kueue takes them, so that is assumed."""
    found = find_unsupported(template, pod_spec, None, unhonoured(template.metadata, (keys.KUEUE_GATE,)))
    return found.feature if found else ""
