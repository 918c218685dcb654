# A course's queue. At 12:00 on 1 June 2026, ada's notebook has run for five hours, and three more pods wait.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-1}, status: {allocatable: {nvidia.com/gpu: "8", pods: "110"}}}
  - apiVersion: gangline.dev/v1alpha1
    kind: Queue
    metadata: {name: default}
    spec: {userLimit: {nvidia.com/gpu: 2}, defaultRuntime: 4h, maxRuntime: 1d, enforceRuntime: true}
  - apiVersion: v1
    kind: Pod
    metadata: {name: notebook, creationTimestamp: "2026-06-01T07:00:00Z", labels: {gangline.dev/user: ada}}
    spec: {nodeName: gpu-1, <<: &two {schedulerName: gangline, containers: [{name: main, resources: {limits: {nvidia.com/gpu: "2"}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: first, labels: {gangline.dev/user: bo}}, spec: *two}
  - {apiVersion: v1, kind: Pod, metadata: {name: second, labels: {gangline.dev/user: bo}}, spec: *two}
  - {apiVersion: v1, kind: Pod, metadata: {name: week, annotations: {gangline.dev/max-runtime: 7d}}, spec: *two}
