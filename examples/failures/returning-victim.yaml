# The scheduler has restarted in the middle of a reclaim. One victim is still terminating; the other has come back,
# with a high priority, and half the node is free. A scheduler that forgot its plan would give that half to it.
# (The deletion is dated far ahead, so that the victim never counts as stuck.)
#
#   gangline plan -f examples/failures/returning-victim.yaml
#
# Here the preemptor's status.nominatedNodeName is the record: the room stays held, and nobody else is evicted.
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: gpu-0, labels: {kubernetes.io/hostname: gpu-0}}
    status: {allocatable: {nvidia.com/gpu: "4", cpu: "64", memory: 512Gi, pods: "110"}}
  - {apiVersion: gangline.dev/v1alpha1, kind: Queue, metadata: {name: owner}, spec: {quota: {nvidia.com/gpu: "4"}}}
  - {apiVersion: gangline.dev/v1alpha1, kind: Queue, metadata: {name: borrower}, spec: {quota: {nvidia.com/gpu: "0"}}}

  - &pod
    apiVersion: v1
    kind: Pod
    metadata: {name: slow, labels: {gangline.dev/queue: borrower}, deletionTimestamp: "2099-01-01T00:00:00Z"}
    spec:
      schedulerName: gangline
      nodeName: gpu-0
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "2"}}}]
  - <<: *pod
    metadata: {name: back-already, labels: {gangline.dev/queue: borrower}}
    spec:
      schedulerName: gangline
      priority: 1000
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "2"}}}]
  - <<: *pod
    metadata: {name: reclaimer, labels: {gangline.dev/queue: owner}}
    spec:
      schedulerName: gangline
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
    status: {nominatedNodeName: gpu-0}
