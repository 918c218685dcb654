# Eight nodes of 8 GPUs, shared by the three teams of trace.csv.
#
#   gangline simulate examples/simulate/trace.csv -f examples/simulate/cluster.yaml
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: gpu-0}
    status:
      allocatable: {nvidia.com/gpu: "8", cpu: "64", memory: 512Gi, pods: "110"}
  - {<<: *node, metadata: {name: gpu-1}}
  - {<<: *node, metadata: {name: gpu-2}}
  - {<<: *node, metadata: {name: gpu-3}}
  - {<<: *node, metadata: {name: gpu-4}}
  - {<<: *node, metadata: {name: gpu-5}}
  - {<<: *node, metadata: {name: gpu-6}}
  - {<<: *node, metadata: {name: gpu-7}}

  - &queue
    apiVersion: gangline.dev/v1alpha1
    kind: Queue
    metadata: {name: language}
    spec: {quota: {nvidia.com/gpu: 32}}
  - {<<: *queue, metadata: {name: vision}, spec: {quota: {nvidia.com/gpu: 24}}}
  - {<<: *queue, metadata: {name: notebooks}, spec: {quota: {nvidia.com/gpu: 8}}}
