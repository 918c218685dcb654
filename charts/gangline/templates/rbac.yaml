{{- $name := include "gangline.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gangline.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gangline.clusterMetadata" . | nindent 2 }}
rules:
  {{- block "gangline.readRules" . }}
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [gangline.dev], resources: [queues, reservations, moves, enforcedends, usagesummaries], verbs: [list, watch]}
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
    verbs: [list, watch]
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [list, watch]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list, watch]}
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs, trainingruntimes, clustertrainingruntimes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  # To find cluster-autoscaler.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
  {{- end }}
  {{- if include "gangline.mayAskForNodes" . }}
  # To hear an autoscaler's answers, and to keep held nodes from scale-down.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if not .Values.dryRun }}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, update]}
  # create and delete are for the claims that stand for extended resources. Kubernetes 1.36 asks for /binding.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, patch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - {apiGroups: [gangline.dev], resources: [queues/status, reservations/status], verbs: [patch]}
  - {apiGroups: [gangline.dev], resources: [moves, enforcedends], verbs: [create, delete]}
  - {apiGroups: [gangline.dev], resources: [usagesummaries], verbs: [get, create, update]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # To suspend a job while it is evicted.
  {{- range (include "gangline.evictions" . | fromJson).suspended }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get, patch]}
  {{- end }}
  # To have its operator run it again.
  {{- range (include "gangline.evictions" . | fromJson).restarted }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get]}
  - {apiGroups: [{{ quote .group }}], resources: [{{ print .resource "/status" | quote }}], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- range .Values.rbac.extraRules }}
  {{- if and $.Values.dryRun (without .verbs "get" "list" "watch") }}
  {{- fail "with dryRun, rbac.extraRules may have only the verbs get, list and watch" }}
  {{- end }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gangline.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "gangline.clusterName" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gangline.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}  # create cannot be limited by name
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
  {{- if include "gangline.mayAskForNodes" . }}
  # To make placeholders, which the Deployment owns.
  - {apiGroups: [""], resources: [pods], verbs: [create, deletecollection]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gangline.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
