"""Where the replicas of each Deployment and StatefulSet run.

This is no part of a pod's shape. If it were, no two Deployments could share a cache entry or be parked together.
"""

from gangline.model.pods import Pod


def is_replica(pod: Pod) -> bool:
    """Whether it is a ReplicaSet's or StatefulSet's pod, and not of a job that an operator builds from those."""
    is_an_operators = pod.link is not None and bool(pod.link.workload or pod.link.part)
    return pod.policy.is_service and not is_an_operators and not pod.is_placeholder


class ReplicaIndex:
    """The nodes of the replicas that run and are not terminating.

    A Deployment's are kept by ReplicaSet, since those of an old one will go and leave the new ones as they stand.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, str]] = {}  # by controller, then by pod

    def add(self, pod: Pod) -> None:
        if is_replica(pod) and pod.occupies and pod.deleted is None:
            self.nodes.setdefault(pod.controller, {})[pod.key] = pod.node

    def remove(self, pod: Pod) -> None:
        theirs = self.nodes.get(pod.controller)
        if theirs and theirs.pop(pod.key, None) and not theirs:
            del self.nodes[pod.controller]
