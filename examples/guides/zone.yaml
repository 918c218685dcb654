# A gang of 32 GPUs that must stay in one zone.
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        gangline.dev/min-members: all
        gangline.dev/topology-required: topology.kubernetes.io/zone
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
