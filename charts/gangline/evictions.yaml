# What an eviction changes under the built-in table of workloads. A test keeps this in step with the table.
labels: [batch.kubernetes.io/controller-uid, training.kubeflow.org/operator-name]
annotations: [gangline.dev/detached, volcano.sh/controller-out-of-sync]
finalizers: [batch.kubernetes.io/job-tracking]
suspended:
  - {group: kubeflow.org, resource: pytorchjobs, fields: [spec.runPolicy.suspend]}
  - {group: kubeflow.org, resource: tfjobs, fields: [spec.runPolicy.suspend]}
  - {group: kubeflow.org, resource: xgboostjobs, fields: [spec.runPolicy.suspend]}
  - {group: kubeflow.org, resource: paddlejobs, fields: [spec.runPolicy.suspend]}
  - {group: kubeflow.org, resource: jaxjobs, fields: [spec.runPolicy.suspend]}
  - {group: kubeflow.org, resource: mxjobs, fields: [spec.runPolicy.suspend]}
  - {group: kubeflow.org, resource: mpijobs, fields: [spec.runPolicy.suspend]}
  - {group: ray.io, resource: rayjobs, fields: [spec.suspend, spec.shutdownAfterJobFinishes]}
restarted:
  - {group: sparkoperator.k8s.io, resource: sparkapplications}
