# One node at 12:00 on 1 June 2026. ada runs on half of it and has three more jobs waiting. bo's came last.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-1}, status: {allocatable: {nvidia.com/gpu: "8", pods: "110"}}}
  - apiVersion: gangline.dev/v1alpha1
    kind: UsageSummary
    metadata: {name: gangline}
    spec: {runtimes: [{user: ada, gpus: 4, seconds: 7200}, {user: bo, seconds: 3600}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: sweep-1, creationTimestamp: "2026-06-01T11:55:00Z", labels: &ada {gangline.dev/user: ada}}
    spec: {nodeName: gpu-1, <<: &half {schedulerName: gangline, containers: [{name: main, resources: {limits: {nvidia.com/gpu: "4"}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: sweep-2, creationTimestamp: "2026-06-01T11:55:00Z", labels: *ada}, spec: *half}
  - {apiVersion: v1, kind: Pod, metadata: {name: sweep-3, creationTimestamp: "2026-06-01T11:55:00Z", labels: *ada}, spec: *half}
  - {apiVersion: v1, kind: Pod, metadata: {name: sweep-4, creationTimestamp: "2026-06-01T11:55:00Z", labels: *ada}, spec: *half}
  - {apiVersion: v1, kind: Pod, metadata: {name: eval, creationTimestamp: "2026-06-01T11:59:00Z", labels: {gangline.dev/user: bo}}, spec: *half}
