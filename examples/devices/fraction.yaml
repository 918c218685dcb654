# Three pods that each claim 48Gi of a GPU, which is a quarter of one here. They are packed onto one card.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: quarter-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, capacity: {requests: {memory: 48Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: evaluate}
spec:
  completions: 3
  parallelism: 3
  template:
    spec:
      schedulerName: gangline
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: quarter-gpu}]
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources: {claims: [{name: gpu}]}
