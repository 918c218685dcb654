# Four more H100 nodes, for `gangline simulate trace.csv -f cluster.yaml --versus more-h100s.yaml`.
apiVersion: v1
kind: List
items:
  - &h100
    apiVersion: v1
    kind: Node
    metadata: {name: h100-4, labels: {nvidia.com/gpu.product: H100}}
    status:
      allocatable: {nvidia.com/gpu: "8", cpu: "128", memory: 2Ti, pods: "110"}
  - {<<: *h100, metadata: {name: h100-5, labels: {nvidia.com/gpu.product: H100}}}
  - {<<: *h100, metadata: {name: h100-6, labels: {nvidia.com/gpu.product: H100}}}
  - {<<: *h100, metadata: {name: h100-7, labels: {nvidia.com/gpu.product: H100}}}
