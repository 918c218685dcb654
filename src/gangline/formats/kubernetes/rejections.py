"""Tells the pods that a kubelet has refused to admit, and whether that speaks against the node."""

from gangline.formats.kubernetes import wire

USUAL_REASON = "UnexpectedAdmissionError"

_REASONS = ("OutOf", USUAL_REASON, "TopologyAffinityError", "NodeAffinity", "NodePorts")
# Any like node would refuse these pods, so one Job of them could put every node to rest in turn.
_FAULTS_OF_THE_POD = ("SysctlForbidden", "AppArmor", "SMTAlignmentError", "TopologyAffinityError", "PodOS")
_NODE_NAME_FIELD = b'"f:nodeName"'


def has_failed_admission(status: wire.PodStatus) -> bool:
    return status.phase == "Failed" and (
        status.reason.startswith(_REASONS) or status.message.startswith("Pod was rejected")
    )


def is_rejected(pod: wire.Pod) -> bool:
    """Whether the kubelet has refused a pod that a scheduler sent it, for a reason that another node might not have."""
    if not has_failed_admission(pod.status) or not pod.spec.node_name:
        return False
    # A bind leaves no managed field, so one for the node's name means that the pod's creator chose the node.
    chose_its_node = any(_NODE_NAME_FIELD in bytes(entry.fields_v1) for entry in pod.metadata.managed_fields)
    is_its_fault = pod.status.reason.startswith(_FAULTS_OF_THE_POD) or pod.status.reason.endswith("NotSupported")
    return not chose_its_node and not is_its_fault
