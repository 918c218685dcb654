# For --config. Every key is optional; docs/settings.md has the defaults.
topology: [rack, topology.kubernetes.io/zone]
gpuResources: [nvidia.com/gpu, amd.com/gpu]
searchBudget: 5000
stuckAfter: 5m
repairTimeout: 5m
hardDisruptionBudgets: false
pauseEvictions: false
maxEvictionsPerMinute: 500
evictionDelay: 0s
volumeTimeout: 10m
resyncEvery: 5m
stallAfter: 2m
