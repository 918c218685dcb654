"""The search for victims that can all start again elsewhere. It is the usual one, with a further test of each set."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gangline.engine.cluster.request import PodSet, charge_of, count_of, request_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.policy import NOT_MOVABLE, VictimPolicy
from gangline.engine.context.victim import Victim
from gangline.engine.placement.pod_sets import NodeChoices, as_hints, match_pods
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.preemption.search import VictimSearch
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.freed import FreedUsage
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.tables.arrays import Ints, Mask
from gangline.model.gangs import Gang, Minimum
from gangline.model.pods import Pod
from gangline.model.reasons import Denial

# Seconds that a pod must have run. So nothing is moved as soon as it is bound, and its replacement is told from it.
SETTLED_AFTER = 10
TO_COME_BACK = 60  # seconds, beyond its grace period, that its new node must stay open to it

_STEPS_FOR_A_TEST = 20


class MovableVictims(VictimSet):
    """A set of victims that are to be moved. They go by the work that they lose, and by nothing else."""

    def __init__(self, table: VictimTable, policy: VictimPolicy, nodes: Mask, fewer_gpus_than: float) -> None:
        """Only those on these `nodes` are sought, and none with a pod of so many GPUs."""
        super().__init__(table, policy)
        self.replacements: dict[str, Shape] = {}  # by pod, for the victims that may go
        self._nodes, self._fewer_gpus_than = nodes, fewer_gpus_than

    def narrowed(self, table: VictimTable, entries: Mask) -> Mask:
        is_movable = np.zeros(table.queues.size, bool)
        is_movable[[number for queue, number in table.queues.number.items() if queue.is_movable]] = True
        narrowed: Mask = entries & is_movable[table.leaf] & self._nodes[table.row]
        return narrowed

    def price_by(self, ranks: Ints | None, by_loss: bool = False) -> None:
        super().price_by(None, by_loss=True)

    def _judge(self, victim: Victim) -> Denial | None:
        if denial := super()._judge(victim):
            return denial
        gang = victim.gang
        if gang is None or victim.planned() or not self._is_at_work(gang) or not self._queue_takes_it(victim, gang):
            return NOT_MOVABLE
        cluster, latest = self.context.cluster, self.context.now - SETTLED_AFTER
        for each in victim.assignments:
            pod, policy = each.pod, each.pod.policy
            if not (policy.comes_back and pod.controller) or policy.do_not_disrupt or each.shape.flavor.is_reserved:
                return NOT_MOVABLE
            if max(pod.started, pod.created) > latest or each.shape.gpus >= self._fewer_gpus_than:
                return NOT_MOVABLE
            if cluster.moves.is_being_moved(pod) or (shape := cluster.shape_of_a_replacement(pod)) is None:
                return NOT_MOVABLE
            self.replacements[pod.key] = shape
        uids = {each.pod.uid for each in victim.assignments}  # a pod that another victim owns comes back with that one
        return NOT_MOVABLE if victim.is_part and any(pod.controller in uids for pod in gang.running) else None

    def _is_at_work(self, gang: Gang) -> bool:
        """Whether it is whole and has nothing under way, so that what comes back is what was evicted."""
        is_changing = gang.missing.total or gang.leaving or gang.id in self.context.cluster.gang_index.waiting
        return not (is_changing or gang.is_finished or gang.stalled)

    def _queue_takes_it(self, victim: Victim, gang: Gang) -> bool:
        """Whether its queue would let it start again."""
        cluster, quota, leaf = self.context.cluster, self.context.quota, victim.leaf
        assert leaf
        if quota.refusal(gang.queue, gang.id.namespace, False):
            return False
        pod_sets = [PodSet(shape, "", n) for shape, n in Counter(each.shape for each in victim.assignments).items()]
        request = QuotaRequest(quota, request_of(cluster, gang, pod_sets, is_nominated=True), charge_of(pod_sets))
        return not any(request.limits_exceeded(FreedUsage.of_one(leaf, gang.priority, victim.charge)))


class MoveSearch(VictimSearch):
    """On success, `destinations` has a row for each pod of the victims, where it fits beside the members."""

    def __init__(
        self, placer: Placer, victims: MovableVictims, pod_sets: Sequence[PodSet], budget: Budget, table: VictimTable
    ) -> None:
        super().__init__(placer, victims, pod_sets, budget, table)
        self.destinations: list[tuple[Pod, Shape, int]] = []
        self.largest_left_over = 0  # the GPUs of the largest pod of the first set that had no room
        self._replacements = victims.replacements

    def _conclude(self, choices: NodeChoices) -> bool:
        if not super()._conclude(choices):
            return False
        pods = [
            each for victim in sorted(self.victims.victims, key=self.victims.sort_key) for each in victim.assignments
        ]
        alike: dict[Shape, list[Pod]] = {}
        for each in sorted(pods, key=lambda each: (-each.shape.gpus, each.pod.key)):
            alike.setdefault(self._replacements[each.pod.key], []).append(each.pod)
        members = {PodSet(shape, "", len(theirs)): theirs for shape, theirs in alike.items()}
        self.destinations = self._room_for(members) if members else []
        self._budget.steps -= _STEPS_FOR_A_TEST
        if members and not self.destinations:
            self.largest_left_over = self.largest_left_over or next(iter(alike)).gpus
        return bool(self.destinations)

    def _room_for(self, members: dict[PodSet, list[Pod]]) -> list[tuple[Pod, Shape, int]]:
        """Where these pods would go: back on their own nodes if they can. Nothing, if some have no room."""
        transaction, row_of = self._transaction, self._nodes.row_of
        rows = {pod.key: row_of[pod.node] for pods in members.values() for pod in pods}
        hints = as_hints([(each, [rows[pod.key] for pod in pods]) for each, pods in members.items()], self._nodes.size)
        with transaction.savepoint():
            for pod_set, theirs in self.choices:
                transaction.add(pod_set.shape, Counter(theirs), AssignmentKind.NOMINATE)
            search = Search(self._placer, list(members), Minimum(count_of(members)), self._budget)
            if search.run(hints) is not SearchResult.PLACED:
                return []
            found = match_pods(transaction, search.choices(), members, rows)
        return [] if any(_closes_too_soon(self._context, pod, row) for pod, _, row in found) else found


def _closes_too_soon(context: PassContext, pod: Pod, row: int) -> bool:
    """Whether a dated reservation would keep the pod's replacement from this node."""
    cluster = context.cluster
    runtime = cluster.replacement_of(pod).policy.runtime
    closes = cluster.dated.closes_at(cluster.queue_of(pod), runtime, [context.nodes.names[row]])
    return closes <= context.now + pod.policy.grace + TO_COME_BACK
