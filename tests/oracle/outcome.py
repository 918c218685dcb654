"""The cluster as a plan would leave it, once its victims have gone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gangline.model.nodes import Node
from gangline.model.plans import Plan
from gangline.model.pods import Pod, Protection
from tests.oracle.cluster import Cluster
from tests.oracle.filters import Occupancy, Placed, looks_beyond_its_node
from tests.oracle.holds import once_booted
from tests.oracle.queues import Usage, broken_caps, total


class Outcome:
    """Who is where, and what the queues use."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        def located(placements):
            return [(placement.pod, cluster.nodes[placement.node]) for placement in placements]

        self._cluster = cluster
        self.evicted = {eviction.pod.key for eviction in plan.evictions}
        self.bound = located(plan.binds)
        self.nominees = located(plan.nominations + plan.foreign_nominations + plan.placeholders)
        self.new = [pod for pod, _ in self.bound + self.nominees if cluster.is_ours(pod)]
        staying = [(pod, node) for pod, node in cluster.later if pod.key not in self.evicted]
        self.occupancy = Occupancy(staying + self.bound + self.nominees)

        in_use = cluster.in_use()
        self.reservable = cluster.free(cluster.later) + total(cluster.charges(in_use))
        self._booted = once_booted(cluster)
        self._on_booted = {each.pod.key for each in plan.placeholders if each.node in self._booted}
        for node in (node for node in self._booted.values() if not node.cordoned):
            as_it_is = cluster.nodes[node.name]
            offered_now = Counter(as_it_is.allocatable if as_it_is.taints == node.taints else {})
            self.reservable += cluster.offered(Counter(node.allocatable) - offered_now, node)
        self._charged = [pod for pod in in_use if pod.key not in self.evicted] + self.new
        self.usage = Usage(cluster.tree, cluster.charges(self._charged))
        self._new_charges = Counter(cluster.charges(self.new))

        self._nominees_on: dict[str, list[tuple[Pod, Node]]] = defaultdict(list)
        for pod, node in self.nominees:
            self._nominees_on[node.name].append((pod, node))
        self._far_sighted = [(pod, node) for pod, node in self.nominees if looks_beyond_its_node(pod)]

    def broken(self, pod: Pod, node: Node, placed: Placed) -> list[str]:
        """The rules that a nominee breaks. Room that is only held may be on a node that is booting."""
        as_it_is = self._cluster.filters.broken(pod, node, placed, False)
        if not as_it_is or node.name not in self._booted:
            return as_it_is
        booted = self._booted[node.name]
        beside = [(other, booted if its_node is node else its_node) for other, its_node in placed]
        if pod.key in self._on_booted:
            return self._cluster.filters.broken(pod, booted, beside, False)
        return as_it_is

    def broken_caps(self) -> Iterator[str]:
        """The caps that the binds and nominations break."""
        cluster, tree = self._cluster, self._cluster.tree
        yield from broken_caps(self.usage, self._new_charges, self.reservable)
        new = [pod for pod in self.new if pod.policy.protection is Protection.NOT_PREEMPTIBLE]
        gangs = {pod.membership.gang for pod in new}
        gangs |= {key for key, gang in cluster.gangs.items() if gang.protection is Protection.NOT_PREEMPTIBLE}
        protected = Usage(
            tree, cluster.charges(p for p in self._charged if p.membership.gang in gangs and not p.deleted)
        )
        for key in {pod.membership.gang for pod in new}:
            charges = cluster.charges(pod for pod in new if pod.membership.gang == key)
            asked = total(charges)
            for name in filter(tree.has_quotas, tree.paths[charges[0].leaf]):
                counted = tree.counted(name, tree.governed(name), asked)
                if any(asked[r] and protected.of(name, r) > tree.quota(name, r) for r in counted):
                    yield f"queue {name} would have more non-preemptible work than its quota"

    def is_in_the_way(self, victim: Sequence[Pod]) -> bool:
        """Whether these pods, if they stayed, would break a nomination or a cap."""
        back = self.on_their_nodes(victim)
        beside = [nominee for name in {node.name for _, node in back} for nominee in self._nominees_on[name]]
        afar = self.nominees if any(pod.spec.anti_affinity for pod in victim) else self._far_sighted
        return self._breaks(beside, back) or self._breaks(afar, back) or self.breaks_a_cap(victim)

    def breaks_a_cap(self, victim: Sequence[Pod]) -> bool:
        """Whether these pods, if they stayed, would put new work over a limit or into a reserve."""
        usage = self.usage.changed(more=self._cluster.charges(victim))
        return any(broken_caps(usage, self._new_charges, self.reservable))

    def upsets_a_spread(self, victim: Sequence[Pod]) -> bool:
        """Whether these pods, if they stayed, would break a nominee's spread, which every pod placed must keep."""
        spreading = [(pod, node) for pod, node in self._far_sighted if pod.spec.spread]
        return self._breaks(spreading, self.on_their_nodes(victim))

    def on_their_nodes(self, pods: Iterable[Pod]) -> list[tuple[Pod, Node]]:
        return [(pod, self._cluster.nodes[pod.node]) for pod in pods if pod.node in self._cluster.nodes]

    def _breaks(self, nominees: Iterable[tuple[Pod, Node]], back: Placed) -> bool:
        return any(self.broken(pod, node, [*self.occupancy.around(pod, node), *back]) for pod, node in nominees)
