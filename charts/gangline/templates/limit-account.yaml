{{- /*
RBAC grants `patch` on a whole object. This policy holds gangline's account to the fields that an eviction changes.

An expression that fails is ignored: otherwise a tenant could make a pod impossible to evict, with metadata too large
for CEL's cost limit. The rules on sizes, which cost nothing, keep the account from adding that much itself.
*/}}
{{- if and .Values.admission.limitAccount.enabled (not .Values.dryRun) }}
{{- $name := print (include "gangline.clusterName" .) ".limit-account" }}
{{- $evictions := include "gangline.evictions" . | fromJson }}
{{- /* For each kind, and each map on the way to one of its fields: the keys in that map that may change. */}}
{{- $kinds := dict }}
{{- range $evictions.suspended }}
  {{- $kind := print .group "/" .resource }}
  {{- $maps := get $kinds $kind | default dict }}
  {{- range .fields }}
    {{- $path := "spec" }}
    {{- range rest (splitList "." .) }}
      {{- $_ := set $maps $path (append (get $maps $path | default list) . | uniq) }}
      {{- $path = print $path "." . }}
    {{- end }}
  {{- end }}
  {{- $_ := set $kinds $kind $maps }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
      {{- range $kind, $_ := $kinds }}
      - {apiGroups: [{{ dir $kind | quote }}], apiVersions: ["*"], operations: [UPDATE], resources: [{{ base $kind | quote }}]}
      {{- end }}
  matchConditions:
    - name: by-gangline
      expression: request.userInfo.username == {{ include "gangline.user" . | toJson }}
  variables:
    - name: kind
      expression: request.resource.group + '/' + request.resource.resource
    - name: isPod
      expression: variables.kind == '/pods'
    - name: allowed
      expression: >-
        variables.isPod
        ? {{ pick $evictions "labels" "annotations" "finalizers" | toJson }}
        : {"labels": [], "annotations": ["gangline.dev/suspended"], "finalizers": []}
    {{- range $field, $empty := dict "labels" "{}" "annotations" "{}" "finalizers" "[]" }}
    - name: {{ $field }}
      expression: dyn(object).metadata.?{{ $field }}.orValue({{ $empty }})
    - name: old{{ title $field }}
      expression: dyn(oldObject).metadata.?{{ $field }}.orValue({{ $empty }})
    {{- end }}
  validations:
    {{- range list "labels" "annotations" "finalizers" }}
    - expression: size(variables.{{ . }}) <= size(variables.old{{ title . }}) + size(variables.allowed.{{ . }})
      message: gangline's account may change only the {{ . }} that an eviction needs
      reason: Forbidden
    {{- end }}
    {{- range list "labels" "annotations" }}
    - expression: >-
        [variables.{{ . }}, variables.old{{ title . }}].all(side, side.all(key,
          key in variables.allowed.{{ . }} || variables.{{ . }}[?key] == variables.old{{ title . }}[?key]))
      message: gangline's account may change only the {{ . }} that an eviction needs
      reason: Forbidden
    {{- end }}
    - expression: >-
        variables.finalizers.filter(each, !(each in variables.allowed.finalizers))
        == variables.oldFinalizers.filter(each, !(each in variables.allowed.finalizers))
      message: gangline's account may change only the finalizers that an eviction needs
      reason: Forbidden
    - expression: dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences
      message: gangline's account may not change an object's owners
      reason: Forbidden
    - expression: >-
        variables.isPod || dyn(object).?spec == dyn(oldObject).?spec
        || 'gangline.dev/suspended' in variables.annotations || 'gangline.dev/suspended' in variables.oldAnnotations
      message: gangline's account may suspend and resume only a job that has the annotation gangline.dev/suspended
      reason: Forbidden
    {{- range $kind, $maps := $kinds }}
    {{- range $path, $keys := $maps }}
    {{- $new := printf "dyn(object).?%s.orValue({})" (replace "." ".?" $path) }}
    {{- $old := replace "(object)" "(oldObject)" $new }}
    - expression: >-
        variables.kind != {{ toJson $kind }} || [{{ $new }}, {{ $old }}].all(side, side.all(key,
          key in {{ toJson $keys }} || {{ $new }}[?key] == {{ $old }}[?key]))
      message: gangline's account may change only {{ join " and " $keys }} in {{ $path }}
      reason: Forbidden
    {{- end }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
