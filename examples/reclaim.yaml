# To add to examples/cluster.yaml: a team with a quota, and a job of theirs. The gangs there are in the queue
# `default`, which has no quota, so all that they use is borrowed.
apiVersion: gangline.dev/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  quota: {nvidia.com/gpu: "16"}
---
apiVersion: v1
kind: Pod
metadata:
  name: detector
  labels: {gangline.dev/queue: vision}
spec:
  schedulerName: gangline
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
