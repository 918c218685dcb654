# Two gangs that must each stay in one rack. A rack of nodes.yaml holds the smaller one only.
apiVersion: batch/v1
kind: Job
metadata: {name: large}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        gangline.dev/min-members: all
        gangline.dev/topology-required: rack
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: small}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        gangline.dev/min-members: all
        gangline.dev/topology-required: rack
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
