{{/* The name of the release's objects in its namespace. It is also a valid name for a Service. */}}
{{- define "gangline.name" -}}
{{- if not (hasPrefix "gangline" .Release.Name) }}gangline-{{ end }}{{ .Release.Name | replace "." "-" }}
{{- end }}

{{/* The name of its cluster-scoped objects. Releases in two namespaces may have the same name. */}}
{{- define "gangline.clusterName" -}}
gangline.{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end }}

{{- define "gangline.serveName" -}}
{{ include "gangline.name" . | trunc 57 | trimSuffix "-" }}-serve
{{- end }}

{{- define "gangline.selectorLabels" -}}
app.kubernetes.io/name: gangline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gangline.labels" -}}
{{ include "gangline.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. It ends with the labels, so that more can follow. */}}
{{- define "gangline.metadata" -}}
name: {{ include "gangline.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gangline.labels" . | nindent 2 }}
{{- end }}

{{- define "gangline.clusterMetadata" -}}
name: {{ include "gangline.clusterName" . }}
labels:
  {{- include "gangline.labels" . | nindent 2 }}
{{- end }}

{{/* Without a lease, a second replica would only repeat the first. */}}
{{- define "gangline.replicas" -}}
{{ ternary (min 1 .Values.replicas) (int .Values.replicas) .Values.dryRun }}
{{- end }}

{{/* The PromQL matchers for this release's series, as its ServiceMonitor labels them. */}}
{{- define "gangline.series" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "gangline.name" . }}"
{{- end }}

{{/* Not empty if the release may ask for nodes, and so needs the rights for that. */}}
{{- define "gangline.mayAskForNodes" -}}
{{- if and (not .Values.dryRun) (ne (lower (toString .Values.settings.clusterGrows)) "false") }}true{{ end }}
{{- end }}

{{- define "gangline.image" -}}
{{- with .Values.image }}{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}{{ end }}
{{- end }}

{{- define "gangline.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "gangline.name" . }}
{{- end }}

{{/*
What evictions change, as JSON: the keys on pods, the fields of each kind that is suspended, and the kinds that are
restarted. It follows from evictions.yaml and from the rows in the settings.
*/}}
{{- define "gangline.evictions" -}}
{{- $all := .Files.Get "evictions.yaml" | fromYaml }}
{{- range $row := .Values.settings.workloads }}
  {{- $eviction := $row.eviction | default dict }}
  {{- $_ := set $all "labels" (concat $all.labels ($eviction.removeLabels | default list)) }}
  {{- $_ := set $all "finalizers" (concat $all.finalizers ($eviction.removeFinalizers | default list)) }}
  {{- $_ := set $all "annotations" (concat $all.annotations (keys ($eviction.addAnnotations | default dict) | sortAlpha)) }}
  {{- with $restart := $eviction.restart }}
    {{- range $row.kinds }}
      {{- if or (not $restart.kinds) (has .kind $restart.kinds) }}
        {{- $_ := set $all "restarted" (append $all.restarted (dict "group" (dir .apiVersion) "resource" .plural)) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- with $suspend := $eviction.suspend }}
    {{- range $row.kinds }}
      {{- if or (not $suspend.kinds) (has .kind $suspend.kinds) }}
        {{- $kind := dict "group" (dir .apiVersion) "resource" .plural "fields" $suspend.fields }}
        {{- $_ := set $all "suspended" (append $all.suspended $kind) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}
