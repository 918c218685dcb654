"""Why nothing can be evicted for a gang: whose quota, which protection, until when."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.placement.fit import big_enough
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.quota.freed import NOTHING_FREED
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.sources import Sources
from gangline.model.pods import Protection
from gangline.model.reasons import Denial, DenialKind


def count_denials(victims: VictimSet, pod_sets: Sequence[PodSet], most_nodes: int | None = None) -> Counter[Denial]:
    """The running pods on the nodes that could take a member, counted by what keeps each where it is.

    With `most_nodes` it looks at so many, evenly spaced by name.
    """
    cluster, own = victims.context.cluster, victims.request.gang.own
    rows = np.flatnonzero(np.any([big_enough(cluster.nodes, each.shape) for each in pod_sets], axis=0))
    if most_nodes and len(rows) > most_nodes:
        rows = rows[np.argsort(cluster.nodes.name_ranks()[rows])][np.arange(most_nodes) * len(rows) // most_nodes]
    by_pod: dict[str, Denial] = {}
    for row in rows.tolist():
        for pod in cluster.residents.get(row, {}).values():
            # Every node has its daemons, and nobody expects room from them.
            is_daemon = pod.policy.protection is Protection.SYSTEM and not cluster.shape_of(pod).gpus
            if not cluster.is_ours(pod) and not is_daemon:
                by_pod[pod.key] = Denial(DenialKind.OTHER_SCHEDULER)
        # A pod that could go as an elastic one is judged as one.
        for victim in sorted(victims.candidates.at(row), key=lambda victim: (victim.is_elastic, victim.name)):
            if victim.is_running and victim.gang and victim.leaf and victim.gang.id != own:
                denial = victims.denial_of(victim) or Denial(DenialKind.NONE, victim.leaf.name)
                by_pod |= {each.pod.key: denial for each in victim.running() if each.row == row}
    counts = Counter(by_pod.values())
    # Work that is young ages pod by pod; the soonest time is the one to tell.
    for young in sorted((denial for denial in counts if denial.kind is DenialKind.MIN_RUNTIME), reverse=True):
        soonest = min(other for other in counts if other.kind is young.kind and other.subject == young.subject)
        if soonest != young:
            counts[soonest] += counts.pop(young)
    return Counter({_with_figures(victims.request, denial): count for denial, count in counts.items()})


def above_its_share(request: QuotaRequest) -> Denial | None:
    """The figures of the gang's own queue, if they alone show that it may evict nobody."""
    sources, leaf = Sources(ReclaimRules(request)), request.leaf
    if not request.quota.is_shared or not sources.levels or not sources.is_above_its_due or sources.could_lose(leaf):
        return None
    compared = (resource for level in sources.levels for resource in level.compared)
    resource = max(compared, key=lambda r: sources.rules.excess(leaf, leaf.share, r, NOTHING_FREED) > 0)
    figures = request.ends_at(leaf, resource, NOTHING_FREED), leaf.quota.get(resource, 0), leaf.share.get(resource, 0)
    return Denial(DenialKind.PREEMPTOR_ABOVE_SHARE, leaf.name, resource, *figures)


def _with_figures(request: QuotaRequest, denial: Denial) -> Denial:
    """Adds the queue's figures where some of its pods may go, but not enough."""
    if denial.kind is not DenialKind.NONE or not request.quota.is_shared:
        return denial
    leaf = request.quota.leaf_of(denial.subject)
    compared = leaf.governed if leaf is request.leaf else ReclaimRules(request).branches(leaf).compared
    resource = next((resource for resource in compared if resource in request.charge), "")
    figures = (amounts.get(resource, 0) for amounts in (leaf.use, leaf.quota, leaf.share))
    return Denial(DenialKind.NONE, leaf.name, resource, *figures)
