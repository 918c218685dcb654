"""Why nothing can be evicted for a gang: whose quota, which protection, until when."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.preemption.precheck import big_enough
from gangline.engine.preemption.victim_set import Toll
from gangline.model.reasons import Denial, DenialKind


def objections_to_evicting(toll: Toll, pod_sets: Sequence[PodSet]) -> tuple[tuple[Denial, int], ...]:
    """Counts the running pods on the nodes that could take a member, by what keeps each where it is."""
    cluster, claim = toll.victims.draft.cluster, toll.claim
    verdicts: dict[str, Denial] = {}
    for row in np.flatnonzero(np.any([big_enough(cluster, pod_set.shape) for pod_set in pod_sets], axis=0)).tolist():
        for pod in cluster.residents.get(row, {}).values():
            if not cluster.is_ours(pod):
                verdicts[pod.key] = Denial(DenialKind.OTHER_SCHEDULER)
        # A pod that could go as a spare is judged as one.
        for victim in sorted(toll.victims.at(row), key=lambda victim: (victim.is_spare, victim.name)):
            if victim.evicts and victim.gang and victim.leaf and victim.gang.id != claim.gang.id:
                objection = toll.objection_to(victim) or Denial(DenialKind.NONE, victim.leaf.name)
                verdicts |= {
                    s.pod.key: objection for s in victim.seats if s.row == row and s.kind is AssignmentKind.RUN
                }
    counts = Counter(verdicts.values())
    # Work that is young ages pod by pod; the soonest time is the one to tell.
    for young in sorted((objection for objection in counts if objection.kind is DenialKind.MIN_RUNTIME), reverse=True):
        soonest = min(other for other in counts if other.kind is young.kind and other.subject == young.subject)
        if soonest != young:
            counts[soonest] += counts.pop(young)
    return tuple(sorted(((_with_figures(toll, objection), count) for objection, count in counts.items())))


def _with_figures(toll: Toll, objection: Denial) -> Denial:
    """Where some may go but not enough, the queue's numbers say how many."""
    claim = toll.claim
    if objection.kind is not DenialKind.NONE or not claim.books.is_shared:
        return objection
    leaf = claim.books.leaf_of(objection.subject)
    resource = next(
        (r for r in (leaf.governed if leaf is claim.leaf else claim.sides(leaf).compared) if r in claim.ask), ""
    )
    figures = (amounts.get(resource, 0) for amounts in (leaf.use, leaf.quota, leaf.share))
    return Denial(DenialKind.NONE, leaf.name, resource, *figures)
