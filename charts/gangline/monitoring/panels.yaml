# The dashboard's panels. Each query is under its legend. RELEASE stands for the matchers that select one release's
# series, and QUEUES for those and the chosen queues.
- title: Queues
  panels:
    - title: Use and quota of $resource
      queries:
        "{{queue}} use": max by (queue) (gangline_queue_use{QUEUES, resource="$resource"})
        "{{queue}} quota": max by (queue) (gangline_queue_quota{QUEUES, resource="$resource"})
    - title: Demand and fair share of $resource
      queries:
        "{{queue}} demand": max by (queue) (gangline_queue_demand{QUEUES, resource="$resource"})
        "{{queue}} fair share": max by (queue) (gangline_queue_fair_share{QUEUES, resource="$resource"})
    - title: Use of each GPU model
      queries:
        "{{queue}} {{resource}}": max by (queue, resource) (gangline_queue_use{QUEUES, resource=~".+@.+"}) > 0
    - title: GPU-hours in the last day
      queries:
        "{{queue}}": sum by (queue) (increase(gangline_gpu_seconds_total{QUEUES}[1d])) / 3600
- title: Waiting
  panels:
    - title: Waiting pods
      queries:
        "{{reason}}": sum by (reason) (gangline_waiting_pods{QUEUES})
    - title: Wait before starting, 90th percentile
      unit: s
      queries:
        "{{queue}}": histogram_quantile(0.9, sum by (queue, le) (rate(gangline_wait_seconds_bucket{QUEUES}[1h])))
    - title: Longest wait
      unit: s
      queries:
        "{{queue}}": max by (queue) (gangline_longest_wait_seconds{QUEUES})
- title: Waste
  panels:
    - title: Pods evicted in the last hour
      queries:
        "{{queue}} {{reason}}": sum by (queue, reason) (increase(gangline_evictions_total{QUEUES}[1h]))
    - title: GPU-hours lost to evictions in the last day
      queries:
        "{{queue}}": sum by (queue) (increase(gangline_lost_gpu_seconds_total{QUEUES}[1d])) / 3600
    - title: Stalled GPUs
      queries:
        "{{queue}} {{cause}}": max by (queue, cause) (gangline_stalled_gpus{QUEUES})
- title: Scheduler
  panels:
    - title: Replicas
      queries:
        leading: sum(gangline_leader{RELEASE})
        in sync: sum(gangline_in_sync{RELEASE})
        with valid settings: sum(gangline_settings_valid{RELEASE})
    - title: Time to decide a pass
      unit: s
      queries:
        median: histogram_quantile(0.5, sum by (le) (rate(gangline_pass_seconds_bucket{RELEASE}[$__rate_interval])))
        99th: histogram_quantile(0.99, sum by (le) (rate(gangline_pass_seconds_bucket{RELEASE}[$__rate_interval])))
    - title: Binds
      unit: ops
      queries:
        bound: sum(rate(gangline_binds_total{RELEASE}[$__rate_interval]))
        "failed: {{cause}}": sum by (cause) (rate(gangline_bind_failures_total{RELEASE}[$__rate_interval]))
    - title: Failed requests to the API server
      unit: reqps
      queries:
        "{{code}}": sum by (code) (rate(gangline_api_errors_total{RELEASE}[$__rate_interval]))
    - title: GPUs and the autoscaler
      queries:
        "asked for: {{queue}}": max by (queue) (gangline_requested_gpus{QUEUES})
        idle for gangs: max(gangline_gpus_idle_for_gangs{RELEASE})
    - title: Held back
      queries:
        parked gangs: max(gangline_parked_gangs{RELEASE})
        left to the next pass: max(gangline_unreached_gangs{RELEASE})
        braked gangs: max(gangline_braked_gangs{RELEASE})
        shunned nodes: max(gangline_shunned_nodes{RELEASE})
        evictions paused: max(gangline_evictions_paused{RELEASE})
    - title: Faults
      queries:
        "queue {{queue}}": max by (queue) (gangline_queue_faults{QUEUES}) > 0
        "repairs an hour: {{kind}}": sum by (kind) (increase(gangline_repairs_total{RELEASE}[1h]))
        "disagreements an hour: {{kind}}": sum by (kind) (increase(gangline_disagreements_total{RELEASE}[1h]))
