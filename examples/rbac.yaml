# An account with all that `gangline run` needs, and no more.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gangline, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gangline}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [gangline.dev], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gangline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gangline}
subjects: [{kind: ServiceAccount, name: gangline, namespace: kube-system}]
