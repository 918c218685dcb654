{{- /*
gangline takes a pod's word for who submitted it. This policy holds that word to the name under which the API server
knows the submitter. Most pods are made by controllers, so it judges the pod templates of the workloads too.
*/}}
{{- $policy := .Values.admission.verifyUser | default dict }}
{{- if and $policy.enabled (not .Values.dryRun) }}
{{- $name := print (include "gangline.clusterName" .) ".verify-user" }}
{{- $keys := list "hub.jupyter.org/username" }}
{{- if kindIs "slice" .Values.settings.userKeys }}{{ $keys = .Values.settings.userKeys }}{{ end }}
{{- /* The user that `it`, a template, names. One of ours must name one. */}}
{{- $named := "optional.none()" }}
{{- range prepend $keys "gangline.dev/user" }}
  {{- $named = printf "%s.or(it.?metadata.?annotations[?%q]).or(it.?metadata.?labels[?%q])" $named . . }}
{{- end }}
{{- $user := printf "%s.orValue(it.?spec.?schedulerName.orValue('') in %s ? '' : request.userInfo.username)" $named (toJson .Values.schedulerNames) }}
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
      {{- range $group, $resources := dict
        "" "pods, pods/status, replicationcontrollers"
        "batch" "jobs, cronjobs"
        "apps" "deployments, statefulsets, replicasets, daemonsets"
        "kubeflow.org" "pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs, notebooks"
        "trainer.kubeflow.org" "trainjobs, trainingruntimes"
        "jobset.x-k8s.io" "jobsets"
        "leaderworkerset.x-k8s.io" "leaderworkersets"
        "ray.io" "rayclusters, rayjobs, rayservices"
        "sparkoperator.k8s.io" "sparkapplications"
        "batch.volcano.sh" "jobs" }}
      - {apiGroups: [{{ quote $group }}], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [{{ $resources }}]}
      {{- end }}
  matchConditions:
    - name: not-trusted
      expression: >-
        !(request.userInfo.username in {{ append $policy.trustedUsers (include "gangline.user" .) | toJson }})
        && !request.userInfo.?groups.orValue([]).exists(each, each in {{ toJson $policy.trustedGroups }})
  variables:
    {{- range $side := list "object" "oldObject" }}
    - name: {{ $side }}Spec
      expression: dyn({{ $side }}).?spec.orValue({})
    - name: {{ $side }}Ray
      expression: >-
        variables.{{ $side }}Spec.?rayClusterSpec.or(variables.{{ $side }}Spec.?rayClusterConfig).orValue(variables.{{ $side }}Spec)
    # For each place where a workload may have templates, the user that each of them names.
    - name: {{ $side }}Users
      expression: >-
        {{- $spec := printf "variables.%sSpec" $side }}
        {{- $ray := printf "variables.%sRay" $side }}
        ([
          dyn(request.resource.resource == 'pods' ? [dyn({{ $side }})] : []),
          dyn([{{ $spec }}.?template, {{ $spec }}.?jobTemplate.?spec.?template, {{ $spec }}.?submitterPodTemplate,
           {{ $spec }}.?leaderWorkerTemplate.?leaderTemplate, {{ $spec }}.?leaderWorkerTemplate.?workerTemplate,
           {{ $ray }}.?headGroupSpec.?template, {{ $spec }}.?driver.?template, {{ $spec }}.?executor.?template
          ].map(each, each.orValue({}))),
          dyn([dyn({{ $spec }}), {{ $spec }}.?driver.orValue({}), {{ $spec }}.?executor.orValue({})].map(each, {'metadata': each})),
          dyn({{ $spec }}.?podTemplateOverrides.orValue([])),
          dyn({{ $spec }}.?tasks.orValue([]).map(each, each.?template.orValue({}))),
          dyn({{ $ray }}.?workerGroupSpecs.orValue([]).map(each, each.?template.orValue({}))),
          dyn({{ $spec }}.?replicatedJobs.or({{ $spec }}.?template.?spec.?replicatedJobs).orValue([])
            .map(each, each.?template.?spec.?template.orValue({})))
        ] + {{ toJson (list "pytorch" "tf" "xgb" "paddle" "jax" "mx" "mpi") }}.map(kind, {{ $spec }}[?(kind + 'ReplicaSpecs')].orValue({}))
          .map(roles, dyn(roles.map(role, roles[role].?template.orValue({})))))
        .map(templates, templates.map(it, {{ $user }}))
    {{- end }}
  validations:
    # Anyone may go on editing an object, as long as it names the users that it did.
    - expression: >-
        variables.objectUsers.all(users, users.all(user, user == request.userInfo.username
          || (oldObject != null && variables.oldObjectUsers.exists(before, user in before))))
      messageExpression: >-
        'each pod and pod template must have the annotation gangline.dev/user: "' + request.userInfo.username + '"'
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
