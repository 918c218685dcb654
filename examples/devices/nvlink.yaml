# A gang of two nodes' GPUs, joined by NVLink. Its claim for a ComputeDomain's channel keeps it in one clique.
#
# On a real cluster you create a ComputeDomain, and NVIDIA's controller makes this first template from it.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: pretrain-channel}
spec:
  spec:
    devices:
      requests:
        - name: channel
          exactly: {deviceClassName: compute-domain-default-channel.nvidia.com}
      config:
        - requests: [channel]
          opaque:
            driver: compute-domain.nvidia.com
            parameters: {apiVersion: resource.nvidia.com/v1beta1, kind: ComputeDomainChannelConfig, domainID: pretrain}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {gangline.dev/min-members: "2"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: four-gpus}
        - {name: channel, resourceClaimTemplateName: pretrain-channel}
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources: {claims: [{name: gpus}, {name: channel}]}
