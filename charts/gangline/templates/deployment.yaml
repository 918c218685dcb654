{{- if and (has "default-scheduler" .Values.schedulerNames) (not .Values.dryRun) }}
{{- fail "schedulerNames may have default-scheduler only with dryRun: that scheduler places gangline's own pods" }}
{{- end }}
{{- $name := include "gangline.name" . }}
{{- $saves := and (.Values.snapshots).enabled (not .Values.dryRun) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gangline.metadata" . | nindent 2 }}
spec:
  replicas: {{ include "gangline.replicas" . }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "gangline.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gangline.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      schedulerName: default-scheduler
      priorityClassName: {{ .Values.priorityClassName | default (include "gangline.clusterName" .) | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40  # gangs whose binds have begun get 25 s to finish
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
        - name: gangline
          image: {{ include "gangline.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gangline]
          args:
            - run
            - --listen=:{{ .Values.port }}  # IPv4 and IPv6
            - --config=/etc/gangline/settings.yaml
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - --lease={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- if $saves }}
            - --snapshots=/var/lib/gangline/snapshots
            - --keep-snapshots={{ int .Values.snapshots.keep }}
            {{- end }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- with .Values.pool }}
            - {{ print "--node-selector=" . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          livenessProbe:  # patient, since reading a large cluster or a long pass can delay the answer
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:  # the whole folder: the kubelet never updates a file mounted with subPath
            - {name: settings, mountPath: /etc/gangline, readOnly: true}
            {{- if $saves }}
            - {name: snapshots, mountPath: /var/lib/gangline/snapshots}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        {{- if $saves }}
        - name: snapshots
          emptyDir: {}  # no sizeLimit: the kubelet would enforce it by evicting the scheduler
        {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey (.Values.affinity | default dict) "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "gangline.selectorLabels" . | nindent 20 }}
        {{- end }}
