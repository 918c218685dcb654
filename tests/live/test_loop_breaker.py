from gangline.live.loop_breaker import WINDOW_SECONDS, LoopBreaker
from gangline.model.plans import Eviction, EvictionReason
from tests.support.builders import pod
from tests.support.planning import read


def trips(*pairs, seconds_apart=1):
    """Each pair is a preemptor's and a victim's controller. Tells which evictions trip the breaker."""
    breaker, verdicts = LoopBreaker(), []
    for step, names in enumerate(pairs):
        preemptor, victim = (read(pod(f"{name}-{step}", owner=("ReplicaSet", name))) for name in names)
        eviction = Eviction(victim, preemptor.membership.gang, EvictionReason.PREEMPTED)
        verdicts.append(breaker.record(preemptor, [eviction], step * seconds_apart))
    return [step for step, verdict in enumerate(verdicts) if verdict]


def test_only_repeated_exchanges_within_the_window_trip_the_breaker():
    assert trips("ab", "ba", "ab", "ba") == [3]
    assert trips(*["ab", "bc", "ca"] * 2) == [5]
    assert trips("ab", "ab", "ba", "ba") == []
    assert trips("ab", "ba", "ab", "ba", seconds_apart=WINDOW_SECONDS / 2) == []
