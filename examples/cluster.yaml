# A small cluster: six nodes of 8 GPUs, one without, and five gangs that want more than there is.
#
#   gangline plan -f examples/cluster.yaml
#
# YAML anchors (&name, *name, <<) keep it short. `kubectl get nodes,pods -A -o yaml` gives a file that works as well.
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: gpu-0, labels: {kubernetes.io/hostname: gpu-0}}
    status:
      allocatable: {nvidia.com/gpu: "8", cpu: "64", memory: 512Gi, pods: "110"}
      conditions: &ready [{type: Ready, status: "True"}]
  - {<<: *node, metadata: {name: gpu-1, labels: {kubernetes.io/hostname: gpu-1}}}
  - {<<: *node, metadata: {name: gpu-2, labels: {kubernetes.io/hostname: gpu-2}}}
  - {<<: *node, metadata: {name: gpu-3, labels: {kubernetes.io/hostname: gpu-3}}}
  - &reserved
    <<: *node
    metadata: {name: gpu-4, labels: {kubernetes.io/hostname: gpu-4}}
    spec: {taints: [{key: reserved, value: inference, effect: NoSchedule}]}
  - {<<: *reserved, metadata: {name: gpu-5, labels: {kubernetes.io/hostname: gpu-5}}}
  - <<: *node
    metadata: {name: cpu-0, labels: {kubernetes.io/hostname: cpu-0}}
    status:
      allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
      conditions: *ready

  # finetune: a launcher and two workers, which start together.
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: &finetune
      name: finetune-launcher
      labels: {gangline.dev/gang: finetune}
      annotations: {gangline.dev/min-members: "3"}
    spec:
      schedulerName: gangline
      containers: [{name: main, image: trainer, resources: {limits: {cpu: "2"}}}]
  - <<: *pod
    metadata: {<<: *finetune, name: finetune-worker-0}
    spec: &whole-node
      schedulerName: gangline
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
  - {<<: *pod, metadata: {<<: *finetune, name: finetune-worker-1}, spec: *whole-node}

  # notebook: a pod on its own.
  - <<: *pod
    metadata: {name: notebook}
    spec: &one-gpu
      schedulerName: gangline
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]

  # pretrain: three whole nodes, of which only one is left. It takes none, and holds up nobody behind it.
  - <<: *pod
    metadata: &pretrain
      name: pretrain-0
      labels: {gangline.dev/gang: pretrain}
      annotations: {gangline.dev/min-members: "3"}
    spec: *whole-node
  - {<<: *pod, metadata: {<<: *pretrain, name: pretrain-1}, spec: *whole-node}
  - {<<: *pod, metadata: {<<: *pretrain, name: pretrain-2}, spec: *whole-node}

  # rollout: only one of its two pods has been created.
  - <<: *pod
    metadata:
      name: rollout-0
      labels: {gangline.dev/gang: rollout}
      annotations: {gangline.dev/min-members: "2"}
    spec: *one-gpu

  # sweep: small pods, which go beside the notebook and keep the last whole node free.
  - <<: *pod
    metadata: &sweep
      name: sweep-0
      labels: {gangline.dev/gang: sweep}
      annotations: {gangline.dev/min-members: "2"}
    spec: *one-gpu
  - {<<: *pod, metadata: {<<: *sweep, name: sweep-1}, spec: *one-gpu}
