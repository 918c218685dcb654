"""Plans that are written out in a test, and not made by the engine, so that the audit can be shown wrong ones."""

from gangline.model.plans import Eviction, EvictionReason, Placement, Plan, Waiting
from gangline.model.pods import Pod
from gangline.model.reasons import Unschedulable, WaitingForRoom
from gangline.model.settings import Settings
from tests.oracle import AuditError
from tests.oracle.plans import Audit
from tests.support.builders import NOW, flatten
from tests.support.planning import AuditedEngine, read


def _grouped(objects):
    """With the pods as their owners and PodGroups group them."""
    engine = AuditedEngine(objects)
    engine.advance(NOW)
    return [engine.pods.get(item.key, item) if isinstance(item, Pod) else item for item in objects]


def objection(*manifests, binds="", nominations="", evictions=(), stated=None, **settings):
    """What the audit has against the plan, or "".

    Binds and nominations are written "p q@n1", where the node is n0 unless it is given. An eviction is written
    "victim Reclaimed p", where p is a pod of the preemptor. All other pods without a node are listed as waiting.
    `stated` gives further fields of evictions, by victim. With it, what they say of their cost is audited too.
    """
    objects = _grouped([read(manifest) for manifest in flatten(*manifests)])
    pods = {item.name: item for item in objects if isinstance(item, Pod)}

    def placements(text):
        pairs = (word.partition("@") for word in text.split())
        return tuple(Placement(pods[name], node or "n0") for name, _, node in pairs)

    bound, nominated = placements(binds), placements(nominations)
    reasons = {pod.name: Unschedulable(1, 1, ()) for pod in pods.values() if pod.waits}
    reasons |= {each.pod.name: WaitingForRoom(1) for each in nominated}
    for each in bound:
        del reasons[each.pod.name]
    waiting = tuple(Waiting(pods[name].membership.gang, (pods[name],), reason) for name, reason in reasons.items())
    evicted = tuple(
        Eviction(
            pods[victim], pods[preemptor].membership.gang, EvictionReason(reason), **(stated or {}).get(victim, {})
        )
        for victim, reason, preemptor in map(str.split, evictions)
    )
    plan = Plan(bound, nominated, (), waiting, evictions=evicted)
    audit = Audit(objects, Settings(**settings), NOW)
    try:
        audit.check_plan(plan)
        if stated:
            audit.check_costs(plan)
    except AuditError as error:
        return str(error)
    return ""
