"""The scheduler's decisions as one object: cluster objects and the time go in, and plans come out."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from operator import itemgetter

from msgspec.structs import replace

from gangline.engine.api import listings, reports, settle, verify
from gangline.engine.api.dated import Bearings, reservation_statuses
from gangline.engine.api.lookups import Lookups
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.budget import MeteredLimit, PassBudget
from gangline.engine.pending.classes import EquivalenceClasses
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.pending.limit import PassLimit
from gangline.engine.pending.parked import ParkedGangs
from gangline.engine.pending.reference import ReferenceGangs
from gangline.engine.preemption.refusals import Refusals
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.scale_up.outlook import Outlook
from gangline.engine.scheduling.awaiting_boot import AwaitingBoot
from gangline.engine.scheduling.news import News
from gangline.engine.scheduling.plan import plan_of
from gangline.engine.scheduling.reasons import Explainer
from gangline.engine.scheduling.run import PassLoop, run_pass
from gangline.engine.scheduling.withhold import to_withhold
from gangline.model.cluster import ClusterObject
from gangline.model.dated import Bearing, ReservationStatus
from gangline.model.listings import JobStatus, NodeStatus, Place
from gangline.model.moves import Move
from gangline.model.names import natural_order
from gangline.model.plans import Effort, Feedback, Plan, Waiting
from gangline.model.pods import GangId, Pod
from gangline.model.reports import IdleGpus, Report
from gangline.model.settings import Settings

_NO_FEEDBACK = Feedback()


class Reasons(Enum):
    """For which waiting pods a plan gives reasons. They can cost more than the decisions."""

    NONE = auto()
    CHANGED = auto()  # in `Plan.changed`: those whose reason is new, numbers aside, and the nominees
    ALL = auto()  # in `Plan.waiting`, and in `Plan.changed` too


@dataclass(slots=True)
class _Memory:
    """What is kept from pass to pass beside the cluster state. All of it can be worked out again."""

    pending: PendingGangs
    news: News
    outlook: Outlook
    awaiting_boot: AwaitingBoot
    stale_queues: set[str]  # those whose figures in `quota` are out of date
    # None once a node or a Queue has changed:
    quota: QuotaTree | None = None
    refusals: Refusals | None = None


class Engine(Lookups):
    """Keeps the state of one cluster, and plans for it. It has no clock, and does no I/O.

    A plan depends only on the objects, the settings, the time and the feedback: not on the order in which objects
    were put, nor on earlier passes.
    """

    def __init__(self, settings: Settings, objects: Iterable[ClusterObject] = ()) -> None:
        super().__init__(settings, objects)
        self._memory: _Memory | None = None

    def put(self, item: ClusterObject) -> bool:
        """Adds or replaces an object. Tells whether that changed anything."""
        return self._cluster.put(item)

    def remove(self, kind: type[ClusterObject], key: str) -> bool:
        """Takes an object away. Tells whether it was there."""
        return self._cluster.remove(kind, key)

    def refresh(self) -> None:
        """Does the work that changes have left to do."""
        changes, memory = self._cluster.take_changes(), self._memory
        if memory is None or not isinstance(memory.pending, ParkedGangs):
            self._memory = None
            return
        classes = memory.pending.classes
        revised = classes.revise(changes.gangs)
        memory.stale_queues |= changes.queues | {each.key.request.queue for each in revised}
        if changes.layout:
            classes.forget_demand()
            memory.quota = memory.refusals = None
        if memory.refusals:
            memory.refusals.follow(changes)
        memory.pending.follow(changes, revised)
        memory.news.follow(changes, revised)
        memory.outlook.follow(changes)
        memory.awaiting_boot.follow(changes)

    def advance(self, now: float) -> None:
        """Does the work that changes and the time have left to do, so that the next pass need not."""
        self._cluster.advance(now)
        self.refresh()

    def reconsider(self, gangs: Iterable[GangId]) -> None:
        """Has the next pass check these waiting gangs again and give their reasons, even if they are parked."""
        self._cluster.changes.gangs.update(gangs)

    def forget_passes(self) -> None:
        """Drops what passes have kept, which every `advance` must otherwise keep up.

        The next pass works it out again.
        """
        self._memory = None

    def schedule(
        self,
        now: float,
        feedback: Feedback = _NO_FEEDBACK,
        *,
        explain: Container[GangId] = (),
        reasons: Reasons = Reasons.ALL,
        budget: PassBudget | None = None,
    ) -> Plan:
        """What should happen next. The objects stay as they are: carrying out the plan is the caller's work.

        For the gangs in `explain`, the reasons also say why nobody is evicted. With a `budget`, the pass may leave
        some gangs to the next, and its plan then expires at once.
        """
        cluster, effort = self._cluster, Effort()
        deadline = cluster.advance(now)
        cluster.nodes.avoid(feedback.failing_nodes)
        memory = self._recall()
        version = cluster.version, feedback.barred_preemptors, feedback.undeletable, feedback.evicted_lately
        metered = MeteredLimit(budget, memory.pending.classes, version, now) if budget else None
        limit = metered or PassLimit(feedback.skipped)
        while True:
            context = PassContext(cluster, self._revised_quota(memory), now, feedback, effort)
            context.wake_at(deadline or now)
            with context.transaction.savepoint():
                loop = run_pass(
                    context,
                    memory.pending,
                    _revised_refusals(memory, context),
                    limit,
                    memory.awaiting_boot,
                    reasons is not Reasons.NONE,
                )
                skipped = metered.skipped() if metered else feedback.skipped
                stricter = loop.evictions.stricter_feedback()
                if stricter is None:
                    withheld = to_withhold(loop, metered) if metered else skipped.withheld
                    if withheld:
                        loop.withhold(withheld)
                    plan = replace(plan_of(loop), skipped=replace(skipped, withheld=withheld))
                    if reasons is not Reasons.NONE:
                        return _with_reasons(plan, loop, memory, explain, reasons, budget)
                    memory.outlook.forget()
                    return plan
            # Some evictions may not stand. Nothing is written yet, so the pass begins again, with the same gangs.
            feedback, limit = stricter, PassLimit(skipped)

    def assume(self, plan: Plan, now: float, grace: float = 0) -> None:
        """Changes the objects as `run` would. Victims become terminating pods, due to be gone after `grace`."""
        settle.assume(self._cluster, plan, now, grace)

    def settle(self, now: float, feedback: Feedback = _NO_FEEDBACK) -> tuple[Plan, bool]:
        """Schedules and assumes until nothing changes. Returns the sum of the plans, and whether it came to rest."""
        return settle.settle(self._cluster, lambda: self.schedule(now, feedback), now)

    def report(self, now: float) -> Report:
        """How the queues stand before any turn. The report shares nothing with the engine."""
        self._cluster.advance(now)
        return reports.queue_report(self._cluster, self._recall().pending.classes, now)

    def job_statuses(self, now: float) -> list[JobStatus]:
        """Our gangs that run or wait, without their reasons, which a plan has."""
        self._cluster.advance(now)
        return list(listings.job_statuses(self._cluster, now))

    def places_in_line(self, now: float) -> dict[GangId, Place]:
        self._cluster.advance(now)
        return listings.places_in_line(self._cluster, now)

    def node_statuses(self, now: float) -> list[NodeStatus]:
        """The nodes of the pool, with node-2 before node-10."""
        self._cluster.advance(now)
        return sorted(listings.node_statuses(self._cluster), key=lambda node: natural_order(node.name))

    def cards_of(self, pod: Pod) -> float:
        """A pod's GPUs. On a node, a slice is its part of a card."""
        return listings.cards_of(self._cluster, pod)

    def cards_it_ran_with(self, pod: Pod) -> float:
        """As `cards_of`, for a pod as given that has ended or whose claims are missing, as far as that still shows."""
        self._cluster.refresh()
        return listings.cards_of(self._cluster, replace(pod, spec=self._cluster.devices.spec_as_it_ran(pod)))

    def reservations(self, now: float) -> tuple[ReservationStatus, ...]:
        """How the dated reservations stand, as in the report."""
        self._cluster.advance(now)
        return reservation_statuses(self._cluster, now)

    def bearings(self, now: float) -> Callable[[Waiting], list[Bearing]]:
        """For each entry of a plan for this time, the dated reservations that could decide when it starts."""
        self._cluster.advance(now)
        return Bearings(self._cluster)

    def spent_moves(self, now: float) -> list[Move]:
        """The Moves that hold no room any more. One for another pool is left alone until it expires."""
        cluster, outside = self._cluster, self._cluster.gang_index.outside
        cluster.advance(now)
        spent = (move for name, move in cluster.moves.declared.items() if name not in cluster.moves.holding)
        return [each for each in spent if each.expires <= now or not any(pod.node in outside for pod in each.pods)]

    def idle_gpus(self, now: float) -> dict[str, IdleGpus]:
        """The idle GPUs of each kind, and where no waiting pod could use them."""
        self._cluster.advance(now)
        return reports.idle_gpus(self._cluster, self._recall().pending.classes, now)

    def gpus_idle_for(self, waiting: Iterable[Pod], held_nodes: Iterable[str]) -> int:
        """The free GPUs that an autoscaler keeps for these pods, which must still wait, or on nodes that we hold."""
        return reports.gpus_idle_for(self._refreshed, waiting, held_nodes)

    def verify(self, now: float, fresh: "Engine | None" = None) -> list[str]:
        """The names of the parts of the state that differ from a new engine's. There should be none."""
        fresh = fresh or Engine(self.settings, self.objects())
        return verify.differences(self._cluster, fresh._cluster, now)

    def _recall(self) -> _Memory:
        """The memory, up to date. The reference mode has a new one each time."""
        self.refresh()
        if self._memory is None:
            classes = EquivalenceClasses(self._cluster)
            pending = ParkedGangs(classes) if self.settings.batching else ReferenceGangs(classes)
            self._memory = _Memory(pending, News(pending), Outlook(classes), AwaitingBoot(pending), set())
        return self._memory

    def _revised_quota(self, memory: _Memory) -> QuotaTree:
        if memory.quota:
            memory.quota.revise(memory.stale_queues)
        else:
            memory.quota = QuotaTree(self._cluster, memory.pending.classes.demand_in)
        memory.stale_queues.clear()
        return memory.quota


