{{- /* The page and the history. Its account reads what the scheduler's does, and changes nothing. */}}
{{- if and (.Values.serve).enabled (not .Values.dryRun) }}
{{- $serve := .Values.serve }}
{{- $name := include "gangline.serveName" . }}
{{- $clusterName := print (include "gangline.clusterName" .) ".serve" }}
{{- $selector := dict "app.kubernetes.io/name" "gangline-serve" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "gangline.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $serve.tlsSecret) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ dict "name" $clusterName "labels" $labels | toJson }}
rules:
  {{- include "gangline.readRules" . }}
  # To ask whose a token is, and where that user may list pods. Neither is stored.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- range .Values.rbac.extraRules }}
  {{- if or (has "list" .verbs) (has "*" .verbs) }}
  - {{ merge (dict "verbs" (list "list" "watch")) . | toJson }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ dict "name" $clusterName "labels" $labels | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects: {{ toJson $subjects }}
{{- /* The scheduler's published settings, and the Lease that tells whether it runs. */}}
{{- $settings := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "list") }}
{{- $lease := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list (include "gangline.name" .)) "verbs" (list "get") }}
{{- range $role := list (list $clusterName "kube-public" $settings) (list $name .Release.Namespace $lease) }}
{{- $metadata := dict "name" (index $role 0) "namespace" (index $role 1) "labels" $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules: [{{ index $role 2 | toJson }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index $role 0 }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- if not (or $serve.databaseSecret $serve.storage.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{ merge (dict "annotations" (dict "helm.sh/resource-policy" "keep")) $metadata | toJson }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote $serve.storage.size }}}
  {{- with $serve.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: {{ lower $scheme }}, port: {{ $serve.port }}, targetPort: page}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  replicas: {{ $serve.replicas }}
  {{- /* A volume has one user at a time. On PostgreSQL, the new pod takes the recording over from the old. */}}
  strategy: {type: {{ ternary "Recreate" "RollingUpdate" (empty $serve.databaseSecret) }}}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata: {{ dict "labels" $labels "annotations" ($serve.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      schedulerName: default-scheduler
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: serve
          image: {{ include "gangline.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gangline]
          args:
            - serve
            - --listen=:{{ $serve.port }}
            - --auth=kubernetes
            - --retention={{ $serve.retention }}
            - --config=/etc/gangline/settings.yaml  # so that it records rightly before the scheduler has published them
            {{- range $serve.trustedProxies }}
            - {{ print "--trusted-proxy=" . | quote }}
            {{- end }}
            {{- if $serve.tlsSecret }}
            - --tls-cert=/etc/gangline-tls/tls.crt
            - --tls-key=/etc/gangline-tls/tls.key
            {{- end }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- with .Values.pool }}
            - {{ print "--node-selector=" . | quote }}
            {{- end }}
          env:  # `gangline history` finds it too, under kubectl exec
            - name: GANGLINE_DATABASE
              {{- if $serve.databaseSecret }}
              valueFrom:
                secretKeyRef: {name: {{ quote $serve.databaseSecret }}, key: url}
              {{- else }}
              value: /var/lib/gangline/history.db
              {{- end }}
          ports:
            - {name: page, containerPort: {{ $serve.port }}}
          startupProbe:  # a migration may take long
            httpGet: {path: /healthz, port: page, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /healthz, port: page, scheme: {{ $scheme }}}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: page, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ $serve.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/gangline, readOnly: true}
            {{- if not $serve.databaseSecret }}
            - {name: history, mountPath: /var/lib/gangline}
            {{- end }}
            {{- if $serve.tlsSecret }}
            - {name: tls, mountPath: /etc/gangline-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ include "gangline.name" . }}}
        {{- if not $serve.databaseSecret }}
        - name: history
          persistentVolumeClaim: {claimName: {{ $serve.storage.existingClaim | default $name | quote }}}
        {{- end }}
        {{- with $serve.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
      nodeSelector: {{ .Values.nodeSelector | default dict | toJson }}
      tolerations: {{ .Values.tolerations | default list | toJson }}
      affinity: {{ pick (.Values.affinity | default dict) "nodeAffinity" | toJson }}
{{- end }}
