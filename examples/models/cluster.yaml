# Three GPU models and six teams: 32 H100s, 32 A100s and 16 L4s.
#
#   gangline queues -f examples/models/cluster.yaml -f examples/models/jobs.yaml
#   gangline sandbox -f examples/models/cluster.yaml
#
# On real nodes the product is longer, such as NVIDIA-H100-80GB-HBM3. The setting gpuModels gives it a short name.
apiVersion: v1
kind: List
items:
  - &h100
    apiVersion: v1
    kind: Node
    metadata: {name: h100-0, labels: {nvidia.com/gpu.product: H100}}
    status:
      allocatable: {nvidia.com/gpu: "8", cpu: "128", memory: 2Ti, pods: "110"}
  - {<<: *h100, metadata: {name: h100-1, labels: {nvidia.com/gpu.product: H100}}}
  - {<<: *h100, metadata: {name: h100-2, labels: {nvidia.com/gpu.product: H100}}}
  - {<<: *h100, metadata: {name: h100-3, labels: {nvidia.com/gpu.product: H100}}}
  - &a100
    apiVersion: v1
    kind: Node
    metadata: {name: a100-0, labels: {nvidia.com/gpu.product: A100}}
    status:
      allocatable: {nvidia.com/gpu: "8", cpu: "96", memory: 1Ti, pods: "110"}
  - {<<: *a100, metadata: {name: a100-1, labels: {nvidia.com/gpu.product: A100}}}
  - {<<: *a100, metadata: {name: a100-2, labels: {nvidia.com/gpu.product: A100}}}
  - {<<: *a100, metadata: {name: a100-3, labels: {nvidia.com/gpu.product: A100}}}
  - &l4
    apiVersion: v1
    kind: Node
    metadata: {name: l4-0, labels: {nvidia.com/gpu.product: L4}}
    status:
      allocatable: {nvidia.com/gpu: "4", cpu: "48", memory: 192Gi, pods: "110"}
  - {<<: *l4, metadata: {name: l4-1, labels: {nvidia.com/gpu.product: L4}}}
  - {<<: *l4, metadata: {name: l4-2, labels: {nvidia.com/gpu.product: L4}}}
  - {<<: *l4, metadata: {name: l4-3, labels: {nvidia.com/gpu.product: L4}}}

  - &queue
    apiVersion: gangline.dev/v1alpha1
    kind: Queue
    metadata: {name: pretrain}
    spec: {quota: {nvidia.com/gpu@H100: 24}, weight: 2}
  - {<<: *queue, metadata: {name: finetune}, spec: {quota: {nvidia.com/gpu@H100: 8, nvidia.com/gpu@A100: 8}}}
  - {<<: *queue, metadata: {name: vision}, spec: {quota: {nvidia.com/gpu@A100: 16}}}
  - {<<: *queue, metadata: {name: speech}, spec: {quota: {nvidia.com/gpu@A100: 8, nvidia.com/gpu@L4: 4}}}
  - <<: *queue
    metadata: {name: serving}
    spec: {quota: {nvidia.com/gpu@L4: 8}, reserve: {nvidia.com/gpu@L4: 4}}  # four are always free for it
  - <<: *queue
    metadata: {name: notebooks}
    spec: {quota: {nvidia.com/gpu@L4: 4}, limit: {nvidia.com/gpu@H100: 0, nvidia.com/gpu: 12}}
