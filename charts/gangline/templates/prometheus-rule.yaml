{{- $values := .Values.prometheusRule }}
{{- if and $values.enabled (not .Values.dryRun) }}
{{- $alerts := .Files.Get "monitoring/alerts.yaml" | fromYaml }}
{{- range $values.without }}
{{- if not (hasKey $alerts .) }}
{{- fail (printf "prometheusRule.without: there is no alert named %s" .) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gangline.metadata" . | nindent 2 }}
    {{- with $values.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ include "gangline.clusterName" . }}
      rules:
        {{- range $name, $alert := $alerts }}
        {{- if not (has $name $values.without) }}
        - alert: {{ $name }}
          expr: {{ $alert.expr | replace "RELEASE" (include "gangline.series" $) | quote }}
          {{- with $alert.for }}
          for: {{ . }}
          {{- end }}
          labels:
            severity: {{ $alert.severity }}
            namespace: {{ quote $.Release.Namespace }}
            job: {{ include "gangline.name" $ }}
          annotations:
            summary: {{ quote $alert.summary }}
            runbook_url: {{ printf "%s#%s" $values.runbookUrl (lower $name) | quote }}
        {{- end }}
        {{- end }}
{{- end }}
