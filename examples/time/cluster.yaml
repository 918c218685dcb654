# Three nodes at 12:00 on 1 June 2026. Queue research has half filled each, and a job of queue launch has waited an hour.
apiVersion: v1
kind: List
items:
  - &node {apiVersion: v1, kind: Node, metadata: {name: gpu-1, labels: {rack: r6}}, status: {allocatable: {nvidia.com/gpu: "8", pods: "110"}}}
  - {<<: *node, metadata: {name: gpu-2, labels: {rack: r6}}}
  - {<<: *node, metadata: {name: gpu-3, labels: {rack: r7}}}
  - {apiVersion: gangline.dev/v1alpha1, kind: Queue, metadata: {name: research}, spec: {quota: {nvidia.com/gpu: 16}, movable: true}}
  - {apiVersion: gangline.dev/v1alpha1, kind: Queue, metadata: {name: launch}, spec: {quota: {nvidia.com/gpu: 8}}}
  - apiVersion: v1
    kind: Pod
    metadata: &research
      name: old
      creationTimestamp: "2026-05-30T12:00:00Z"
      labels: {gangline.dev/queue: research}
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]
    spec: &half {nodeName: gpu-1, schedulerName: gangline, containers: [{name: main, resources: {limits: {nvidia.com/gpu: "4"}}}]}
  - {apiVersion: v1, kind: Pod, metadata: {<<: *research, name: young, creationTimestamp: "2026-06-01T10:30:00Z"}, spec: {<<: *half, nodeName: gpu-2}}
  - {apiVersion: v1, kind: Pod, metadata: {<<: *research, name: older, creationTimestamp: "2026-05-29T12:00:00Z"}, spec: {<<: *half, nodeName: gpu-3}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: train, creationTimestamp: "2026-06-01T11:00:00Z", labels: {gangline.dev/queue: launch}}
    spec: {schedulerName: gangline, containers: [{name: main, resources: {limits: {nvidia.com/gpu: "8"}}}]}
