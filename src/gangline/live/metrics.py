"""What `/metrics` serves. No metric has a label per pod, gang or node."""

from prometheus_client import Counter, Gauge, Histogram

PASS_SECONDS = Histogram("gangline_pass_seconds", "Time to decide one pass")
BINDS = Counter("gangline_binds", "Pods bound")
WAITING_PODS = Gauge("gangline_waiting_pods", "Pods that the last pass left waiting", ["reason"])
API_ERRORS = Counter("gangline_api_errors", "Failed requests to the API server; code 0 is no answer", ["code"])
EVICTIONS = Counter("gangline_evictions", "Pods evicted", ["reason"])
BRAKED_GANGS = Gauge("gangline_braked_gangs", "Gangs that may not evict, because they kept evicting each other")
