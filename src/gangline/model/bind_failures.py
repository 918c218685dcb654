"""What a failed bind leaves on a waiting pod."""

from msgspec.structs import replace

from gangline.model.pods import Pod
from gangline.model.reasons import Flaw
from gangline.model.selectors import NodeTerm, Operator, Requirement

_AVOIDING = 10**10  # points, above any wish of the pod's own


def set_back(pod: Pod, setback: Flaw | None, refused_on: tuple[str, ...]) -> Pod:
    if refused_on:
        elsewhere = NodeTerm(names=(Requirement("metadata.name", Operator.NOT_IN, refused_on),))
        preferred = (*pod.needs.preferred_nodes, (_AVOIDING, elsewhere))
        pod = replace(pod, needs=replace(pod.needs, preferred_nodes=preferred))
    return replace(pod, flaw=setback) if setback and not pod.flaw else pod
