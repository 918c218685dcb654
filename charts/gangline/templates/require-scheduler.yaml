{{- /*
A pod that asks for GPUs must pass through a scheduler that counts them against a queue. Only creation is checked:
neither the scheduler's name nor a request for devices can change later. DaemonSets are not exempt, since tenants
can create them. Mirror pods are, since refusing one would hide the static pod and not stop it. So are the
placeholders of any release, which no scheduler binds.
*/}}
{{- $policy := .Values.admission.requireScheduler }}
{{- if and $policy.enabled (not .Values.dryRun) }}
{{- $name := print (include "gangline.clusterName" .) ".require-scheduler" }}
{{- $schedulers := concat .Values.schedulerNames $policy.otherSchedulerNames | uniq }}
{{- $patterns := list }}
{{- range concat $policy.resources (ternary (list "deviceclass.resource.kubernetes.io/*") list $policy.resourceClaims) }}
{{- $patterns = regexQuoteMeta . | replace "\\*" ".*" | append $patterns }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: not-exempt
      expression: >-
        !(request.namespace in {{ toJson $policy.exemptNamespaces }})
    - name: not-a-placeholder
      expression: >-
        object.spec.schedulerName != 'gangline-placeholder' || object.spec.?nodeName.orValue('') != ''
    - name: not-a-mirror-pod
      expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
  variables:
    # By now the API server has copied each limit that had no request into the requests.
    - name: asksForGpus
      expression: >-
        {{- if $policy.resourceClaims }}
        size(object.spec.?resourceClaims.orValue([])) > 0 ||
        {{- end }}
        (object.spec.containers + object.spec.?initContainers.orValue([]))
        .map(container, dyn(container).?resources.?requests.orValue({}))
        .exists(requests, requests.exists(name,
          name.matches({{ printf "^(%s)$" (join "|" $patterns) | toJson }})
          && quantity(string(requests[name])).isGreaterThan(quantity('0'))))
  validations:
    - expression: >-
        !variables.asksForGpus || object.spec.schedulerName in {{ toJson $schedulers }}
      message: a pod that asks for GPUs must set spec.schedulerName to {{ join " or " $schedulers }}
      reason: Forbidden
    - expression: "!variables.asksForGpus || object.spec.?nodeName.orValue('') == ''"
      message: >-
        a pod that asks for GPUs may not set spec.nodeName. To choose its node, use a nodeSelector on
        kubernetes.io/hostname
      reason: Forbidden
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
