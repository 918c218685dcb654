{{- /* The ConfigMap in which the scheduler publishes its settings. It is made here, so that an uninstall removes it. */}}
{{- if not .Values.dryRun }}
{{- $name := include "gangline.name" . }}
{{- $published := printf "gangline.%s.%s" .Release.Namespace $name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $published }}
  namespace: kube-public
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
    gangline.dev/scheduler: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $published }}
  namespace: kube-public
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $published }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $published }}
  namespace: kube-public
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $published }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
