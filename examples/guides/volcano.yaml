# A Queue of Volcano's, for `gangline convert`.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  deserved: {nvidia.com/gpu: 8}
  capability: {nvidia.com/gpu: 16}
  reclaimable: true
