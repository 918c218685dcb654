# The first job in a queue may not preempt. A scheduler that ends reclaim for the whole queue at that point leaves
# the job behind it waiting too.
#
#   gangline plan -f examples/failures/polite-job.yaml
#
# Here a refusal skips one gang: `polite` waits, and `next` reclaims.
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
    metadata: {name: borrower-0, labels: {gangline.dev/queue: borrower}}
    spec: &running
      schedulerName: gangline
      nodeName: gpu-0
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "2"}}}]
  - {<<: *pod, metadata: {name: borrower-1, labels: {gangline.dev/queue: borrower}}, spec: *running}

  - <<: *pod
    metadata: {name: polite, labels: {gangline.dev/queue: owner}}
    spec:
      schedulerName: gangline
      priority: 100
      preemptionPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
  - <<: *pod
    metadata: {name: next, labels: {gangline.dev/queue: owner}}
    spec:
      schedulerName: gangline
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "2"}}}]
