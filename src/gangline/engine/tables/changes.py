"""What has happened to the ledger that could help a gang that was refused. Heartbeats leave no trace here."""

from dataclasses import dataclass, field

from gangline.model.pods import GangId


@dataclass(slots=True)
class ClusterChanges:
    layout: bool = False  # nodes, queues, or what storage has to offer
    freed: set[int] = field(default_factory=set)  # the rows where a pod, or a part of one, has left a view
    foreign_freed: bool = False  # one of those was another scheduler's
    budgets: bool = False
    gangs: set[GangId] = field(default_factory=set)  # those that wait, or did, and are not as they were
    queues: set[str] = field(default_factory=set)  # those with a running gang that is not as it was
    demands: set[str] = field(default_factory=set)  # queues with such a waiting gang

    def absorb(self, later: "ClusterChanges") -> None:
        """All that a pass has yet to act on, once the lots have been revised."""
        self.layout |= later.layout
        self.budgets |= later.budgets
        self.freed |= later.freed
        self.foreign_freed |= later.foreign_freed
        self.queues |= later.queues
