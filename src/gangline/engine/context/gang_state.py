"""A gang's place in line, and how far it has got in this pass."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from msgspec.structs import replace

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Draft
from gangline.engine.placement.pod_sets import PodSet, group_members, selections, total_of
from gangline.engine.placement.search import Outcome
from gangline.model.gangs import Gang, order_of
from gangline.model.pods import Pod
from gangline.model.reasons import WaitingForMembers


class Turn:
    def __init__(self, draft: Draft, gang: Gang) -> None:
        self.gang, self.place, self.leaf = gang, order_of(gang), draft.books.leaf_of(gang.queue)
        self.refusal = draft.books.refusal(gang)  # what keeps its ready members out of the pass
        self._draft = draft
        self.outcome: Outcome | None = None  # of the last search for its minimum
        self.displaced = False  # some room that was held for it has been taken
        self.withdrawn_in = -1  # the last round in which some of its binds were struck out
        self.takes_overruns = False  # it reserves, and work that has overrun is all that it waits for
        self.reconsider()
        self.depends_on_pods = any(pod_set.shape.depends_on_pods for pod_set in self.pod_sets)

    def reconsider(self) -> None:
        """Sets it back to what the draft still has of it."""
        seats = self._draft.by_gang.get(self.gang.id, {})
        unbound = [
            pod
            for pod in self.gang.schedulable
            if pod.key not in seats or seats[pod.key].kind is not AssignmentKind.BIND
        ]
        self.pod_sets = [] if self.refusal else group_members(self._draft.cluster, unbound)
        has_started = not self.gang.missing.total or len(unbound) < len(self.gang.schedulable)
        self.kind: AssignmentKind | None = AssignmentKind.BIND if has_started else None  # what its minimum has reached
        self.nominated: set[str] = set()  # the members that this pass has nominated
        self.minimum_tried: Hashable = None
        self.spares_tried: Hashable = None

    def begin_again(self) -> None:
        """Its running members are to be evicted, so those that wait must make the minimum on their own."""
        gang = self.gang = replace(self.gang, running=(), missing=self.gang.min_running)
        self.reconsider()
        self.__dict__.pop("least_ask", None)
        if self.pod_sets and next(selections(self.pod_sets, gang.missing, ()), None) is None:
            self.refusal, self.pod_sets = (
                WaitingForMembers(len(gang.schedulable), gang.min_running.total, evicted=True),
                [],
            )

    @cached_property
    def least_ask(self) -> dict[str, int]:
        """What its minimum is charged, if it is made of the smallest members."""
        return total_of(next(selections(self.pod_sets, self.gang.missing, ())))

    def waiting(self) -> list[Pod]:
        return [pod for pod_set in self.pod_sets for pod in pod_set.members]

    def spares(self) -> list[PodSet]:
        """In the order of their first members, not by size: no spare needs another."""
        pod_sets = without(self.pod_sets, self.nominated) if self.nominated else list(self.pod_sets)
        if len(pod_sets) > 1:
            position = {pod.key: index for index, pod in enumerate(self.gang.schedulable)}
            pod_sets.sort(key=lambda pod_set: position[pod_set.members[0].key])
        return pod_sets


def without(pod_sets: Iterable[PodSet], keys: set[str]) -> list[PodSet]:
    return [rest for pod_set in pod_sets if (rest := pod_set.without(keys)).members]
