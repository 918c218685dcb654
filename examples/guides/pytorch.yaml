# A PyTorchJob of four pods. All that it needs of gangline is the name.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: bert}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          schedulerName: gangline
          containers: [{name: pytorch, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
    Worker:
      replicas: 3
      template:
        spec:
          schedulerName: gangline
          containers: [{name: pytorch, image: trainer, resources: {limits: {nvidia.com/gpu: "4"}}}]
