{{- /*
To allocate devices, gangline's account may create, patch and delete resource claims. This policy holds it to the one
finalizer, and to the claims that stand for pods' extended resources.
*/}}
{{- if and .Values.admission.limitAccount.enabled (not .Values.dryRun) }}
{{- $name := print (include "gangline.clusterName" .) ".limit-claims" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gangline.labels" . | nindent 4 }}
spec:
  # Otherwise a tenant could keep its gang from binding, again and again, with metadata too large for CEL's cost limit.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [resourceclaims]}
  matchConditions:
    - name: by-gangline
      expression: request.userInfo.username == {{ include "gangline.user" . | toJson }}
  variables:
    - name: new
      expression: dyn(object).metadata
    - name: old
      expression: dyn(oldObject).metadata
    - name: finalizer
      expression: "'resource.kubernetes.io/delete-protection'"
  validations:
    - expression: >-
        request.operation == 'UPDATE' || 'resource.kubernetes.io/extended-resource-claim'
        in (request.operation == 'CREATE' ? variables.new : variables.old).?annotations.orValue({})
      message: gangline's account may create and delete only the claims for pods' extended resources
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE' || (variables.new.?labels == variables.old.?labels
          && variables.new.?annotations == variables.old.?annotations
          && variables.new.?ownerReferences == variables.old.?ownerReferences
          && variables.finalizer in variables.new.?finalizers.orValue([])
          && variables.new.finalizers.filter(each, each != variables.finalizer)
            == variables.old.?finalizers.orValue([]).filter(each, each != variables.finalizer))
      message: gangline's account may only add its finalizer to a claim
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
