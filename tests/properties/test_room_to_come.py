"""Clusters with booting nodes, and with pods that take long to stop."""

from collections import Counter
from random import Random

from gangline.model.reasons import Unschedulable
from tests.properties.seeds import for_seeds
from tests.properties.worlds import growing
from tests.support.planning import Planned


@for_seeds(BOOTING=0.1, SLOW_POD=0.02, evicts=0.05)
def test_holds_pass_the_audit_and_match_the_reference(seed):
    planned = Planned(growing(seed), eviction_delay=Random(seed).choice([0, 0, 75]))
    holds = (why.hold for why in planned.why.values() if isinstance(why, Unschedulable))
    return Counter(hold.kind.name for hold in holds if hold) + Counter(evicts=len(planned.evicted))
