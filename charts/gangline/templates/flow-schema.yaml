{{- /* Outside kube-system, the API server would queue the lease's renewals with the account's binds and evictions. */}}
{{- if and (.Values.flowSchema).enabled (not .Values.dryRun) }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "gangline.clusterMetadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200  # as Kubernetes' own for the accounts in kube-system
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "gangline.name" . }}, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ quote .Release.Namespace }}]
{{- end }}
