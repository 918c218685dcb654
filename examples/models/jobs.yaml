# A job of each team. Those that select no model go where their team has quota. One asks for H100s that it may not have.
---
apiVersion: batch/v1
kind: Job
metadata: {name: llm}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {gangline.dev/queue: pretrain, gangline.dev/gang: llm}
      annotations: {gangline.dev/min-members: "3"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: H100}
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: adapter}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {gangline.dev/queue: finetune, gangline.dev/gang: adapter}
      annotations: {gangline.dev/min-members: "2"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: detector}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {gangline.dev/queue: vision, gangline.dev/gang: detector}
      annotations: {gangline.dev/min-members: "2"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: transcriber}
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      labels: {gangline.dev/queue: speech, gangline.dev/gang: transcriber}
      annotations: {gangline.dev/min-members: "1"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: A100}
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: reranker}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {gangline.dev/queue: serving, gangline.dev/gang: reranker}
      annotations: {gangline.dev/min-members: "2"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 2}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: scratch}
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      labels: {gangline.dev/queue: notebooks, gangline.dev/gang: scratch}
      annotations: {gangline.dev/min-members: "1"}
    spec:
      schedulerName: gangline
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: H100}
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}]
