"""What a failed bind leaves on a waiting pod."""

from msgspec.structs import replace

from gangline.model.pods import Pod
from gangline.model.reasons import Blocker
from gangline.model.selectors import NodeTerm, Operator, Requirement

_AVOIDING = 10**10  # points, above any preference of the pod's own


def with_bind_failure(pod: Pod, blocker: Blocker | None, refused_on: tuple[str, ...]) -> Pod:
    """The pod with this blocker, unless it has one, and a preference against the nodes that refused it."""
    if refused_on:
        elsewhere = NodeTerm(names=(Requirement("metadata.name", Operator.NOT_IN, refused_on),))
        preferred = (*pod.spec.preferred_nodes, (_AVOIDING, elsewhere))
        pod = replace(pod, spec=replace(pod.spec, preferred_nodes=preferred))
    return replace(pod, blocker=blocker) if blocker and not pod.blocker else pod
