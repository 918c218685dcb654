"""Which PodDisruptionBudgets a plan breaks. It must name them, and `eviction_rights` judges those who break them."""

from collections.abc import Iterable, Sequence

from gangline.model.plans import Eviction
from gangline.model.pods import Pod
from tests.oracle import FOR_NOBODY, require
from tests.oracle.cluster import Cluster
from tests.oracle.filters import matches


def broken_budgets(cluster: Cluster, evicted: Sequence[Pod]) -> Iterable[tuple[str, set[str], int]]:
    """Each budget that evicting these pods would break, the pods that it covers, and how many of them may go."""
    for budget in cluster.budgets:
        covered = {
            pod.key
            for pod in evicted
            if pod.namespace == budget.namespace
            and matches(budget.pods, pod.labels)
            and pod.name not in budget.disrupted
        }
        if len(covered) > (allowed := max(budget.allowed, 0)):
            yield budget.key, covered, allowed


def check_budgets(cluster: Cluster, evictions: Sequence[Eviction]) -> None:
    named = {eviction.pod.key: eviction.breaks_budget for eviction in evictions if eviction.breaks_budget}
    for eviction in evictions:
        is_incomplete = eviction.reason in FOR_NOBODY
        require(not (is_incomplete and eviction.breaks_budget), "an incomplete gang breaks no disruption budget")
    rightly = set()
    for key, covered, allowed in broken_budgets(cluster, [eviction.pod for eviction in evictions]):
        require(not cluster.settings.hard_disruption_budgets, f"the hard disruption budget {key} is broken")
        require(len(covered - named.keys()) <= allowed, f"the disruption budget {key} is broken, and not named")
        rightly |= {pod for pod in covered if named.get(pod) == key}
    for pod in named.keys() - rightly:
        require(False, f"{pod} does not break the disruption budget {named[pod]}")
