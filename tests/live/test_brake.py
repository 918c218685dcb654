from gangline.live.brake import WINDOW_SECONDS, Brake
from gangline.model.plans import Eviction, EvictionReason
from tests.support.builders import pod
from tests.support.planning import read


def brakes(*pairs, seconds_apart=1):
    """Each pair is a taker's and a victim's controller. Tells which evictions set the brake."""
    brake, verdicts = Brake(), []
    for step, names in enumerate(pairs):
        taker, victim = (read(pod(f"{name}-{step}", owner=("ReplicaSet", name))) for name in names)
        eviction = Eviction(victim, taker.membership.gang, EvictionReason.PREEMPTED)
        verdicts.append(brake.record(taker, [eviction], step * seconds_apart))
    return [step for step, verdict in enumerate(verdicts) if verdict]


def test_only_repeated_exchanges_within_the_window_set_the_brake():
    assert brakes("ab", "ba", "ab", "ba") == [3]
    assert brakes(*["ab", "bc", "ca"] * 2) == [5]
    assert brakes("ab", "ab", "ba", "ba") == []
    assert brakes("ab", "ba", "ab", "ba", seconds_apart=WINDOW_SECONDS / 2) == []
