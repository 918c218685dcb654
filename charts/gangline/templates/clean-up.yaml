{{- /*
An uninstall takes the scheduler's rights away before it has stopped, so it cannot remove its marks from nodes. This Job
does that afterwards, under an account of its own that lasts only as long.
*/}}
{{- if and .Values.cleanUp.enabled (include "gangline.mayAskForNodes" .) }}
{{- $name := print (include "gangline.name" . | trunc 54 | trimSuffix "-") "-clean-up" }}
{{- $clusterName := print (include "gangline.clusterName" .) ".clean-up" }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $namespaced := dict "name" $name "namespace" .Release.Namespace "annotations" $hook }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ dict "name" $clusterName "annotations" $hook | toJson }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ dict "name" $clusterName "annotations" $hook | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $namespaced }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $namespaced }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 120
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: clean-up
          image: {{ include "gangline.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gangline]
          args: [run, --clean-up, "--lease={{ .Release.Namespace }}/{{ include "gangline.name" . }}"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
{{- end }}
