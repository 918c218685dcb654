# A pod that claims one whole GPU, with at least 80Gi of memory.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('80Gi')) >= 0"}
---
apiVersion: v1
kind: Pod
metadata: {name: finetune}
spec:
  schedulerName: gangline
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
  containers:
    - name: main
      image: busybox
      command: [sleep, "3600"]
      resources: {claims: [{name: gpu}]}
