"""What a pod may ask for that gangline cannot honour. Such a pod waits; it is never placed as if it had not asked."""

from gangline.formats.dialects.common import DialectFields
from gangline.formats.dialects.peer_keys import Unhonoured, unhonoured, unsupported_resource
from gangline.formats.kubernetes import keys, wire
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Unsupported


def find_unsupported(
    pod: wire.Pod, pod_spec: PodSpec, foreign: DialectFields | None, asked: Unhonoured
) -> Unsupported | None:
    if foreign and foreign.unsupported:
        return Unsupported(foreign.unsupported)
    if asked.unsupported:
        return Unsupported(asked.unsupported)
    for resource, _ in pod_spec.requests:
        if feature := unsupported_resource(resource):
            return Unsupported(feature)
    return None


def unsupported_in_template(template: wire.Pod, pod_spec: PodSpec) -> str:
    """What would leave a template's pods waiting. Only they can show whether Kueue takes them, so that is assumed."""
    found = find_unsupported(template, pod_spec, None, unhonoured(template.metadata, (keys.KUEUE_GATE,)))
    return found.feature if found else ""
