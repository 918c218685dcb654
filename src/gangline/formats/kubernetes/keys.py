"""gangline's own labels and annotations, and those of Kubernetes that several readers know."""

from gangline.model.queues import QUEUE_LABEL

PREFIX = "gangline.dev/"

GANG = PREFIX + "gang"
ROLE = PREFIX + "role"
LABELS = (GANG, ROLE, QUEUE_LABEL)
USER = PREFIX + "user"  # an annotation or a label

MIN_MEMBERS = PREFIX + "min-members"
ROLE_MIN_MEMBERS = PREFIX + "role-min-members"
GANG_BY = PREFIX + "gang-by"
TOPOLOGY_REQUIRED = PREFIX + "topology-required"
TOPOLOGY_PREFERRED = PREFIX + "topology-preferred"
TOPOLOGY_SEGMENT = PREFIX + "topology-segment"
GANG_ANNOTATIONS = (MIN_MEMBERS, ROLE_MIN_MEMBERS, GANG_BY, TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED, TOPOLOGY_SEGMENT)

# Annotations that a bind writes.
STARTED_WITH = PREFIX + "started-with"
STARTED_AT_GENERATION = PREFIX + "started-at-generation"
STARTED_PREEMPTIBLE = PREFIX + "started-preemptible"
MARKED = PREFIX + "marked"  # its marks for autoscalers are ours, and not its user's

PREEMPTIBLE = PREFIX + "preemptible"
CHECKPOINTED_AT = PREFIX + "checkpointed-at"
MAX_RUNTIME = PREFIX + "max-runtime"
TERMS_ANNOTATIONS = (PREEMPTIBLE, CHECKPOINTED_AT, MAX_RUNTIME)

# Annotations that we write during an eviction, on a pod and on its owner.
DETACHED = PREFIX + "detached"
SUSPENDED = PREFIX + "suspended"

# On the placeholders that we make: two labels and an annotation.
PLACEHOLDER = PREFIX + "placeholder"
PLACEHOLDER_SET = PREFIX + "placeholder-set"
PLACEHOLDER_FOR = PREFIX + "placeholder-for"
# On a node that we keep from scale-down: our Lease, and then the marks that we have added.
HELD_BY = PREFIX + "held-by"

JOB_UID = "batch.kubernetes.io/controller-uid"
JOB_TRACKING = "batch.kubernetes.io/job-tracking"
JOB_NAME = "batch.kubernetes.io/job-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
TEMPLATE_HASH = "pod-template-hash"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
MIRROR = "kubernetes.io/config.mirror"

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
POD_MARKS = {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false"}  # these keep autoscalers from evicting a pod
NODE_MARKS = {DO_NOT_DISRUPT: "true", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
SPARK_ROLE = "spark-role"
SPARK_APPLICATION = "sparkoperator.k8s.io/app-name"

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_GATE = "kueue.x-k8s.io/admission"
KUEUE_POD_SET = "kueue.x-k8s.io/podset"
KUEUE_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"  # an annotation or a label
KUEUE_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
