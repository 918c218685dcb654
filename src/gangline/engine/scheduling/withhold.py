"""Which binds and evictions must wait, because a gang that the pass has not reached might take that room."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from gangline.engine.cluster.request import PodSet, charge_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.context.policy import policy_for
from gangline.engine.pending.budget import Holds, MeteredLimit, Tenant, Unreached
from gangline.engine.pending.classes import ClassKey, EquivalenceClass, EquivalenceClasses
from gangline.engine.pending.precheck import Precheck
from gangline.engine.placement.fit import allowed_nodes
from gangline.engine.placement.variants import variants_of
from gangline.engine.preemption.evictions import Evictions
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.scheduling.room import RoomSearch
from gangline.engine.scheduling.run import PassLoop
from gangline.model.gangs import Gang, order_of
from gangline.model.pods import GangId

_MAX_FILTERS = 64  # if one queue's gangs choose their nodes in more ways, they are taken to want any


def to_withhold(loop: PassLoop, limit: MeteredLimit) -> frozenset[GangId]:
    """The gangs whose room must wait for the next pass. It also tells the limit where that is to go on."""
    context, precheck = loop.context, Precheck(loop.context)
    withheld = _at_risk(loop, list(limit.never_tried()))
    gangs = [loop.gangs[gang].gang for gang in withheld]
    is_late, in_vain = limit.budget.timer(limit.budget.allowance.for_rivals), set[GangId]()
    for each in _preemptors_at_risk(context, loop.table, loop.evictions, limit.tried_before(), loop.pending.classes):
        in_vain |= each
        if is_late():
            break
    for gang in in_vain:
        limit.note_refused(loop.gangs[gang].gang)
        loop.gangs[gang].note_lost_room(for_good=True)
    context.expires = limit.end(gangs, lambda x: not withheld and bool(precheck.reason_to_park(x.key)), context.expires)
    return frozenset(withheld | in_vain)


def _at_risk(loop: PassLoop, unreached: list[Unreached]) -> set[GangId]:
    """The gangs that the pass binds or evicts for, and that one of these has a right to and may need gone.

    Not every bind waits long for them. One that is evicted after all loses seconds, and a victim days.
    """
    context, found = loop.context, set[GangId]()
    of_preemptors, binds, own_binds = list[Assignment](), list[Assignment](), dict[Tenant, list[Assignment]]()
    for gang, theirs in context.by_gang.items() if unreached else ():
        if loop.evictions.is_preemptor(gang):
            of_preemptors += theirs.values()
        elif bound := [each for each in theirs.values() if each.kind is AssignmentKind.BIND]:
            own_binds.setdefault(Tenant.of(context.cluster.gang_index.gangs[gang]), []).extend(bound)
            binds += bound
    held = {Holds.ALL: binds, Holds.WITH_GPUS: [each for each in binds if each.shape.gpus], Holds.NONE: []}
    # Tenants are judged together as far as they can be, or the cost would be that of tenants times pods.
    cases = [
        ({x for each in unreached if each.holds is kind for x in each.classes}, of_preemptors + held[kind])
        for kind in Holds
    ]
    cases += [(each.classes, own_binds.get(each.tenant, [])) for each in unreached if each.holds is not Holds.ALL]
    for classes, planned in cases:
        for keys in map(list, _with_like_rights(context, classes) if planned else ()):
            victims = _with_the_most_rights(context, loop.table, keys)
            others = (each for each in planned if each.pod.membership.gang not in found)
            if victims.could_have_any() and (doubtful := [each for each in others if _may_go(victims, each)]):
                needs = _Needs(context, keys)
                found.update(each.pod.membership.gang for each in doubtful if needs.may_need_gone(each))
    return found


def _preemptors_at_risk(
    context: PassContext, table: VictimTable, evictions: Evictions, skipped: Iterable[Gang], classes: EquivalenceClasses
) -> Iterator[set[GangId]]:
    """Searches for each of these gangs that has a right to a preemptor's room, and yields the preemptors in its way.

    They were refused before, so bounds alone would stop every eviction near a gang that can never start.
    """
    nominees = [each for preemption in evictions.preemptions.values() for each in preemption.nominees]
    first_of = {classes.of[gang.id]: gang for gang in sorted(skipped, key=order_of, reverse=True)} if nominees else {}
    rivals: list[Gang] = []
    for alike in _with_like_rights(context, first_of):
        victims = _with_the_most_rights(context, table, list(alike))
        if victims.could_have_any() and any(_may_go(victims, each) for each in nominees):
            rivals += (first_of[each] for each in alike.values())
    for state in (GangState(context, gang) for gang in sorted({x.id: x for x in rivals}.values(), key=order_of)):
        if state.members and not context.by_gang.get(state.gang.id):
            for variant in variants_of(context.cluster, state.request()):
                with RoomSearch(context, table).dry_run(variant) as found:
                    in_the_way = evictions.preemptors_among(found.victims.victims if found.victims else ())
                yield in_the_way


def _with_like_rights(
    context: PassContext, classes: Iterable[EquivalenceClass]
) -> list[dict[ClassKey, EquivalenceClass]]:
    """The variants of these classes, in groups that have the same queue, priority and resources."""
    alike: dict[object, dict[ClassKey, EquivalenceClass]] = {}
    for each in classes:
        key, request = each.key, each.key.request
        if key.is_schedulable and request.pod_sets and not key.refusal(context.quota):
            for variant in key.variants(context.cluster):
                alike.setdefault((request.queue, request.priority, *sorted(_charge_of(variant))), {})[variant] = each
    return list(alike.values())


def _charge_of(key: ClassKey) -> dict[str, int]:
    return key.least_charge if key.request.missing.total else dict(key.request.pod_sets[-1].shape.charge)


def _with_the_most_rights(context: PassContext, table: VictimTable, keys: list[ClassKey]) -> VictimSet:
    """An empty set of victims for a gang that asks for no more than any of these."""
    charges = list(map(_charge_of, keys))
    least = {resource: min(charge[resource] for charge in charges) for resource in charges[0]}
    request = max((key.request for key in keys), key=lambda request: request.may_preempt)
    return VictimSet(table, policy_for(context, QuotaRequest(context.quota, request, least)))


def _may_go(victims: VictimSet, placed: Assignment) -> bool:
    its = (each for each in victims.candidates.at(placed.row) if placed in each.assignments)
    return any(victims.could_have(each) and not victims.denial_of(each) for each in its)


def _requests_of(pod_sets: Iterable[PodSet]) -> Counter[str]:
    return sum((Counter({r: n * each.count for r, n in each.shape.requests}) for each in pod_sets), Counter())


class _Needs:
    """The most that any of some gangs could ask of one node. Its cost does not grow with how much they differ."""

    def __init__(self, context: PassContext, keys: list[ClassKey]) -> None:
        self._context = context
        self._in_all, self._without_gpus, charge = Counter[str](), Counter[str](), Counter[str]()
        self._per_gpu: dict[str, float] = {}
        kinds = {tuple((s.shape.requests, s.shape.gpus, s.count) for s in key.request.pod_sets): key for key in keys}
        for pod_sets in (key.request.pod_sets for key in kinds.values()):
            self._in_all |= _requests_of(pod_sets)
            charge |= Counter(charge_of(pod_sets))
            self._without_gpus |= _requests_of(each for each in pod_sets if not each.shape.gpus)
            for shape in (each.shape for each in pod_sets if each.shape.gpus):
                for resource, amount in shape.requests:
                    self._per_gpu[resource] = max(self._per_gpu.get(resource, 0), amount / shape.gpus)
        shapes = [each.shape for key in keys for each in key.request.pod_sets]
        filters = {shape.node_filters for shape in shapes}
        self._nodes = context.nodes.present
        if len(filters) <= _MAX_FILTERS:
            self._nodes = np.any([allowed_nodes(context.nodes, each) for each in filters], axis=0)
        self._heeds_tags = any(shape.tag_filters for shape in shapes)
        largest = QuotaRequest(context.quota, keys[0].request, charge)
        self._capped = {excess.resource for excess in largest.limits_exceeded()}

    def may_need_gone(self, placed: Assignment) -> bool:
        shape, later = placed.shape, self._context.cluster.later
        if (self._heeds_tags and shape.footprint.tags) or not self._capped.isdisjoint(dict(shape.charge)):
            return True
        lacking = [r for r in shape.amounts if later.free(r)[placed.row] < self._in_all[r]]
        if not lacking or not self._nodes[placed.row]:
            return False
        return bool(shape.gpus) or any(self._could_lack(resource, placed.row) for resource in lacking)

    def _could_lack(self, resource: str, row: int) -> bool:
        """Whether members on the node's free GPUs could, or on all its GPUs once those who hold them have gone."""
        context, later = self._context, self._context.cluster.later
        running = (pod for pod in context.cluster.residents.get(row, {}).values() if pod.deleted is None)
        shapes = [context.cluster.shape_of(pod) for pod in running if pod.key not in context.evictions]
        holders = [shape for shape in (*shapes, *(each.shape for each in context.by_row[row].values())) if shape.gpus]
        free_gpus = sum(later.free(gpu).item(row) for gpu in context.nodes.gpu_resources)
        held_gpus, held = sum(each.gpus for each in holders), sum(each.amounts.get(resource, 0) for each in holders)
        left, per_gpu = later.free(resource).item(row) - self._without_gpus[resource], self._per_gpu.get(resource, 0)
        return bool(left < per_gpu * free_gpus or left + held < per_gpu * (free_gpus + held_gpus))
