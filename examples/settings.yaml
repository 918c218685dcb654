# For --config. Every key is optional; docs/settings.md has the defaults.
topology: [rack, topology.kubernetes.io/zone]
gpuResources: [nvidia.com/gpu, amd.com/gpu]
searchBudget: 5000
stuckAfter: 5m
repairTimeout: 5m
hardDisruptionBudgets: false
budgetGrace: 10m
reclaimPatience: 0s
pauseEvictions: false
maxEvictionsPerMinute: 500
evictionDelay: 0s
reserveAfter: 10m
reserveHorizon: 12h
volumeTimeout: 10m
resyncEvery: 5m
stallAfter: 2m
workloads:  # docs/workloads.md describes a row
  - name: SparkApplication
    pods: [sparkoperator.k8s.io/app-name]
    owner: labels['sparkoperator.k8s.io/app-name']
    role: labels['spark-role']
    kinds: [{kind: SparkApplication, apiVersion: sparkoperator.k8s.io/v1beta2, plural: sparkapplications}]
    parts:
      - {role: "'driver'", template: spec.driver.template}
      - {role: "'executor'", count: spec.executor.instances, template: spec.executor.template, afterReady: "'driver'"}
    labels: {sparkoperator.k8s.io/app-name: name, spark-role: role}
