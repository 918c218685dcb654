# An ElasticQuota, for `gangline convert`.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: quota, namespace: vision}
spec:
  min: {nvidia.com/gpu: 8}
  max: {nvidia.com/gpu: 16}
