{{- /* Lays out the panels of monitoring/panels.yaml as a Grafana dashboard, three abreast under each heading. */}}
{{- if .Values.dashboard.enabled }}
{{- $series := include "gangline.series" . }}
{{- $queues := print $series `, queue=~"$queue"` }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}

{{- $panels := list }}
{{- $top := 0 }}
{{- range $row := .Files.Get "monitoring/panels.yaml" | fromYamlArray }}
  {{- $place := dict "x" 0 "y" $top "w" 24 "h" 1 }}
  {{- $panels = dict "id" (len $panels | add1) "type" "row" "title" $row.title "gridPos" $place | append $panels }}
  {{- range $index, $panel := $row.panels }}
    {{- $targets := list }}
    {{- range $legend, $query := $panel.queries }}
      {{- $query = $query | replace "RELEASE" $series | replace "QUEUES" $queues }}
      {{- $targets = dict "refId" (len $targets | printf "Q%d") "expr" $query "legendFormat" $legend | append $targets }}
    {{- end }}
    {{- $place := dict "x" (mod $index 3 | mul 8) "y" (div $index 3 | mul 8 | add $top 1) "w" 8 "h" 8 }}
    {{- $fields := dict "defaults" (dict "unit" ($panel.unit | default "short") "min" 0) "overrides" list }}
    {{- $graph := dict "id" (len $panels | add1) "type" "timeseries" "title" $panel.title "gridPos" $place }}
    {{- $panels = dict "datasource" $source "targets" $targets "fieldConfig" $fields | merge $graph | append $panels }}
  {{- end }}
  {{- $top = div (len $row.panels | add 2) 3 | mul 8 | add $top 1 }}
{{- end }}

{{- $variables := list (dict "name" "datasource" "type" "datasource" "query" "prometheus") }}
{{- range $label, $default := dict "queue" "$__all" "resource" "nvidia.com/gpu" }}
  {{- $many := eq $default "$__all" }}
  {{- $query := printf "label_values(gangline_queue_use{%s}, %s)" $series $label }}
  {{- $choice := dict "multi" $many "includeAll" $many "allValue" ".*" "current" (dict "value" $default) }}
  {{- $variable := dict "name" $label "type" "query" "datasource" $source "query" $query "refresh" 2 "sort" 1 }}
  {{- $variables = merge $variable $choice | append $variables }}
{{- end }}

{{- $name := include "gangline.clusterName" . }}
{{- $dashboard := dict "uid" (sha256sum $name | trunc 16 | print "gangline-") "schemaVersion" 39 "refresh" "1m" }}
{{- $_ := set $dashboard "title" (printf "gangline (%s/%s)" .Release.Namespace .Release.Name) }}
{{- $_ := set $dashboard "time" (dict "from" "now-6h" "to" "now") }}
{{- $_ := set $dashboard "templating" (dict "list" $variables) }}
{{- $_ := set $dashboard "panels" $panels }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gangline.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{ $name }}.json: |
    {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
