"""The reason for every pod that a pass leaves waiting.

Refusals are explained once the pass is over, so the numbers are those that the next pass will find too.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, Members, count_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.gang_state import GangState, waits_since, without
from gangline.engine.context.nominations import only_holds_room
from gangline.engine.context.policy import may_ever_break_budgets, policy_for
from gangline.engine.pending.budget import Tenant
from gangline.engine.pending.classes import ClassKey
from gangline.engine.pending.precheck import Precheck
from gangline.engine.placement.dated import ways_to_start
from gangline.engine.placement.diagnosis import diagnose
from gangline.engine.placement.empty import viable_when_empty
from gangline.engine.placement.search import SearchResult
from gangline.engine.placement.variants import least_charge
from gangline.engine.preemption.denials import above_its_share, count_denials
from gangline.engine.preemption.victim_set import PAUSED, VictimSet
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.scheduling.run import PassLoop
from gangline.model.gangs import Minimum
from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import (
    CapKind,
    Denial,
    DenialKind,
    OverLimit,
    QueueSuspended,
    Reason,
    SearchBudgetSpent,
    Unschedulable,
    WaitingForNodes,
    WaitingForRoom,
)

# Has the last word on a gang's reasons. The flag says that their numbers are not needed.
Revise = Callable[[GangState, list[Waiting], bool], Iterable[Waiting]]

_NODES_IN_A_SAMPLE, _DENIALS_IN_A_SAMPLE = 12, 3
_SAMPLES_FOR_A_TENANT = 24  # unlike gangs in one pass: each sample costs as much as a search


class Explainer:
    """Gives the reasons at the end of one pass.

    For the gangs in `explained` it also says why nobody is evicted, and if it `samples` it says so roughly for all.
    """

    def __init__(self, loop: PassLoop, explained: Container[GangId], revise: Revise, samples: bool) -> None:
        self._revise, self._samples = revise, samples
        self.reserved = loop.reservations.summary()
        self._loop, self._context, self._explained = loop, loop.context, explained
        self._diagnoses: dict[Hashable, Unschedulable] = {}
        self._denials: dict[Hashable, Counter[Denial]] = {}
        self._sampled: dict[Tenant, set[GangRequest]] = {}
        self._precheck, self._is_brief = Precheck(self._context), False

    def waiting(self, state: GangState) -> Iterator[Waiting]:
        """A gang's waiting pods, grouped by their reason."""
        entries = self._revise(state, self._for_schedulable_members(state), self._is_brief)
        for entry in (*entries, *state.gang.blocked):
            if real := tuple(pod for pod in entry.pods if not pod.is_placeholder):
                yield entry if len(real) == len(entry.pods) else replace(entry, pods=real)

    def gist(self, state: GangState) -> Hashable:
        """A value that changes whenever a gang's reasons do, numbers aside. It takes no diagnosis of the nodes."""
        self._is_brief = True
        entries, self._is_brief = list(self.waiting(state)), False
        return tuple((len(each.pods), _without_numbers(each.reason), each.reserved, each.shortfall) for each in entries)

    def cap_named(self, key: ClassKey) -> Hashable:
        """The cap that is the reason of a parked class, if any is, and whether its queue is above its share."""
        quota, variants = self._context.quota, key.variants(self._context.cluster)
        requests = [QuotaRequest(quota, each.request, each.least_charge) for each in variants]
        excesses = map(self._cap, requests)
        return tuple(excess and _without_numbers(excess) for excess in excesses), bool(self._above_share(requests))

    def _cap(self, request: QuotaRequest) -> OverLimit | None:
        """The first cap that is exceeded. Others' reserve counts only where there is room but for it."""
        excess = next(request.limits_exceeded(), None)
        return None if excess and excess.kind is CapKind.RESERVE and self._lacks_room(request.gang) else excess

    def _lacks_room(self, gang: GangRequest) -> bool:
        return bool(self._precheck.lack_of_room(gang.pod_sets, Minimum(1) if gang.is_elastic else gang.missing))

    def _for_schedulable_members(self, state: GangState) -> list[Waiting]:
        gang, context = state.gang, self._context
        if (refusal := state.refusal or gang.awaits) and gang.schedulable:
            return [Waiting(gang.id, gang.schedulable, refusal)]
        if not state.members:
            return []
        nominees = [each for each in context.nominations_of(gang.id) if not each.pod.gates and not each.pod.blocker]
        if state.minimum_is is None:
            if nominees:
                with context.savepoint():
                    context.unassign(nominees)  # a gang is not in its own way
                    entry = self._refusal(state, state.members, is_unique=True)
            else:
                entry = self._refusal(state, state.members, is_unique=False)
            return [replace(entry, reserved=self.reserved.get(gang.id))]
        entries, nominees = [], [each for each in nominees if each.planned or not only_holds_room(context, each)]
        for hold in dict.fromkeys(each.hold for each in nominees):
            alike = [each for each in nominees if each.hold == hold]
            held = Unschedulable(len(alike), context.nodes.count, (), hold=hold)
            reason = held if hold else WaitingForRoom(len({each.row for each in alike}))
            entries.append(Waiting(gang.id, _in_order(state, (each.pod for each in alike)), reason))
        if elastic := without(state.members, {each.pod.key for each in nominees}):
            entries.append(replace(self._refusal(state, elastic, is_unique=False), reserved=self.reserved.get(gang.id)))
        return entries

    def _refusal(self, state: GangState, members: Members, is_unique: bool) -> Waiting:
        """Why the gang's minimum, or once that is placed these elastic pods, found no room."""
        context, gang, pod_sets = self._context, state.request(), tuple(members)
        gang = replace(gang, own=state.gang.id) if is_unique else gang
        is_in_subgroups = all(pod.membership.subgroup for pods in members.values() for pod in pods)
        if state.minimum_is and is_in_subgroups and (subgroups := state.elastic_subgroups()):
            gang = state.request_for(subgroups[0])
        elif state.minimum_is:
            gang = replace(gang, pod_sets=pod_sets, minimum_is=state.minimum_is)
        variants = [
            QuotaRequest(
                context.quota, each, dict(each.pod_sets[-1].shape.charge) if each.is_elastic else least_charge(each)
            )
            for each in ways_to_start(context.cluster, gang)
        ]
        # Elastic pods reclaim only once their minimum is bound, and a suspended queue's not at all.
        could_evict = state.minimum_is is not AssignmentKind.NOMINATE and not state.leaf.suspended_by
        reason, denials = self._reason(state, members, gang, variants, is_unique), Counter[Denial]()
        for request in variants if could_evict and state.gang.id in self._explained else ():
            if not request.is_beyond_help():
                denials.update(self._why_none_is_evicted(state, request))
        return Waiting(
            state.gang.id,
            _in_order(state, (pod for pods in members.values() for pod in pods)),
            reason,
            tuple(sorted(denials.items())),
            sampled_denials=self._sample(state, reason, variants) if could_evict and self._samples else (),
        )

    def _sample(self, state: GangState, reason: Reason, variants: list[QuotaRequest]) -> tuple[DenialKind, ...]:
        if self._is_brief or not isinstance(reason, Unschedulable) or not reason.fits:
            return ()
        if reason.never_fits or reason.held_back or reason.blocked:
            return ()
        sampled = self._sampled.setdefault(Tenant.of(state.gang), set())
        if len(sampled) >= _SAMPLES_FOR_A_TENANT and variants[0].gang not in sampled:
            return ()
        sampled.add(variants[0].gang)
        kinds = Counter[DenialKind]()
        for request in variants:
            nodes = max(_NODES_IN_A_SAMPLE // len(variants), 1)
            for denial, pods in self._why_none_is_evicted(state, request, nodes).items():
                kinds[denial.kind] += pods
        return tuple(sorted(kinds, key=lambda kind: (-kinds[kind], kind))[:_DENIALS_IN_A_SAMPLE])

    def _reason(
        self, state: GangState, members: Members, gang: GangRequest, variants: list[QuotaRequest], is_unique: bool
    ) -> Reason:
        is_elastic = gang.is_elastic
        if is_elastic and state.leaf.suspended_by:
            return QueueSuspended(state.leaf.suspended_by)
        if state.kept_out:
            return self._context.cluster.charging.for_users(state.kept_out)
        if state.result is SearchResult.BUDGET_SPENT and not is_elastic:
            return SearchBudgetSpent(self._context.settings.search_budget)
        if not state.result and not is_elastic and self._was_not_reached(state):
            return SearchBudgetSpent(0)
        excesses = [self._cap(each) for each in variants]
        capped = tuple(dict.fromkeys(self._context.cluster.charging.for_users(excess) for excess in excesses if excess))
        uncapped = [each.gang for each, excess in zip(variants, excesses, strict=True) if not excess]
        if not uncapped:
            reserve = next((each for each in capped if each.kind is CapKind.RESERVE), None)  # more nodes would help
            return Unschedulable(0, self._context.nodes.count, (), reserve=reserve) if reserve else capped[0]
        # The model is named only where it matters: where there would be room, if any model would do.
        shown = (
            gang if any(each is gang for each in uncapped) or (not capped and self._lacks_room(gang)) else uncapped[0]
        )
        diagnosis = self._naming_a_claim(self._diagnosis(state, shown, is_unique), members)
        if capped and not self._is_brief:
            diagnosis = replace(diagnosis, capped=capped)
        if not self._is_brief and not self._fits_when_empty(gang):
            return replace(diagnosis, never_fits=self._is_for_good(diagnosis))  # no right to evict would help
        if state.postponed:
            return replace(diagnosis, held_back=state.postponed)
        pause = state.pause if state.result else None
        if (
            pause
            and pause.kind is not DenialKind.WOULD_LOSE_ROOM
            and any(any(policy_for(self._context, each).sources.queues()) for each in variants)
        ):
            return replace(diagnosis, held_back=pause)
        above = self._above_share(variants)
        return replace(diagnosis, held_back=above) if above else diagnosis

    def _above_share(self, variants: list[QuotaRequest]) -> Denial | None:
        """The first variant's figures, if none may evict anybody for its queue's use."""
        if not self._context.quota.is_shared or not all(denials := [above_its_share(each) for each in variants]):
            return None
        first = denials[0] if denials else None
        return first and (Denial(first.kind) if self._is_brief else self._context.cluster.charging.for_users(first))

    def _fits_when_empty(self, gang: GangRequest) -> bool:
        minimum = Minimum(1) if gang.is_elastic else gang.missing
        return bool(viable_when_empty(self._context.cluster.empty, gang.pod_sets, minimum))

    def _is_for_good(self, diagnosis: Unschedulable) -> bool:
        """Whether these are all the nodes that there will be: none is out for a while, or yet to be bought."""
        context, obstacles = self._context, (each for fit in diagnosis.fits for each in fit.obstacles)
        if context.settings.cluster_grows or diagnosis.blocked or not context.nodes.count:
            return False
        return not any(each.is_passing for each in obstacles)

    def _diagnosis(self, state: GangState, gang: GangRequest, is_unique: bool) -> Unschedulable:
        context = self._context
        if self._is_brief:
            return self._brief_diagnosis(state, gang)
        # A parked gang has no room with or without the reservations.
        is_parked = not state.result and not gang.is_elastic
        respected = () if is_parked else self._loop.reservations.to_respect(state, gang.pod_sets, [], gang.is_elastic)
        question = gang.pod_sets, None if gang.is_elastic else gang.missing
        key = question, respected, gang.own if is_unique else None
        if key not in self._diagnoses or not context.settings.batching:
            with context.transaction.respecting(respected):
                self._diagnoses[key] = diagnose(context.transaction, *question)
        return self._diagnoses[key]

    def _brief_diagnosis(self, state: GangState, gang: GangRequest) -> Unschedulable:
        """One that names only the reservations that may be what keeps the gang out."""
        may_fit = (state.result or gang.is_elastic) and not self._lacks_room(gang)
        respected = self._loop.reservations.to_respect(state, gang.pod_sets, [], gang.is_elastic) if may_fit else ()
        return Unschedulable(
            0, 0, (), 0, 0, shared_rules=tuple(each.cause for each in respected), is_elastic=gang.is_elastic
        )

    def _was_not_reached(self, state: GangState) -> bool:
        return state.is_skipped or state.gang.id in self._context.feedback.skipped.left_out

    def _naming_a_claim(self, diagnosis: Unschedulable, members: Members) -> Unschedulable:
        """The diagnosis with the claim that blocks a needed member. Like gangs share one, so it has no names in it."""
        why_blocked = self._context.cluster.why_blocked
        blocked = [(claim, pod_set.count) for pod_set, pods in members.items() if (claim := why_blocked(pods[0]))]
        others = count_of(members) - sum(count for _, count in blocked)
        is_needed = others < (1 if diagnosis.is_elastic else diagnosis.needed)
        return replace(diagnosis, blocked=blocked[0][0]) if blocked and is_needed else diagnosis

    def _why_none_is_evicted(
        self, state: GangState, request: QuotaRequest, most_nodes: int | None = None
    ) -> Counter[Denial]:
        since = waits_since(state.members) if state.minimum_is else state.gang.waits_since
        context, gang = self._context, replace(request.gang, waits_since=since)  # the charge follows from the request
        if (key := (gang, most_nodes)) not in self._denials or not context.settings.batching:
            policy = policy_for(context, QuotaRequest(context.quota, gang, request.charge))
            may_break_budgets = may_ever_break_budgets(context, gang) and policy.wait.is_past_budget_grace()
            victims = VictimSet(self._loop.table, policy, may_break_budgets)
            self._denials[key] = count_denials(victims, gang.pod_sets, most_nodes)
        counts = Counter[Denial]()
        for denial, pods in self._denials[key].items():
            its_own = state.pause if denial == PAUSED else state.postponed if denial.kind is DenialKind.NONE else None
            counts[its_own or context.cluster.charging.for_users(denial)] += pods
        return counts


def _without_numbers(reason: Reason) -> Hashable:
    if isinstance(reason, WaitingForNodes):
        return WaitingForNodes, _without_numbers(reason.cause)
    reason = reason.reserve or reason if isinstance(reason, Unschedulable) else reason
    return (reason.kind, reason.queue, reason.resource) if isinstance(reason, OverLimit) else reason


def _in_order(state: GangState, pods: Iterable[Pod]) -> tuple[Pod, ...]:
    keys = {pod.key for pod in pods}
    return tuple(pod for pod in state.gang.schedulable if pod.key in keys)
