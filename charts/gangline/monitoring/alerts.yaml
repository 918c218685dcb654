# The PrometheusRule's alerts. RELEASE stands for the matchers that select one release's series.
GanglineNoLeader:
  severity: critical
  for: 2m
  expr: absent(gangline_leader{RELEASE} == 1)
  summary: No replica leads, or none can be scraped. Without a leader no pod is scheduled.
GanglineSeveralLeaders:
  severity: critical
  for: 2m
  expr: sum(gangline_leader{RELEASE}) > 1
  summary: "{{ $value }} replicas lead at once, and may give the same room away twice."
GanglineOutOfSync:
  severity: critical
  for: 5m
  expr: gangline_in_sync{RELEASE} == 0
  summary: "{{ $labels.pod }} cannot read or watch the cluster, and schedules nothing until it can."
GanglineSettingsInvalid:
  severity: warning
  for: 5m
  expr: min(gangline_settings_valid{RELEASE}) == 0
  summary: The settings file is invalid, so a replica that restarts will not come up.
GanglineSlowPasses:
  severity: warning
  for: 15m
  expr: histogram_quantile(0.9, sum by (le) (rate(gangline_pass_seconds_bucket{RELEASE}[10m]))) > 5
  summary: One pass in ten takes {{ $value | humanizeDuration }} or longer.
GanglineApiErrors:
  severity: warning
  for: 15m
  expr: sum by (code) (rate(gangline_api_errors_total{RELEASE, code=~"0|401|403|429|5.."}[5m])) > 0.05
  summary: Requests to the API server keep failing with code {{ $labels.code }} (0 means no answer).
GanglineBindsFailing:
  severity: warning
  for: 15m
  expr: sum by (cause) (rate(gangline_bind_failures_total{RELEASE}[10m])) > 0
  summary: Binds keep failing, with the cause "{{ $labels.cause }}".
GanglineQueueFault:
  severity: warning
  for: 15m
  expr: max by (queue) (gangline_queue_faults{RELEASE}) > 0
  summary: The definition of queue {{ $labels.queue }} has a fault, which `gangline queues` names.
GanglineQueueStarved:
  severity: warning
  for: 30m
  # Demand also counts an idle reserve, so pods must be waiting as well.
  expr: >-
    max by (queue, resource) (gangline_queue_use{RELEASE})
    < max by (queue, resource) (gangline_queue_demand{RELEASE} <= gangline_queue_quota{RELEASE})
    and on (queue) gangline_waiting_pods{RELEASE, reason="Unschedulable"} > 0
  summary: Queue {{ $labels.queue }} wants no more {{ $labels.resource }} than its quota, yet its pods wait for room.
GanglineLongWait:
  severity: info
  for: 15m
  expr: max by (queue) (gangline_longest_wait_seconds{RELEASE}) > 24 * 3600
  summary: Work in queue {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.
GanglineGpusStalled:
  severity: warning
  for: 30m
  expr: max by (queue, cause) (gangline_stalled_gpus{RELEASE}) > 0
  summary: "{{ $value }} GPUs of queue {{ $labels.queue }} are held by gangs with {{ $labels.cause }} members."
GanglineEvictionLoop:
  severity: warning
  expr: max(gangline_braked_gangs{RELEASE}) > 0
  summary: "{{ $value }} gangs kept evicting each other, so nobody is evicted for them for now."
GanglineEvictionsPaused:
  severity: warning
  for: 30m
  expr: max(gangline_evictions_paused{RELEASE}) > 0
  summary: Evictions are paused, so queues cannot take their share back.
GanglineNodesShunned:
  severity: warning
  for: 15m
  expr: max(gangline_shunned_nodes{RELEASE}) > 0
  summary: "{{ $value }} nodes keep failing pods, and rest or are tried last."
GanglineStateRepaired:
  severity: warning
  expr: sum by (kind) (increase(gangline_repairs_total{RELEASE}[1h])) > 0
  summary: gangline found an error of the kind "{{ $labels.kind }}" in its own state, and repaired it.
GanglineClockSkew:
  severity: warning
  for: 15m
  expr: max(abs(gangline_clock_skew_seconds{RELEASE})) >= 5
  summary: A replica's clock differs from the API server's by {{ $value | humanizeDuration }}.
