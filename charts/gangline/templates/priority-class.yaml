{{- /* Some clusters admit system-cluster-critical only in certain namespaces. This class works in any. */}}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "gangline.clusterMetadata" . | nindent 2 }}
description: For gangline's own pods.
value: 1000000000
{{- end }}
