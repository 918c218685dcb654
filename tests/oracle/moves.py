"""Whether a plan's moves are allowed, by docs/guides/moves.md."""

from collections import Counter

from msgspec.structs import replace

from gangline.model.plans import Plan
from tests.oracle import require
from tests.oracle.cluster import Cluster
from tests.oracle.filters import Occupancy
from tests.oracle.outcome import Outcome
from tests.oracle.queues import broken_caps, total


def check_moves(cluster: Cluster, plan: Plan, outcome: Outcome) -> None:
    moved = [each for each in plan.evictions if each.reason == "Moved"]
    require(bool(moved) == bool(plan.move), "a move and its record do not go together")
    if not moved:
        return
    require(len(moved) == len(plan.evictions), "a plan that moves pods evicts others too")
    require(len({each.preemptor for each in moved}) == 1, "pods are moved for several gangs at once")
    require(len({each.pod.membership.gang for each in moved}) <= 16, "more than 16 gangs are moved")
    recorded = {(each.key, each.node, each.requests) for each in plan.move.pods}
    require(recorded == {(x.pod.key, x.moves_to, x.pod.spec.requests) for x in moved}, "the record is of other moves")
    _check_the_gang(cluster, plan, outcome)
    for pod in (each.pod for each in moved):
        gang = cluster.gang_of(pod)
        require(cluster.setting(gang, "movable", False), f"the queue of {pod.key} is not movable")
        require(pod.policy.comes_back and bool(pod.controller), f"{pod.key} would not come back")
        require(not pod.policy.do_not_disrupt, f"{pod.key} is marked not to be disrupted")
        require(cluster.is_admitted(gang), f"the queue of {pod.key} would not take it again")
    require(all(each.comes_back and not each.breaks_budget for each in moved), "a move does harm")
    _check_the_room(cluster, plan, outcome)


def _check_the_gang(cluster: Cluster, plan: Plan, outcome: Outcome) -> None:
    gang, tree = cluster.gangs[plan.evictions[0].preemptor], cluster.tree
    require(
        cluster.time - gang.waits_since() >= cluster.settings.reserve_after, f"{gang.id} has not waited long enough"
    )
    asked = total(cluster.usual_charge(pod, node) for pod, node in outcome.nominees if pod.membership.gang == gang.id)
    leaf, usage = tree.leaf(gang.queue), outcome.usage.changed(more=cluster.charges(x.pod for x in plan.evictions))
    compared = [resource for resource in tree.governed(leaf) if asked[resource]]
    is_within = all(usage.of(leaf, r) <= tree.quota(leaf, r) for r in tree.judged_on(leaf, compared, asked))
    require(bool(compared) and is_within, f"{gang.id} is not within its quota")


def _check_the_room(cluster: Cluster, plan: Plan, outcome: Outcome) -> None:
    """Every moved pod fits on its new node beside all else, spoils no nomination, and breaks no cap."""
    back = [(replace(each.pod, node=""), cluster.nodes[each.moves_to]) for each in plan.evictions]
    staying = [(pod, node) for pod, node in cluster.later if pod.key not in outcome.evicted]
    then = Occupancy(staying + outcome.bound + outcome.nominees + back)
    for (pod, node), eviction in zip(back, plan.evictions, strict=True):
        broken = cluster.filters.broken(pod, node, then.around(pod, node), False)
        require(not broken, f"{pod.key} would not fit {node.name}: {', '.join(broken)}")
        has_its_model = cluster.gpus.model(node) == cluster.gpus.model(cluster.nodes[eviction.pod.node])
        require(has_its_model or not cluster.gpus.asked_by(pod), f"{pod.key} would get another GPU model")
    for pod, node in outcome.nominees:
        require(not outcome.broken(pod, node, then.around(pod, node)), f"the moves spoil the room of {pod.key}")
    charges = [cluster.charge(pod, node) for pod, node in back]
    for cap in broken_caps(outcome.usage.changed(more=charges), Counter(charges), outcome.reservable):
        require("limit" not in cap, f"with the moved pods back, {cap}")
