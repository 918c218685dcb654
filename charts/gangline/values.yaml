# docs/reference/chart.md explains these.

# The values of spec.schedulerName that this release takes. No two releases may share one.
schedulerNames: [gangline]
# A label selector for the nodes that it manages, such as "pool=training". Empty: all nodes.
pool: ""
# Log what would be done: one replica, no lease, no right to write, no admission policy and no alerts.
dryRun: false
# The settings file (docs/reference/settings.md). A change takes effect without a restart.
settings: {}
# Save a snapshot before each eviction (docs/guides/replay.md), in an emptyDir at /var/lib/gangline/snapshots.
snapshots:
  enabled: false
  keep: 5

image:
  repository: gangline  # none is published: build it from the Containerfile
  tag: ""  # empty: the chart's appVersion
  digest: ""  # if set, it is used in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

replicas: 2
port: 8080
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}
# Empty: the chart makes a class with the highest priority that is not reserved for the system.
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Unless it has a podAntiAffinity, the replicas prefer different nodes.
affinity: {}
podAnnotations: {}

# The web page and the history (docs/guides/page.md), in a pod of their own. It takes the image, nodeSelector, tolerations
# and nodeAffinity from above.
serve:
  enabled: true
  replicas: 1  # or 0
  port: 8421
  retention: 400d  # "0" keeps everything
  # The volume of the SQLite file. It is kept after an uninstall.
  storage:
    size: 5Gi
    className: ""  # empty: the cluster's default
    existingClaim: ""
  # A Secret whose key `url` is postgresql://USER:PASSWORD@HOST/NAME. With it there is no volume.
  databaseSecret: ""
  # A kubernetes.io/tls Secret, to serve HTTPS.
  tlsSecret: ""
  # Addresses or ranges from which X-Forwarded-User and X-Forwarded-Groups are believed.
  trustedProxies: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 4Gi}
  podAnnotations: {}

# Gives the lease's requests the API server's priority level for leader election.
flowSchema:
  enabled: true

# After an uninstall, a Job removes the marks that keep nodes from scale-down (docs/guides/autoscalers.md).
cleanUp:
  enabled: true

rbac:
  # Further rules for the ClusterRole.
  extraRules: []
  # The groups that may read Queues, Reservations, and the scheduler's settings and Lease.
  readers: [system:authenticated]

admission:
  # Holds gangline's own account to the fields of pods and jobs that an eviction changes, to placeholders, and to
  # the marks on nodes.
  limitAccount:
    enabled: true
  # Keeps tenants from changing the terms on which a pod was placed, and from passing it off as a system pod.
  protectPods:
    enabled: true
    # Where pods may have a system-critical priority.
    systemNamespaces: [kube-system]
    # The users who may make a DaemonSet a pod's controller.
    daemonSetControllers:
      - system:serviceaccount:kube-system:daemon-set-controller
      - system:kube-controller-manager
    # Their members may change max-runtime and preemptible on a running pod, to extend or protect its gang.
    administratorGroups: []
  # Holds gangline.dev/user, in pods and pod templates, to the submitter's name.
  verifyUser:
    enabled: false
    # Those who make pods for others: add each operator's account, and JupyterHub's.
    trustedUsers: ["system:kube-controller-manager"]
    trustedGroups: ["system:serviceaccounts:kube-system", "system:nodes"]
  # Refuses pods that ask for GPUs and would bypass gangline.
  requireScheduler:
    enabled: false
    # "*" matches anything.
    resources: ["*/gpu", "nvidia.com/gpu.*", "nvidia.com/mig-*", "gpu.intel.com/i915"]
    # Any resource claim counts too. A policy cannot see what a claim is for.
    resourceClaims: true
    exemptNamespaces: [kube-system]
    # Accepted beside schedulerNames, such as another release's.
    otherSchedulerNames: []

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of the runbook is. Each alert adds its own anchor.
  runbookUrl: docs/guides/runbook.md
  # Names of alerts to leave out.
  without: []

dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
