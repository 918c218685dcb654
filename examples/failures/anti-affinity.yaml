# A gang within its quota must not share a node with the pods that borrow that quota. A scheduler that still counts
# its victims for anti-affinity finds no plan, and the gang waits beside reclaimable GPUs.
#
#   gangline plan -f examples/failures/anti-affinity.yaml
#
# Here a victim leaves the later view whole: two borrowers go, the gang is nominated, and it binds once they have gone.
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: gpu-0, labels: {kubernetes.io/hostname: gpu-0}}
    status: {allocatable: {nvidia.com/gpu: "8", cpu: "64", memory: 512Gi, pods: "110"}}
  - {<<: *node, metadata: {name: gpu-1, labels: {kubernetes.io/hostname: gpu-1}}}
  - {<<: *node, metadata: {name: gpu-2, labels: {kubernetes.io/hostname: gpu-2}}}
  - {apiVersion: gangline.dev/v1alpha1, kind: Queue, metadata: {name: owner}, spec: {quota: {nvidia.com/gpu: "16"}}}
  - {apiVersion: gangline.dev/v1alpha1, kind: Queue, metadata: {name: borrower}, spec: {quota: {nvidia.com/gpu: "0"}}}

  - &pod
    apiVersion: v1
    kind: Pod
    metadata: &borrower {name: borrower-0, labels: {gangline.dev/queue: borrower, kind: training}}
    spec: &seven-gpus
      schedulerName: gangline
      nodeName: gpu-0
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "7"}}}]
  - {<<: *pod, metadata: {<<: *borrower, name: borrower-1}, spec: {<<: *seven-gpus, nodeName: gpu-1}}
  - {<<: *pod, metadata: {<<: *borrower, name: borrower-2}, spec: {<<: *seven-gpus, nodeName: gpu-2}}

  - <<: *pod
    metadata: &member
      name: train-0
      labels: {gangline.dev/queue: owner, gangline.dev/gang: train, kind: training}
      annotations: {gangline.dev/min-members: "2"}
    spec: &alone-on-its-node
      schedulerName: gangline
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {kind: training}}, topologyKey: kubernetes.io/hostname}
  - {<<: *pod, metadata: {<<: *member, name: train-1}, spec: *alone-on-its-node}
