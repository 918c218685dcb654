"""Compares a dry run's plans with what the cluster's real scheduler does."""

from collections import Counter
from collections.abc import Callable

from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.live.cache import Cache
from gangline.live.decision_log import DecisionLog
from gangline.live.logs import log
from gangline.live.metrics import DISAGREEMENTS
from gangline.model.plans import Plan
from gangline.model.pods import GangId, Pod
from gangline.render.causes import causes_in_words
from gangline.render.messages import counted, message

_PATIENCE_SECONDS = 10  # the real scheduler gets this long to do what we would
_BETWEEN_EXTRA_PASSES_SECONDS = 0.05
_EVICTED_BY_A_SCHEDULER = "PreemptionByScheduler"


class Comparison:
    """Logs and counts disagreements with the real scheduler, once for each gang and kind of disagreement."""

    def __init__(self, cache: Cache, decisions: DecisionLog, catch_up: Callable[[], None]) -> None:
        """Takes `catch_up`, which runs an extra pass when the last plan is out of date."""
        self._cache, self._decisions, self._catch_up = cache, decisions, catch_up
        self._nodes: dict[GangId, set[str]] = {}  # where we would bind or nominate
        self._victims: set[str] = set()
        self._expected: dict[tuple[str, GangId], tuple[float, str]] = {}  # since when, and in words
        self._logged: set[tuple[str, GangId]] = set()
        self._next_extra_pass = 0.0
        self._totals: Counter[str] = Counter()

    def record(self, plan: Plan) -> None:
        """Notes what the plan would do, and since when the real scheduler has left each such thing undone."""
        self._nodes = {}
        for placement in plan.binds:
            self._nodes.setdefault(placement.pod.membership.gang, set()).add(placement.node)
        self._victims = {eviction.pod.key for eviction in plan.evictions}
        expected = {("would-start", gang): "it waits, and we would bind it" for gang in self._nodes}
        for preemptor, pods in Counter(eviction.preemptor for eviction in plan.evictions).items():
            expected["would-evict", preemptor] = f"it waits, and we would evict {counted(pods, 'pod')} for it"
        for key, gang in self._cache.engine.incomplete_gangs.items():
            if gang.schedulable or gang.blocked:
                expected["in-part", key] = (
                    f"it holds nodes for {counted(len(gang.running), 'member')}, and lacks {gang.missing.total}"
                )
        now = clock.monotonic()
        self._expected = {key: (self._expected.get(key, (now, ""))[0], text) for key, text in expected.items()}

    def review(self) -> None:
        """Reports what the real scheduler has left undone for too long."""
        for (kind, gang), (since, text) in self._expected.items():
            if clock.monotonic() - since >= _PATIENCE_SECONDS:
                self._disagree(kind, gang, text)
        self._logged = {(kind, gang) for kind, gang in self._logged if gang in self._cache.engine.gangs}

    def log_totals(self) -> None:
        log.info("disagreements", total=self._totals.total(), **dict(sorted(self._totals.items())))

    def before_pod(self, pod: Pod, source: wire.Pod) -> None:
        """Checks a bind or eviction by the real scheduler. It must see the pod before the cache is updated."""
        known = self._cache.engine.pod_as_given(pod.key)
        if known is None or known.uid != pod.uid or self._cache.out_of_sync:
            return
        if known.waits and pod.node:
            self._check_bind(pod.key, pod.node)
        elif pod.disrupted and not known.disrupted and known.deleted is None:
            disruption = source.status.condition("DisruptionTarget")
            if disruption and disruption.reason == _EVICTED_BY_A_SCHEDULER:
                self._check_eviction(pod)

    def _check_bind(self, key: str, node: str) -> None:
        engine = self._cache.engine
        if engine.is_outside_the_pool(node) or not engine.node(node):
            return
        pod = engine.pods[key]  # this regroups the gangs that have changed, which binds outside the pool must not cost
        gang = pod.membership.gang
        if not pod.blocker and (causes := engine.causes_against(pod, node)):
            self._disagree("infeasible", gang, f"{pod.key} was bound to {node} in spite of {causes_in_words(causes)}")
        elif ("would-wait", gang) in self._logged or (gang not in self._nodes and not self._is_up_to_date()):
            return
        elif gang in self._nodes:
            if node not in self._nodes[gang]:
                self._disagree("other-node", gang, f"{pod.key} was bound to {node}, where we would put no member")
        elif entry := next((entry for entry in self._decisions.waiting.get(gang, ()) if pod in entry.pods), None):
            self._disagree("would-wait", gang, f"it was bound, and we would have it wait: {message(entry.reason)}")

    def _check_eviction(self, pod: Pod) -> None:
        if pod.key not in self._victims and self._is_up_to_date() and pod.key not in self._victims:
            self._disagree("would-keep", pod.membership.gang, f"{pod.key} was evicted, and we would not evict it")

    def _is_up_to_date(self) -> bool:
        """Whether the last plan reflects every change, after an extra pass if there is time for one.

        An older plan proves nothing. During a burst of changes we skip comparisons so as not to fall behind.
        """
        if self._cache.changed.is_set() and (started := clock.monotonic()) >= self._next_extra_pass:
            self._catch_up()
            self._next_extra_pass = clock.monotonic() + max(clock.monotonic() - started, _BETWEEN_EXTRA_PASSES_SECONDS)
        return not self._cache.changed.is_set()

    def _disagree(self, kind: str, gang: GangId, text: str) -> None:
        if (kind, gang) not in self._logged:
            self._logged.add((kind, gang))
            self._totals[kind] += 1
            DISAGREEMENTS.labels(kind).inc()
            log.info("disagreement", kind=kind, gang=str(gang), message=text)
