"""Checks the engine's sums and a plan against the objects that they were made from."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from gangline.model.cluster import ClusterObject
from gangline.model.plans import Plan
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.oracle import FOR_NOBODY, AuditError, require
from tests.oracle.budgets import check_budgets
from tests.oracle.cluster import Cluster
from tests.oracle.costs import check_costs
from tests.oracle.declared_ends import check_declared_ends
from tests.oracle.devices import Devices
from tests.oracle.evictions import check_evictions
from tests.oracle.fair_shares import possible_shares
from tests.oracle.filters import Occupancy, matches
from tests.oracle.gpus import amounts_charged
from tests.oracle.holds import check_holds
from tests.oracle.limits import check_enforced_ends
from tests.oracle.models import check_models
from tests.oracle.moves import check_moves
from tests.oracle.outcome import Outcome
from tests.oracle.turn_order import TurnOrder

Free = Mapping[tuple[str, str], int]  # by node and resource

_MOST_SHARE_TABLES = 256


class Audit:
    """The judge of the plans for one cluster at one moment. Each check raises `AuditError`, naming the rule."""

    def __init__(
        self,
        objects: Sequence[ClusterObject],
        settings: Settings,
        now: float,
        default_queues: Mapping[str, str] | None = None,
        given: Sequence[ClusterObject] = (),
    ) -> None:
        """Where there are devices, nodes and pods come with their cards counted, and `given` has them without."""
        self.cluster = Cluster(objects, settings, now, default_queues or {})
        if given:
            self.cluster.filters.devices = Devices(given, matches)
            self._check_charges()

    def check_free(self, now: Free, later: Free) -> None:
        cluster = self.cluster
        for name, claimed, placed in (("now", now, cluster.now), ("later", later, cluster.later)):
            free = {(node.name, r): n for node in cluster.nodes.values() for r, n in node.allocatable.items()}
            for pod, node in placed:
                for resource, amount in pod.spec.requests:
                    free[node.name, resource] = free.get((node.name, resource), 0) - amount
            for key in free.keys() | claimed.keys():
                require(claimed.get(key, 0) == max(free.get(key, 0), 0), f"the {name} view is wrong about {key}")

    def check_plan(self, plan: Plan) -> None:
        self._check_lists(plan)
        placements = plan.binds + plan.nominations + plan.placeholders
        self.cluster.planned = {each.pod.key: self.cluster.nodes[each.node] for each in placements}
        outcome = Outcome(self.cluster, plan)
        self._check_nodes(plan, outcome)
        self._check_gangs(plan, outcome)
        check_models(self.cluster, plan)
        for cap in outcome.broken_caps():
            raise AuditError(cap)
        check_evictions(self.cluster, plan)
        check_enforced_ends(self.cluster, plan)
        check_holds(self.cluster, plan)
        check_budgets(self.cluster, plan.evictions)
        for victim in self._victims(plan, outcome):
            require(outcome.is_in_the_way(victim), f"{victim[0].key} is in nobody's way")
        check_moves(self.cluster, plan, outcome)
        if plan.evictions:
            if not plan.move:
                self._check_rights(plan, outcome)
            check_declared_ends(self.cluster, plan)

    def check_costs(self, plan: Plan) -> None:
        """Checks what the plan says that its evictions cost."""
        check_costs(self.cluster, plan.evictions)

    def _check_charges(self) -> None:
        """Each claim that running pods have is charged once, by its devices."""
        devices, running = self.cluster.filters.devices, [each for each in self.cluster.now if each[0].spec.devices]
        claims = {claim for pod, node in running for claim in devices.claims_of(pod, node) or () if claim.allocation}
        held = sum(devices.gpus_in(claim.allocation.devices) for claim in claims)
        allocated = (pod for pod, node in running if all(x.allocation for x in devices.claims_of(pod, node) or ()))
        charged = sum(
            dict(amounts_charged(pod)).get("nvidia.com/gpu", 0) for pod in allocated if devices.has_claims(pod)
        )
        require(held == charged, f"running pods have {held} GPUs by claims, and are charged {charged}")

    def _check_lists(self, plan: Plan) -> None:
        listed = Counter([bind.pod.key for bind in plan.binds] + [p.key for entry in plan.waiting for p in entry.pods])
        unbound = Counter(p.key for gang in self.cluster.gangs.values() for p in gang.waiting if not p.is_placeholder)
        require(listed == unbound, f"not listed exactly once: {sorted((listed - unbound) + (unbound - listed))}")
        placed = Counter()
        for each in plan.binds + plan.nominations + plan.foreign_nominations + plan.placeholders:
            require(each.node in self.cluster.nodes, f"{each.pod.key} is sent to {each.node}, which does not exist")
            placed[each.pod.key] += 1
            require(placed[each.pod.key] == 1, f"{each.pod.key} is given a node twice")

    def _check_nodes(self, plan: Plan, outcome: Outcome) -> None:
        """A bind must fit now, after the binds before it. A nominee must fit later, beside all the others."""
        filters, now = self.cluster.filters, Occupancy(self.cluster.now)
        for pod, node in outcome.bound:
            require(not pod.gates and not pod.blocker, f"{pod.key} may not be bound")
            broken = filters.broken(pod, node, now.around(pod, node))
            require(not broken, f"{pod.key} on {node.name} breaks {', '.join(broken)}")
            now.add(pod, node)
        for fault in (*filters.volumes.faults(outcome.bound, plan.prebinds), *filters.devices.faults(plan)):
            raise AuditError(fault)
        for pod, node in outcome.nominees:
            broken = outcome.broken(pod, node, outcome.occupancy.around(pod, node))
            require(not broken, f"{pod.key} on {node.name} breaks {', '.join(broken)}")

    def _check_gangs(self, plan: Plan, outcome: Outcome) -> None:
        gangs, bound = self.cluster.gangs, {bind.pod.key for bind in plan.binds}
        for key in {bind.pod.membership.gang for bind in plan.binds}:
            gangs[key].check_binds(bound, outcome.evicted)
        for key in {pod.membership.gang for pod in outcome.new}:
            require(self.cluster.is_admitted(gangs[key]), f"gang {key} is given room, but its queue does not take it")
        nominated = {nomination.pod.key for nomination in plan.nominations}
        starting = bound | nominated
        for entry in plan.waiting:
            if entry.reason.code == "WaitingForRoom":
                require(
                    all(pod.key in nominated for pod in entry.pods), f"{entry.gang} waits for room it does not hold"
                )
                require(
                    gangs[entry.gang].facts.may_have_grown or gangs[entry.gang].is_whole(starting, outcome.evicted),
                    f"gang {entry.gang} is nominated in part",
                )

    def _victims(self, plan: Plan, outcome: Outcome) -> Iterator[Sequence[Pod]]:
        """The gangs, elastic pods and subgroups that go for others."""
        for key in dict.fromkeys(e.pod.membership.gang for e in plan.evictions if e.reason not in FOR_NOBODY):
            gang = self.cluster.gangs[key]
            evicted = [pod for pod in gang.running if pod.key in outcome.evicted]
            goes_whole = len(evicted) == len(gang.running) and gang.facts.finished is None
            yield from [evicted] if goes_whole else gang.units(evicted)

    def _check_rights(self, plan: Plan, outcome: Outcome) -> None:
        denials = []
        for shares in islice(possible_shares(self.cluster), _MOST_SHARE_TABLES):
            if not (denial := TurnOrder(self.cluster, plan, outcome, shares).denial()):
                return
            denials.append(denial)
        raise AuditError(denials[0])
