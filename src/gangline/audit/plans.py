"""Checks a ledger's sums and a plan against the objects that they were made from."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gangline.audit import AuditError
from gangline.audit.filters import Filters
from gangline.model.cluster import ClusterObject
from gangline.model.nodes import Node
from gangline.model.plans import Plan
from gangline.model.pods import GangId, Phase, Pod
from gangline.model.settings import Settings

Free = Mapping[tuple[str, str], int]  # by node and resource


class Audit:
    def __init__(self, objects: Sequence[ClusterObject], settings: Settings, now: float) -> None:
        self.filters = Filters(objects)
        pods = [item for item in objects if isinstance(item, Pod)]
        nodes = self.filters.nodes
        self.now = [(pod, nodes[pod.node]) for pod in pods if pod.node in nodes and pod.phase is Phase.ACTIVE]
        self.later = [(p, node) for p, node in self.now if p.deleted is None or now - p.deleted >= settings.stuck_after]
        self._gangs: dict[GangId, list[Pod]] = {}
        for pod in pods:
            if pod.scheduler in settings.scheduler_names:
                self._gangs.setdefault(pod.membership.gang, []).append(pod)

    def check_free(self, now: Free, later: Free) -> None:
        for name, claimed, placed in (("now", now, self.now), ("later", later, self.later)):
            free = {(node.name, r): n for node in self.filters.nodes.values() for r, n in node.allocatable.items()}
            for pod, node in placed:
                for resource, amount in pod.needs.requests:
                    free[node.name, resource] = free.get((node.name, resource), 0) - amount
            for key in free.keys() | claimed.keys():
                _require(claimed.get(key, 0) == max(free.get(key, 0), 0), f"the {name} view is wrong about {key}")

    def check_plan(self, plan: Plan) -> None:
        bound = {bind.pod.key for bind in plan.binds}
        listed = Counter([bind.pod.key for bind in plan.binds] + [p.key for entry in plan.waiting for p in entry.pods])
        unbound = Counter(pod.key for members in self._gangs.values() for pod in members if _is_unbound(pod))
        _require(listed == unbound, f"not listed exactly once: {sorted((listed - unbound) + (unbound - listed))}")

        now, later = list(self.now), list(self.later)
        for bind in plan.binds:
            _require(not bind.pod.gates and not bind.pod.flaw, f"{bind.pod.key} may not be bound")
            node = self._node_that_takes(bind.pod, bind.node, now)
            now.append((bind.pod, node))
            later.append((bind.pod, node))
        nominees = [(n.pod, self.filters.nodes[n.node]) for n in plan.nominations + plan.foreign_nominations]
        for pod, node in nominees:
            _require(pod.key not in bound, f"{pod.key} is both bound and nominated")
            self._node_that_takes(pod, node.name, later + [other for other in nominees if other[0] is not pod])

        for gang in {bind.pod.membership.gang for bind in plan.binds}:
            _require(self.is_whole(gang, bound), f"gang {gang} is bound in part")
        nominated = {nomination.pod.key for nomination in plan.nominations}
        for entry in plan.waiting:
            if entry.reason.code == "WaitingForRoom":
                _require(
                    all(pod.key in nominated for pod in entry.pods), f"{entry.gang} waits for room it does not hold"
                )
                _require(self.is_whole(entry.gang, bound | nominated), f"gang {entry.gang} is nominated in part")

    def is_whole(self, gang: GangId, starting: Collection[str]) -> bool:
        """Whether the gang has its minimum once these pods have started."""
        live = [pod for pod in self._gangs[gang] if pod.phase is Phase.ACTIVE and pod.deleted is None]
        this_run = [p for p in self._gangs[gang] if not p.controller or any(o.controller == p.controller for o in live)]
        done = [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
        counted = done + [pod for pod in live if pod.node or pod.key in starting]
        of_role = Counter(pod.membership.role for pod in counted)
        minimum = max((pod.membership.minimum or 0 for pod in live + done), default=0)
        return 0 < minimum <= len(counted) and all(
            of_role[pod.membership.role] >= pod.membership.role_minimum for pod in this_run
        )

    def _node_that_takes(self, pod: Pod, name: str, placed: list[tuple[Pod, Node]]) -> Node:
        _require(name in self.filters.nodes, f"{pod.key} is sent to {name}, which does not exist")
        broken = self.filters.broken(pod, self.filters.nodes[name], placed)
        _require(not broken, f"{pod.key} on {name} breaks {', '.join(broken)}")
        return self.filters.nodes[name]


def _is_unbound(pod: Pod) -> bool:
    return not pod.node and pod.phase is Phase.ACTIVE and pod.deleted is None


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AuditError(problem)
