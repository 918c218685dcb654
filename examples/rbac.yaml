# An account with all that `gangline run` needs, and no more. The Helm chart makes its own.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gangline, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gangline}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups], verbs: [list, watch]}
  # Other schedulers' objects, and operators'. None of these need be installed.
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups, elasticquotas], verbs: [list, watch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups, queues], verbs: [list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [kai.scheduler], resources: [topologies], verbs: [list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs]
    verbs: [list, watch, get, patch]  # get and patch suspend a job while it is evicted
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [list, watch]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list, watch]}
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs, trainingruntimes, clustertrainingruntimes]
    verbs: [list, watch]
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, patch]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications/status], verbs: [patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [gangline.dev], resources: [queues, reservations, moves, enforcedends, usagesummaries], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, update]}
  # create and delete are for the claims that stand for extended resources. Kubernetes 1.36 asks for /binding.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, patch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - {apiGroups: [gangline.dev], resources: [queues/status, reservations/status], verbs: [patch]}
  - {apiGroups: [gangline.dev], resources: [moves, enforcedends], verbs: [create, delete]}
  - {apiGroups: [gangline.dev], resources: [usagesummaries], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # To find cluster-autoscaler.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
  # To hear an autoscaler's refusals, and to keep held nodes from scale-down.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gangline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gangline}
subjects: [{kind: ServiceAccount, name: gangline, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gangline, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gangline], verbs: [get, update]}
  # To make placeholders, which the Deployment owns.
  - {apiGroups: [""], resources: [pods], verbs: [create, deletecollection]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [gangline], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gangline, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gangline}
subjects: [{kind: ServiceAccount, name: gangline, namespace: kube-system}]
---
# To publish the settings, from which the other commands take theirs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gangline, namespace: kube-public}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gangline.kube-system.gangline], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gangline, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gangline}
subjects: [{kind: ServiceAccount, name: gangline, namespace: kube-system}]
