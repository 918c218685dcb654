# Four nodes whose GPUs come through NVIDIA's DRA driver, in two NVLink cliques. Each card can be shared by its memory.
#
#   gangline plan -f examples/devices
#
# On a real cluster the driver makes the DeviceClasses and ResourceSlices.
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: node-0, labels: {kubernetes.io/hostname: node-0, nvidia.com/gpu.clique: rack.1}}
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110"}
  - {<<: *node, metadata: {name: node-1, labels: {kubernetes.io/hostname: node-1, nvidia.com/gpu.clique: rack.2}}}
  - {<<: *node, metadata: {name: node-2, labels: {kubernetes.io/hostname: node-2, nvidia.com/gpu.clique: rack.1}}}
  - {<<: *node, metadata: {name: node-3, labels: {kubernetes.io/hostname: node-3, nvidia.com/gpu.clique: rack.2}}}

  - apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata: {name: gpu.nvidia.com}
    spec:
      extendedResourceName: nvidia.com/gpu
      selectors:
        - cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}
  - apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata: {name: compute-domain-default-channel.nvidia.com}
    spec:
      selectors:
        - cel: {expression: "device.driver == 'compute-domain.nvidia.com'"}

  - &slice
    apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: node-0-gpus}
    spec: &gpus
      driver: gpu.nvidia.com
      nodeName: node-0
      pool: &pool0 {name: node-0, generation: 1, resourceSliceCount: 1}
      devices:
        - &card
          name: gpu-0
          allowMultipleAllocations: true
          attributes: {type: {string: gpu}, productName: {string: NVIDIA GB200}}
          capacity: {memory: {value: 192Gi}}
        - {<<: *card, name: gpu-1}
        - {<<: *card, name: gpu-2}
        - {<<: *card, name: gpu-3}
  - {<<: *slice, metadata: {name: node-1-gpus}, spec: {<<: *gpus, nodeName: node-1, pool: &pool1 {<<: *pool0, name: node-1}}}
  - {<<: *slice, metadata: {name: node-2-gpus}, spec: {<<: *gpus, nodeName: node-2, pool: &pool2 {<<: *pool0, name: node-2}}}
  - {<<: *slice, metadata: {name: node-3-gpus}, spec: {<<: *gpus, nodeName: node-3, pool: &pool3 {<<: *pool0, name: node-3}}}

  - <<: *slice
    metadata: {name: node-0-channels}
    spec: &channels {driver: compute-domain.nvidia.com, nodeName: node-0, pool: *pool0, devices: [{name: channel-0}]}
  - {<<: *slice, metadata: {name: node-1-channels}, spec: {<<: *channels, nodeName: node-1, pool: *pool1}}
  - {<<: *slice, metadata: {name: node-2-channels}, spec: {<<: *channels, nodeName: node-2, pool: *pool2}}
  - {<<: *slice, metadata: {name: node-3-channels}, spec: {<<: *channels, nodeName: node-3, pool: *pool3}}
