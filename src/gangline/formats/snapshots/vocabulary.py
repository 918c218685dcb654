"""The words that redaction leaves alone: the readers and the engine act on them, or they are everybody's."""

from gangline.formats.dialects.peer_keys import KEY_WORDS, VALUE_WORDS
from gangline.formats.kubernetes.kinds import kinds_for
from gangline.formats.kubernetes.pod_spec import FEATURES, RESTART_ALL
from gangline.formats.kubernetes.pod_times import STALLS
from gangline.formats.kubernetes.ranks import INDEXES
from gangline.formats.snapshots.metadata_keys import annotations_read, keys_of
from gangline.formats.snapshots.pseudonyms import words_in
from gangline.formats.workloads.rows import rows
from gangline.model.owners import SCHEDULER_NAMES
from gangline.model.settings import ReaderSettings, Settings

# Word by word, not by domain: anyone can put a team's name under node-role.kubernetes.io.
_KEYS = """
    replicas spark-role notebook-name kueue.x-k8s.io/elastic-job
    gangline.dev/gang role queue project priorityClassName kai.scheduler/subgroup-name pod-template-hash
    batch.kubernetes.io/job-name controller-uid job-completion-index statefulset.kubernetes.io/pod-name apps pod-index
    topology.kubernetes.io/zone region failure-domain.beta os arch instance-type node-role control-plane
    node.kubernetes.io/not-ready unreachable unschedulable memory-pressure disk-pressure pid-pressure
    node.cloudprovider.kubernetes.io/uninitialized unregistered startup-taint ignore-taint
    node.cilium.io/agent-not-ready network-unavailable app.kubernetes.io/name component kueue.x-k8s.io/admission
    spark-role cpu memory pods storage ephemeral-storage hugepages-2Mi 1Gi count requests limits volcano.sh/vgpu-number
    cores nvidia.com/gpu.product present shared amd.com/gpu google.com/tpu habana.ai/gaudi aws.amazon.com/neuron efa
    rdma kubernetes.io/no-provisioner aws-ebs azure-disk cinder gce-pd portworx-volume ebs.csi.aws.com
    disk.csi.azure.com cinder.csi.openstack.org pd.csi.storage.gke.io pxd.portworx.com
    deviceclass.resource.kubernetes.io gpu.nvidia.com/type profile uuid parentUUID productName mig nvidia.com/gpu.clique
"""
_VALUES = """
    driver scheduler status Ready SchedulingGated SuccessCriteriaMet Complete FailureTarget All Notebook
    0 default default-scheduler default-queue gangline root true false rbd fifo hard soft all
    worker leader launcher master chief head headgroup driver executor
    system-cluster-critical system-node-critical train build inference non-preemptible
    True False Unknown Always Never PreemptLowerPriority TCP UDP SCTP Ignore
    Pending Running Succeeded Failed Inqueue Completed Open Closed Closing Available Bound Released Lost
    DisruptionTarget PodScheduled PodResizePending SchedulerError OutOfTime UnexpectedAdmissionError Infeasible Deferred
    ReadWriteOnce ReadWriteOncePod ReadWriteMany ReadOnlyMany Block Filesystem WaitForFirstConsumer Immediate
    DaemonSet Deployment ReplicaSet StatefulSet CronJob ReplicationController SparkApplication Workflow TaskRun
    ExactCount NoSchedule NoExecute None Equal Exists mig pods podgroups PodGroup Pod
"""


def words_of_keys() -> frozenset[str]:
    """The words that are kept in label and taint keys, resources and drivers."""
    table = (text for row in rows("[]") for text in (*row.pods, *row.gang_by, *row.run_by, *row.labels, *keys_of(row)))
    return frozenset(
        words_in(
            " ".join(
                [
                    _KEYS,
                    *KEY_WORDS,
                    *INDEXES.values(),
                    *annotations_read(ReaderSettings()),
                    *table,
                    *Settings().gpu_resources,
                ]
            )
        )
    )


def words_of_names() -> frozenset[str]:
    return frozenset(
        words_in(
            " ".join(
                [
                    _VALUES,
                    *VALUE_WORDS,
                    *STALLS,
                    *FEATURES,
                    RESTART_ALL,
                    *SCHEDULER_NAMES.values(),
                    *(kind.name for kind in kinds_for()),
                ]
            )
        )
    )
