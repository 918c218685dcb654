{{- /* What any user may read, so that `explain` and `jobs` answer with rights in one namespace. */}}
{{- if and .Values.rbac.readers (not .Values.dryRun) }}
{{- $name := printf "%s.readers" (include "gangline.clusterName" .) }}
{{- $roles := list
  (dict "kind" "ClusterRole" "rule" (dict "apiGroups" (list "gangline.dev") "resources" (list "queues" "reservations") "verbs" (list "get" "list" "watch")))
  (dict "kind" "Role" "namespace" "kube-public" "rule" (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "list")))
  (dict "kind" "Role" "namespace" .Release.Namespace "suffix" "-of-the-lease" "rule" (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list (include "gangline.name" .)) "verbs" (list "get")))
}}
{{- range $role := $roles }}
{{- $name := print $name (default "" $role.suffix) }}
{{- range $kind := list $role.kind (print $role.kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  {{- with $role.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gangline.labels" $ | nindent 4 }}
{{- if eq $kind $role.kind }}
rules:
  - {{ toJson $role.rule }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: {{ quote $name }}}
subjects:
  {{- range $.Values.rbac.readers }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