def _revised_refusals(memory: _Memory, context: PassContext) -> Refusals:
    if memory.refusals:
        memory.refusals.begin_pass(context)
    else:
        memory.refusals = Refusals(VictimTable(context))
    return memory.refusals


def _with_reasons(
    plan: Plan, loop: PassLoop, memory: _Memory, explain: Container[GangId], reasons: Reasons, budget: PassBudget | None
) -> Plan:
    context, news, explainer = loop.context, memory.news, Explainer(loop, explain, memory.outlook.revise, bool(budget))
    plan, doubted = memory.outlook.update(loop, plan)
    news.doubt(doubted)
    if reasons is Reasons.ALL:
        news.forget()
        waiting_gangs = context.cluster.gang_index.waiting.items()
        states: Iterable[GangState] = (loop.gangs.get(key) or GangState(context, gang) for key, gang in waiting_gangs)
    else:
        states = news.take(loop, explainer, budget)
    told = sorted(((state.order, state.gang, list(explainer.waiting(state))) for state in states), key=itemgetter(0))
    waiting = tuple(entry for _, _, entries in told for entry in entries)
    shapes = len({context.cluster.shape_of(pod) for _, gang, _ in told for pod in gang.waiting()})
    expires = context.expires if context.expires <= context.now else plan.expires
    return replace(
        plan, waiting=waiting if reasons is Reasons.ALL else (), changed=waiting, shapes=shapes, expires=expires
    )
