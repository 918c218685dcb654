# A Job of 16 GPUs that runs until it is deleted.
apiVersion: batch/v1
kind: Job
metadata: {name: sweep}
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {gangline.dev/min-members: all}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}]
