# Two teams with 8 GPUs each. At noon on 2026-06-01, speech uses all 16, and vision has just asked for its own.
apiVersion: gangline.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  quota: {nvidia.com/gpu: 8}
---
apiVersion: gangline.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  quota: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Pod
metadata:
  name: old
  creationTimestamp: "2026-06-01T02:00:00Z"
  labels: {gangline.dev/queue: speech}
  annotations: {gangline.dev/user: ada}
spec:
  schedulerName: gangline
  nodeName: n1
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: new
  creationTimestamp: "2026-06-01T11:00:00Z"
  labels: {gangline.dev/queue: speech}
  annotations: {gangline.dev/user: bo}
spec:
  schedulerName: gangline
  nodeName: n2
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: train
  creationTimestamp: "2026-06-01T11:59:00Z"
  labels: {gangline.dev/queue: vision}
  annotations: {gangline.dev/user: cy}
spec:
  schedulerName: gangline
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
