{{- /*
To ask for nodes, gangline's account may create pods in its namespace and patch nodes. This policy holds it to pods that
cannot run, and to the annotations that keep a node from scale-down.
*/}}
{{- if and .Values.admission.limitAccount.enabled (include "gangline.mayAskForNodes" .) }}
{{- $name := print (include "gangline.clusterName" .) ".limit-scale-up" }}
{{- $marks := list "gangline.dev/held-by" "karpenter.sh/do-not-disrupt" "cluster-autoscaler.kubernetes.io/scale-down-disabled" }}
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
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-gangline
      expression: request.userInfo.username == {{ include "gangline.user" . | toJson }}
  variables:
    - name: isPod
      expression: request.resource.resource == 'pods'
    - name: spec
      expression: dyn(object).spec
    - name: annotations
      expression: dyn(object).metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: dyn(oldObject).metadata.?annotations.orValue({})
  validations:
    - expression: >-
        !variables.isPod || (variables.spec.schedulerName == 'gangline-placeholder' && !has(variables.spec.nodeName)
          && !has(variables.spec.volumes) && !has(variables.spec.initContainers)
          && variables.spec.containers.all(each, each.image == 'gangline.invalid/placeholder'))
      message: gangline's account may create only placeholders, which cannot run
      reason: Forbidden
    - expression: >-
        variables.isPod || (dyn(object).?spec == dyn(oldObject).?spec
          && dyn(object).metadata.?labels == dyn(oldObject).metadata.?labels
          && dyn(object).metadata.?finalizers == dyn(oldObject).metadata.?finalizers
          && dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences
          && [variables.annotations, variables.oldAnnotations].all(side, side.all(key,
            key in {{ toJson $marks }} || variables.annotations[?key] == variables.oldAnnotations[?key])))
      message: gangline's account may change only the annotations that keep a node from scale-down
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
