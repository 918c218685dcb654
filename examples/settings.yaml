# For --config. Every key is optional; docs/reference/settings.md has the defaults.
topology: [rack, topology.kubernetes.io/zone]
gpuResources: [nvidia.com/gpu, amd.com/gpu]
gpuModelLabel: nvidia.com/gpu.product
gpuModels: {NVIDIA-H100-80GB-HBM3: H100, NVIDIA-A100-SXM4-80GB: A100, NVIDIA-L4: L4}
searchBudget: 5000
stuckAfter: 5m
repairTimeout: 5m
hardDisruptionBudgets: false
budgetGrace: 10m
reclaimPatience: 0s
pauseEvictions: false
maxEvictionsPerMinute: 500
evictionDelay: null  # 0s, or 3m where the cluster grows
clusterGrows: null  # true if an autoscaler is found
userKeys: [hub.jupyter.org/username]
order: learnt
reserveAfter: 10m
reserveHorizon: 12h
volumeTimeout: 10m
resyncEvery: 5m
stallAfter: 2m
workloads:  # docs/reference/workload-rows.md describes a row
  - name: DaskCluster
    pods: ["dask.org/cluster-name, dask.org/component in (scheduler, worker)"]  # not a DaskJob's runner
    owner: labels['dask.org/cluster-name']
    role: labels['dask.org/component']
    kinds: [{kind: DaskCluster, apiVersion: kubernetes.dask.org/v1, plural: daskclusters}]
    parts:
      - {role: "'scheduler'", template: spec.scheduler}
      - {role: "'worker'", count: "first(spec.worker.replicas, 1)", template: spec.worker}
    labels: {dask.org/cluster-name: name, dask.org/component: role}
