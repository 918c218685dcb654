{{- /*
gangline reads a running pod's queue, gang and protection from metadata that the pod's owner can write. This policy
holds a bound pod to the terms on which it was placed, and keeps a pod from posing as one that is never a victim.

All keys under gangline.dev/ are fixed, as labels and as annotations, because even one in the wrong place has an
effect. spec.activeDeadlineSeconds needs no rule: the API server only lets it shrink, and the kubelet enforces it.
*/}}
{{- $policy := .Values.admission.protectPods }}
{{- if and $policy.enabled (not .Values.dryRun) }}
{{- $name := print (include "gangline.clusterName" .) ".protect-pods" }}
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
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: ours
      expression: object.spec.schedulerName in {{ toJson .Values.schedulerNames }}
    # limit-account.yaml holds gangline itself. Here, metadata too large for CEL's cost limit would block an eviction.
    - name: not-by-gangline
      expression: request.userInfo.username != {{ include "gangline.user" . | toJson }}
    # Most writes end here.
    - name: metadata-changes
      expression: >-
        oldObject == null
        || object.metadata.?labels != oldObject.metadata.?labels
        || object.metadata.?annotations != oldObject.metadata.?annotations
        || object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences
  variables:
    - name: bound
      expression: oldObject != null && oldObject.spec.?nodeName.orValue('') != ''
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: gangBy
      expression: variables.oldAnnotations[?'gangline.dev/gang-by'].orValue('').split(',').map(key, key.trim())
    # A Deployment's gang is found through pod-template-hash.
    - name: changedLabels
      expression: >-
        (variables.labels.filter(key, key.startsWith('gangline.dev/'))
          + variables.oldLabels.filter(key, key.startsWith('gangline.dev/'))
          + variables.gangBy
          + ('gangline.dev/min-members' in variables.oldAnnotations ? ['pod-template-hash'] : []))
        .filter(key, variables.labels[?key] != variables.oldLabels[?key])
    - name: byAdministrator
      expression: >-
        request.userInfo.?groups.orValue([]).exists(each, each in {{ $policy.administratorGroups | default list | toJson }})
    - name: changedAnnotations
      expression: >-
        (variables.annotations.filter(key, key.startsWith('gangline.dev/'))
          + variables.oldAnnotations.filter(key, key.startsWith('gangline.dev/')))
        .filter(key, !(key in ['gangline.dev/checkpointed-at', 'gangline.dev/detached'])
          && !(key in ['gangline.dev/max-runtime', 'gangline.dev/preemptible'] && variables.byAdministrator)
          && variables.annotations[?key] != variables.oldAnnotations[?key])
    # Empty if the pod keeps its controller or loses it, as when the garbage collector orphans it.
    - name: newControllers
      expression: >-
        object.metadata.?ownerReferences.orValue([]).filter(owner, owner.?controller.orValue(false)
          && (oldObject == null || !oldObject.metadata.?ownerReferences.orValue([]).exists(old,
            old.?controller.orValue(false) && old.kind == owner.kind && old.name == owner.name
            && dyn(old).uid == dyn(owner).uid)))
    - name: byKubelet
      expression: "'system:nodes' in request.userInfo.?groups.orValue([])"
  validations:
    - expression: "!variables.bound || size(variables.changedLabels) == 0"
      messageExpression: >-
        'the label ' + variables.changedLabels[0] + ' cannot be added, changed or removed once the pod has a node.'
        + ' Set it in the pod template, and create the pod again'
      reason: Forbidden
    - expression: "!variables.bound || size(variables.changedAnnotations) == 0"
      messageExpression: >-
        'the annotation ' + variables.changedAnnotations[0] + ' cannot be added, changed or removed once the pod has'
        + ' a node. Set it in the pod template, and create the pod again'
      reason: Forbidden
    - expression: "!variables.bound || size(variables.newControllers) == 0"
      message: >-
        a pod cannot get a new controller once it has a node. Delete the pod, and let that controller create its own
      reason: Forbidden
    - expression: >-
        !variables.newControllers.exists(owner, owner.kind == 'DaemonSet')
        || request.userInfo.username in {{ toJson $policy.daemonSetControllers }}
      message: >-
        only the DaemonSet controller may make a DaemonSet a pod's controller. Remove that ownerReference. To keep
        the pod from being evicted, annotate it gangline.dev/preemptible: "false"
      reason: Forbidden
    # The API server lets neither this annotation nor the priority change later.
    - expression: oldObject != null || variables.byKubelet || !('kubernetes.io/config.mirror' in variables.annotations)
      message: >-
        only a kubelet may set the annotation kubernetes.io/config.mirror. Remove it. To keep the pod from being
        evicted, annotate it gangline.dev/preemptible: "false"
      reason: Forbidden
    - expression: >-
        oldObject != null || variables.byKubelet || object.spec.?priority.orValue(0) < 2000000000
        || request.namespace in {{ toJson $policy.systemNamespaces }}
      message: >-
        pods in this namespace may not have a system-critical priority. Choose another priorityClassName. To keep
        the pod from being evicted, annotate it gangline.dev/preemptible: "false"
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
