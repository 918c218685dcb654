# A claim that waits for its first consumer, and one local volume for it, on n2.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: nvme-of-n2}
spec:
  storageClassName: local
  capacity: {storage: 2Ti}
  accessModes: [ReadWriteOnce]
  local: {path: /mnt/nvme}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n2]}]}]
status: {phase: Available}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scratch}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Ti}}
---
apiVersion: v1
kind: Pod
metadata:
  name: prepare
  creationTimestamp: "2026-06-01T11:59:00Z"
spec:
  schedulerName: gangline
  volumes: [{name: scratch, persistentVolumeClaim: {claimName: scratch}}]
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]
