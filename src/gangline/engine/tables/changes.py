"""What has happened in the cluster that could help a gang that was refused. Heartbeats leave no trace here."""

from dataclasses import dataclass, field

from gangline.model.cluster import DisruptionBudget
from gangline.model.pods import GangId


@dataclass(slots=True)
class ClusterChanges:
    """The changes over some span of time, in just enough detail to tell which parked gangs to try again."""

    layout: bool = False  # nodes, queues, or what a plugin says that nodes offer
    freed: set[int] = field(default_factory=set)  # the rows where a pod, or a part of one, has left a view
    foreign_freed: bool = False  # one of those was another scheduler's
    budgets: set[DisruptionBudget] = field(default_factory=set)  # those that have changed, before and after
    gangs: set[GangId] = field(default_factory=set)  # those that wait, or did, and are not as they were
    running: set[GangId] = field(default_factory=set)  # those that run, or did, and are not as they were
    queues: set[str] = field(default_factory=set)  # those with a running gang that is not as it was

    def absorb(self, later: "ClusterChanges") -> None:
        """Adds later changes to these. Those to gangs are left out, since they are acted on at once."""
        self.layout |= later.layout
        self.budgets |= later.budgets
        self.freed |= later.freed
        self.foreign_freed |= later.foreign_freed
        self.queues |= later.queues
