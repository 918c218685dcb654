"""What is kept from pass to pass of the waiting gangs' need for nodes, and how that changes their reasons."""

from collections.abc import Iterator

from msgspec.structs import replace

from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.classes import EquivalenceClasses
from gangline.engine.scale_up.limits import Limits
from gangline.engine.scheduling.run import PassLoop
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.plans import Waiting
from gangline.model.pods import GangId
from gangline.model.reasons import Reason, SearchBudgetSpent, Unschedulable


class Outlook:
    """Must be told of every change through `follow`, and of every pass through `update` or `forget`."""

    _context: PassContext  # of the last update

    def __init__(self, classes: EquivalenceClasses) -> None:
        self._classes, self._limits = classes, Limits(classes)

    def follow(self, changes: ClusterChanges) -> None:
        if changes.layout:
            self.forget()
        self._limits.follow(changes.gangs, changes.queues)

    def forget(self) -> None:
        self._limits = Limits(self._classes)

    def update(self, loop: PassLoop) -> set[GangId]:
        """Takes in a finished pass. Returns the gangs of which `revise` may say something new."""
        self._context = loop.context
        return self._limits.update(loop.context)

    def revise(self, state: GangState, entries: list[Waiting]) -> Iterator[Waiting]:
        """A gang's reasons, with `OverLimit` for the pods for which no node should be bought."""
        for entry in entries:
            beyond = self._limits.beyond(self._context, state.gang.id) if _wants_nodes(entry.reason) else None
            if beyond is None:
                yield entry
                continue
            count, excess = beyond
            if within := entry.pods[:-count]:
                yield replace(entry, pods=within)
            yield replace(entry, pods=entry.pods[-count:], reason=excess)


def _wants_nodes(reason: Reason) -> bool:
    """Whether pods with this reason have no room, and more nodes could give them some."""
    if isinstance(reason, SearchBudgetSpent):
        return reason.steps > 0
    return isinstance(reason, Unschedulable) and not reason.blocked and not reason.hold
