"""Which pods of an owner group keep together on the network: the gang, its subgroups, and runs of its ranks."""

from collections.abc import Iterator, Sequence

from gangline.engine.gangs.directory import Lookups
from gangline.model.owners import PodGroup
from gangline.model.pods import GangId, Phase, Pod
from gangline.model.reasons import Invalid
from gangline.model.selectors import matches
from gangline.model.topologies import WITHIN, Levels, Rank, Topology, TopologyConstraint, TopologyRequest

# Kubeflow numbers each role from 0, but these come first in the job's own order, and the workers follow on.
_LEADERS, _WORKERS = ("master", "chief"), "worker"
_NO_RANKS = Invalid(
    "its topology binds segments, but its pods have no rank, such as the completion index of an Indexed Job"
)


class TopologyConstraints:
    """Gives the pods of one owner group their constraints, from their PodGroup, annotations or owner."""

    def __init__(
        self, members: Sequence[Pod], group: PodGroup | None, owners: TopologyRequest, lookups: Lookups
    ) -> None:
        self._group, self._owners, self._lookups = group, owners, lookups
        live = (pod for pod in members if pod.phase is Phase.ACTIVE and pod.deleted is None)
        self._of_other_members = next(
            (pod.link.topology_request.gang for pod in live if pod.link and pod.link.topology_request.gang), None
        )
        self._ranks = [pod.rank for pod in members if pod.rank and self._request_of(pod).segments]
        self._has_a_leader = any(series in _LEADERS for series, _ in self._ranks)

    def of(self, pod: Pod, gang: GangId) -> tuple[TopologyConstraint, ...]:
        """The pod's constraints, the widest first."""
        return tuple(
            self._constraint(f"{gang} {gang.tie} {part}", topology) for part, topology in self._topologies(pod)
        )

    def blocker_of(self, pod: Pod) -> Invalid | None:
        """Why the pod must wait, if it asks for segments and no member has a rank.

        A launcher alone may lack one, and is then in no segment.
        """
        return _NO_RANKS if self._is_segmented(pod) and not self._ranks else None

    def _topologies(self, pod: Pod) -> Iterator[tuple[str, Topology]]:
        group, segments = self._group, self._request_of(pod).segments
        if topology := (group and group.topology) or self._request_of(pod).gang or self._of_other_members:
            yield "", topology
        subgroups = group.subgroups if group else ()
        for each in subgroups:
            if matches(each.pods, pod.labels) and all(key in pod.labels for key in each.keys):
                yield " ".join(["subgroup", each.name, *(pod.labels[key] for key in each.keys)]), each.topology
        if segments and pod.rank and self._is_segmented(pod):
            series, index = self._in_the_job(pod.rank)
            yield f"segment {series} {max(index - segments.extra, 0) // segments.size}", segments.topology

    def _request_of(self, pod: Pod) -> TopologyRequest:
        return (pod.link and pod.link.topology_request) or self._owners

    def _is_segmented(self, pod: Pod) -> bool:
        """Whether the pod's own segments apply. KAI's pod-grouper turns them into subgroups, and then those hold."""
        return bool(self._request_of(pod).segments) and not (self._group and self._group.subgroups)

    def _in_the_job(self, rank: Rank) -> Rank:
        """A rank within a role as a rank in the whole job, where the leader comes before the workers."""
        series, index = rank
        if series in _LEADERS:
            return _WORKERS, index
        return series, index + (series == _WORKERS and self._has_a_leader)

    def _constraint(self, name: str, topology: Topology) -> TopologyConstraint:
        levels = self._lookups.find(Levels, topology.source)
        if levels is None:
            return TopologyConstraint(name, topology.required, topology.preferred)
        aliases = dict(levels.aliases)
        required = _keys_from(aliases.get(topology.required, topology.required), levels)[0]
        preferred = (key for level in topology.preferred for key in _keys_from(aliases.get(level, level), levels))
        return TopologyConstraint(name, required, tuple(preferred))


def _keys_from(label: str, levels: Levels) -> list[str]:
    """The key of this level, and of each wider one."""
    if label not in levels.labels:
        return [label]
    return [WITHIN.join(levels.labels[:depth]) for depth in range(levels.labels.index(label) + 1, 0, -1)]
