# For examples/devices: the last GPU of every node is taken out of service.
#
#   gangline explain pretrain -f examples/devices --with examples/broken-gpu.yaml
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: broken}
spec:
  deviceSelector: {driver: gpu.nvidia.com, device: gpu-3}
  taint: {key: example.com/broken, effect: NoSchedule}
