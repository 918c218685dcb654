# An Indexed Job that runs as a gang: its four pods start together, or none does.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        gangline.dev/min-members: "4"
        sandbox.gangline.dev/run-for: 2m  # only the sandbox reads this
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "120"]
          resources:
            limits: {nvidia.com/gpu: "4", cpu: "8", memory: 32Gi}
