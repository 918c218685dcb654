"""Checks a ledger's sums and a plan against the objects that they were made from."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gangline.model.cluster import ClusterObject
from gangline.model.nodes import Node
from gangline.model.plans import Plan
from gangline.model.pods import GangId, Phase, Pod
from gangline.model.queues import Queue
from gangline.model.settings import Settings
from tests.oracle import AuditError
from tests.oracle.filters import Filters

Free = Mapping[tuple[str, str], int]  # by node and resource


class Audit:
    def __init__(self, objects: Sequence[ClusterObject], settings: Settings, now: float) -> None:
        self.filters, self._time = Filters(objects, settings.pool), now
        pods = [item for item in objects if isinstance(item, Pod)]
        nodes = self.filters.nodes
        self.now = [(pod, nodes[pod.node]) for pod in pods if pod.node in nodes and pod.phase is Phase.ACTIVE]
        self.later = [(p, node) for p, node in self.now if p.deleted is None or now - p.deleted >= settings.stuck_after]
        # A victim may be in the way of a cap, which only `EvictionRights` judges.
        self._has_caps = any(isinstance(item, Queue) and (item.limit or item.reserve) for item in objects)
        self._gangs: dict[GangId, list[Pod]] = {}
        for pod in pods:
            if pod.scheduler in settings.scheduler_names:
                self._gangs.setdefault(pod.membership.gang, []).append(pod)

    def check_free(self, now: Free, later: Free) -> None:
        for name, claimed, placed in (("now", now, self.now), ("later", later, self.later)):
            free = {(node.name, r): n for node in self.filters.nodes.values() for r, n in node.allocatable.items()}
            for pod, node in placed:
                for resource, amount in pod.spec.requests:
                    free[node.name, resource] = free.get((node.name, resource), 0) - amount
            for key in free.keys() | claimed.keys():
                _require(claimed.get(key, 0) == max(free.get(key, 0), 0), f"the {name} view is wrong about {key}")

    def check_plan(self, plan: Plan) -> None:
        bound = {bind.pod.key for bind in plan.binds}
        listed = Counter([bind.pod.key for bind in plan.binds] + [p.key for entry in plan.waiting for p in entry.pods])
        unbound = Counter(pod.key for members in self._gangs.values() for pod in members if _is_unbound(pod))
        _require(listed == unbound, f"not listed exactly once: {sorted((listed - unbound) + (unbound - listed))}")

        evicted = {eviction.pod.key for eviction in plan.evictions}
        now, later = list(self.now), [placed for placed in self.later if placed[0].key not in evicted]
        for bind in plan.binds:
            _require(not bind.pod.gates and not bind.pod.blocker, f"{bind.pod.key} may not be bound")
            node = self._node_that_takes(bind.pod, bind.node, now)
            now.append((bind.pod, node))
            later.append((bind.pod, node))
        for fault in self.filters.volumes.faults(now[len(self.now) :], plan.prebinds):
            raise AuditError(fault)

        nominees = [
            (n.pod, self.filters.nodes[n.node]) for n in plan.nominations + plan.foreign_nominations + plan.expected
        ]
        for pod, node in nominees:
            _require(pod.key not in bound, f"{pod.key} is both bound and nominated")
            self._node_that_takes(
                pod, node.name, later + [other for other in nominees if other[0] is not pod], is_now=False
            )

        for gang in {bind.pod.membership.gang for bind in plan.binds}:
            _require(self.is_whole(gang, bound, evicted), f"gang {gang} is bound in part")
        nominated = {nomination.pod.key for nomination in plan.nominations}
        for entry in plan.waiting:
            if entry.reason.code == "WaitingForRoom":
                _require(
                    all(pod.key in nominated for pod in entry.pods), f"{entry.gang} waits for room it does not hold"
                )
                _require(
                    self.is_whole(entry.gang, bound | nominated, evicted), f"gang {entry.gang} is nominated in part"
                )
        self._check_evictions(plan, later, nominees)

    def _check_evictions(self, plan: Plan, later: list[tuple[Pod, Node]], nominees: list[tuple[Pod, Node]]) -> None:
        evicted = {eviction.pod.key for eviction in plan.evictions}
        starting = {placement.pod.key for placement in plan.binds + plan.nominations}
        _require(len(evicted) == len(plan.evictions), "a pod is evicted twice")
        for eviction in plan.evictions:
            pod, gang = eviction.pod, eviction.pod.membership.gang
            running = [p for p in self._gangs.get(gang, ()) if p.node and p.phase is Phase.ACTIVE and p.deleted is None]
            _require(pod in running and not any(p.policy.protection for p in running), f"{pod.key} may not be evicted")
            goes_whole = all(member.key in evicted for member in running)
            is_whole_after = self.is_whole(gang, {bind.pod.key for bind in plan.binds}, evicted)
            _require(goes_whole or is_whole_after, f"gang {gang} is evicted in part")
            if eviction.reason == "GangIncomplete":
                _require(not self.is_whole(gang, ()), f"gang {gang} is not incomplete")
                continue
            if eviction.reason == "Overran":
                _require(pod.started + pod.policy.runtime < self._time, f"{pod.key} has not overrun")
                since = min(p.created for p in self._gangs[eviction.preemptor] if _is_unbound(p))
                _require(since <= pod.started, f"gang {eviction.preemptor} was not waiting when {pod.key} started")
            preemptors = [p for p, _ in nominees if p.membership.gang == eviction.preemptor and p.key in starting]
            _require(
                bool(preemptors) and self.is_whole(eviction.preemptor, starting, evicted),
                f"{pod.key} is evicted in vain",
            )
            _require(
                all(preemptor.policy.may_evict for preemptor in preemptors), f"gang {eviction.preemptor} may not evict"
            )
            back = [
                (p, self.filters.nodes[p.node])
                for p in (running if goes_whole else [pod])
                if p.node in self.filters.nodes
            ]
            is_in_the_way = any(
                self.filters.broken(
                    nominee, node, later + back + [other for other in nominees if other[0] is not nominee]
                )
                for nominee, node in nominees
            )
            _require(is_in_the_way or self._has_caps, f"{pod.key} is in nobody's way")

    def is_whole(self, gang: GangId, starting: Collection[str], evicted: Collection[str] = ()) -> bool:
        """Whether the gang has its minimum once these pods have started."""
        real = [pod for pod in self._gangs[gang] if not pod.is_placeholder]
        live = [pod for pod in real if pod.phase is Phase.ACTIVE and pod.deleted is None]
        this_run = [
            p
            for p in real
            if not p.controller or p.membership.is_of_this_run or any(o.controller == p.controller for o in live)
        ]
        done = [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
        counted = done + [pod for pod in live if (pod.node and pod.key not in evicted) or pod.key in starting]
        of_role = Counter(pod.membership.role for pod in counted)
        minimum = max((pod.membership.minimum or 0 for pod in live + done), default=0)
        has_roles = all(of_role[role] >= count for pod in live for role, count in pod.membership.roles)
        return (
            0 < minimum <= len(counted)
            and has_roles
            and all(of_role[pod.membership.role] >= pod.membership.role_minimum for pod in this_run)
        )

    def _node_that_takes(self, pod: Pod, name: str, placed: list[tuple[Pod, Node]], is_now: bool = True) -> Node:
        _require(name in self.filters.nodes, f"{pod.key} is sent to {name}, which does not exist")
        broken = self.filters.broken(pod, self.filters.nodes[name], placed, is_now)
        _require(not broken, f"{pod.key} on {name} breaks {', '.join(broken)}")
        return self.filters.nodes[name]


def _is_unbound(pod: Pod) -> bool:
    return not pod.is_placeholder and not pod.node and pod.phase is Phase.ACTIVE and pod.deleted is None


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AuditError(problem)
