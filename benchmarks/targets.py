"""What the project sets out to reach, and how the saved figures stand against that."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.figures import Figures, duration, print_heading, print_row, rounded
from benchmarks.lone_pods import LONE_CASES

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def _times(ratio: float) -> str:
    return f"{rounded(ratio)} times"


def _percent(number: float) -> str:
    return f"{number:.1f}%"


def _count(number: float) -> str:
    return f"{number:,.0f}"


def _mib(number: float) -> str:
    return f"{number:,.0f} MiB"


@dataclass(frozen=True)
class Target:
    case: str
    figure: str  # the name of a saved figure, or two with " over " between
    comparison: str
    bound: float
    in_words: Callable[[float], str] = duration

    def value(self, figures: Figures) -> float | None:
        above, _, below = self.figure.partition(" over ")
        with suppress(KeyError):
            return figures[above] / (figures[below] if below else 1)
        return None


def _decisions() -> Iterator[Target]:
    for case, ours, theirs, bound in (
        ("plain", "plain", "plain", 200),
        ("anti-affinity", "anti-affinity", "anti-affinity", 200),
        ("no two alike", "unlike", "unlike", 10),
        ("no two alike, anti-affinity", "unlike-anti-affinity", "anti-affinity", 10),
        *((f"lone pods, no two alike ({name})", f"lone-{name}", "unlike", 20) for name in LONE_CASES),
    ):
        figure = f"live_binds/{theirs}/kube-scheduler/decide_per_pod over decisions/{ours}/decide_per_pod"
        yield Target(f"decide, {case}: speed against kube-scheduler", figure, "at least", bound, _times)


def _rates(workload: str, peer: str) -> str:
    return f"live_binds/{workload}/gangline/rate over live_binds/{workload}/{peer}/rate"


def _growth(large: str, small: str) -> str:
    return f"decisions/{large}/decide over decisions/{small}/decide"


def _backlog() -> Iterator[Target]:
    for case, name, seconds in (
        ("200 busy nodes", "busy-200", 0.7),
        ("200 busy nodes with reserves", "busy-200-reserves", 1),
        ("500 busy nodes", "busy-500", 2),
        ("2,000 busy nodes", "busy-2000", 10),
    ):
        yield Target(f"a backlog on {case}: the slowest seed", f"backlog/{name}/slowest", "under", seconds)
        yield Target("... gangs whose search budget is spent", f"backlog/{name}/budget_spent", "at most", 1, _percent)
        if name == "busy-200":
            yield Target("... quota met", f"backlog/{name}/quota_met", "at least", 93, _percent)
    for nodes in (200, 500, 2000):
        ratio = f"backlog/busy-{nodes}-models/median over backlog/busy-{nodes}/median"
        yield Target(f"quotas by model on {nodes:,} busy nodes: against none", ratio, "at most", 1.5, _times)
    yield Target("refuse 600 hopeless gangs", "backlog/hopeless/slowest", "under", 1)
    yield Target("10,000 pods of jobs that share no node", "backlog/exclusive/slowest", "under", 10)
    yield Target("... their peak memory", "backlog/exclusive/peak_mib", "under", 400, _mib)
    growth = "backlog/exclusive/slowest over backlog/exclusive-tenth/slowest"
    yield Target("... their cost against a tenth of them", growth, "under", 15, _times)


def _churn() -> Iterator[Target]:
    yield Target("churn: preemptors that lose their room", "churn/small/percent_lost_room", "at most", 1, _percent)
    yield Target("... to a gang with no right, or a cheaper victim", "churn/small/wrongly", "at most", 0, _count)
    yield Target("churn on 2,000 nodes: the median pass", "churn/large/median", "under", 0.02)
    yield Target("... the 99th percentile", "churn/large/p99", "under", 0.5)


def _live_busy() -> Iterator[Target]:
    yield Target("live on 200 busy nodes: the first bind", "live_busy/start/first_bind", "under", 1.3)
    yield Target("live beside 600 hopeless gangs: the longest bind", "live_busy/hopeless/longest", "under", 1)
    yield Target("... failed health checks", "live_busy/hopeless/failed_checks", "at most", 0, _count)
    for case, what in (("claims", "2,000 different claims"), ("selectors", "1,000 selectors of the same pods")):
        yield Target(f"live beside {what}: the longest bind", f"live_busy/{case}/longest", "under", 1)
    yield Target("live churn on 500 busy nodes: a bind, 99th percentile", "live_busy/churn/p99", "under", 1)
    yield Target("... failed health checks", "live_busy/churn/failed_checks", "at most", 0, _count)
    yield Target("... memory at the end, against half time", "live_busy/churn/growth", "at most", 1.05, _times)


def _devices() -> Iterator[Target]:
    rate = "devices/gangline/rate over devices/kube-scheduler/rate"
    yield Target("live binds with claims: against kube-scheduler", rate, "at least", 3, _times)
    for case, name in (("gangs", "small"), ("lone pods", "small-lone")):
        speed = f"devices/kube-scheduler/decide_per_pod over devices/{name}/decide_per_pod"
        yield Target(f"... speed of deciding, for {case}", speed, "at least", 50, _times)
    yield Target("load 40,000 devices and place 10,000 claims", "devices/large/process", "under", 10)
    yield Target("... the peak memory", "devices/large/peak_mib", "under", 1024, _mib)


def _lost_work() -> Iterator[Target]:
    for what, name, most in (
        ("mean wait", "wait", 1.05),
        ("slowdown", "slowdown", 0.6),
        ("longest wait", "longest", 2),
    ):
        figure, in_words = f"lost_work/default/{name}_ratio", "{:.2f} times".format
        yield Target(f"GPU traces: {what} against whatever fits", figure, "at most", most, in_words)
    for case, patience, percent in (("by default", "default", 2), ("with `reclaimPatience: 4h`", "4h", 1)):
        figure, in_words = f"lost_work/{patience}/percent_lost", "{:.2f}%".format
        yield Target(f"GPU traces, {case}: GPU-hours lost", figure, "at most", percent, in_words)
        yield Target("... the slowest replay", f"lost_work/{patience}/seconds", "under", 30)


TARGETS = (
    *_decisions(),
    Target(
        "... mixed: their cost against a tenth of them", _growth("lone-mixed", "lone-mixed-tenth"), "under", 20, _times
    ),
    Target(
        "live binds, anti-affinity: against kube-scheduler",
        _rates("anti-affinity", "kube-scheduler"),
        "at least",
        8,
        _times,
    ),
    Target("live binds, plain: against the bare client", _rates("plain", "bare-client"), "at least", 0.75, _times),
    Target(
        "... with anti-affinity",
        "live_binds/anti-affinity/gangline/rate over live_binds/plain/bare-client/rate",
        "at least",
        0.7,
        _times,
    ),
    *_devices(),
    *_live_busy(),
    Target("a gang of 10,000 on 100,000 nodes", "decisions/huge-gang/decide", "under", 1),
    Target("... its peak memory", "decisions/huge-gang/peak_mib", "under", 1024, _mib),
    Target("... its cost against a tenth of it", _growth("huge-gang", "huge-gang-tenth"), "under", 15, _times),
    Target("reclaim 4,000 victims for a gang of 500", "decisions/reclaim/decide", "under", 0.5),
    Target("... the cost of ten times that", _growth("reclaim-tenfold", "reclaim"), "under", 15, _times),
    Target("4,000 jobs each reclaim", "decisions/many-reclaims/decide", "under", 2),
    Target("refuse a gang that is one GPU short", "decisions/one-short/decide", "under", 0.05),
    Target("one new pod beside 10,000 parked ones", "new_pod/young/median", "under", 0.005),
    Target("... that are old enough to reserve", "new_pod/reserving/median", "under", 0.005),
    *_backlog(),
    *_churn(),
    # After this long a kubelet's probe gives up by default, and a leader stops writing.
    Target("during a big reclaim: the slowest health check", "responsiveness/longest_health_check", "under", 1),
    Target("... the longest gap between renewals of the lease", "responsiveness/longest_lease_gap", "under", 10),
    Target("Alibaba's trace: GPUs in use", "packing/original/gangline/percent", "at least", 99.3, _percent),
    Target("... multi-GPU tasks placed", "packing/original/gangline/multi_gpu", "at least", 60, _count),
    Target("the KTH log: slowdown against EASY", "backfill/1/slowdown", "under", 0.85, "{:.2f} times".format),
    Target("... the longest wait against EASY", "backfill/1/longest", "under", 1.25, "{:.2f} times".format),
    Target("... the time to replay it", "backfill/1/seconds", "under", 120),
    Target(
        "... with no runtimes: slowdown against whatever fits",
        "backfill/undeclared/1/slowdown",
        "at most",
        1,
        "{:.2f} times".format,
    ),
    Target("... the longest wait against that", "backfill/undeclared/1/longest", "at most", 0.5, "{:.2f} times".format),
    *_lost_work(),
    Target("the page on 5,000 nodes and a million runs: the slowest view", "page/slowest_view", "under", 1),
    Target(
        "... the scheduler's CPU for a pass, against none", "page/beside/cpu over page/after/cpu", "under", 1.1, _times
    ),
)


def print_targets(figures: Figures) -> None:
    print_heading("Case", "Figure", "Target", "Met")
    for target in TARGETS:
        value, goal = target.value(figures), f"{target.comparison} {target.in_words(target.bound)}"
        if value is None:
            print_row(target.case, "not measured", goal, "")
        else:
            is_met = _COMPARISONS[target.comparison](value, target.bound)
            print_row(target.case, target.in_words(value), goal, "yes" if is_met else "**no**")
