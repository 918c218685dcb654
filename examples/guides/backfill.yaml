# At noon on 2026-06-01, `large` waits for a whole node, and n1 frees in an hour. Only `short` would be gone by then.
apiVersion: v1
kind: Pod
metadata:
  name: first
  creationTimestamp: "2026-06-01T11:00:00Z"
  annotations: {gangline.dev/max-runtime: 2h}
spec:
  schedulerName: gangline
  nodeName: n1
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: second
  creationTimestamp: "2026-06-01T11:00:00Z"
  annotations: {gangline.dev/max-runtime: 9h}
spec:
  schedulerName: gangline
  nodeName: n2
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: large
  creationTimestamp: "2026-06-01T11:30:00Z"
  annotations: {gangline.dev/max-runtime: 3h}
spec:
  schedulerName: gangline
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: long
  creationTimestamp: "2026-06-01T11:58:00Z"
  annotations: {gangline.dev/max-runtime: 5h}
spec:
  schedulerName: gangline
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "2"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: short
  creationTimestamp: "2026-06-01T11:59:00Z"
  annotations: {gangline.dev/max-runtime: 30m}
spec:
  schedulerName: gangline
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "2"}}}]
