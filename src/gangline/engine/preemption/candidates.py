"""Who could be made to give up room on each node, whoever the preemptor."""

import math
from collections import Counter
from collections.abc import Iterable

from gangline.engine.cluster.budgets import BudgetIndex
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import NO_DISRUPTION, Victim
from gangline.engine.preemption.gang_victims import GangVictims, keeps_its_minimum
from gangline.engine.preemption.held_room import HeldRoom
from gangline.engine.quota.freed import VictimCharge
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.cluster import DisruptionBudget
from gangline.model.gangs import Gang
from gangline.model.pods import GangId


class Candidates:
    """The possible victims, listed node by node when first asked for, and kept until their gang changes.

    It can serve pass after pass, if it is told of every change through `follow` and no node or Queue changes.
    """

    def __init__(self, context: PassContext) -> None:
        self.changed_rows: set[int] = set()  # where a pod has left, or `at` may differ; its reader empties it
        self._of_gang: dict[GangId, dict[int, list[Victim]]] = {}  # then by each row where it has a pod
        self._roles: dict[GangId, Counter[str]] = {}
        self._at: dict[int, list[Victim]] = {}
        self._foreign: dict[Assignment, Victim] = {}
        self._valid_until: dict[GangId, float] = {}
        self._changed_gangs: set[GangId] = set()
        self._changed_budgets: set[DisruptionBudget] = set()
        self.context, self.held, self._seen = context, HeldRoom(context), 0

    def follow(self, changes: ClusterChanges) -> None:
        """Takes note of what has changed in the cluster."""
        if self._of_gang or self._at:
            self.changed_rows |= changes.freed
            self._changed_gangs |= changes.running
            self._changed_budgets |= changes.budgets

    def begin_pass(self, context: PassContext) -> None:
        """Forgets what the last pass had planned, and the gangs that the cluster or the time has changed."""
        last, gangs = self.context, context.cluster.gang_index.gangs
        self.context, self.held, self._seen = context, HeldRoom(context), 0
        self._forget_planned(last.changes)
        self._foreign.clear()
        changed = self._changed_gangs | {key for key, time in self._valid_until.items() if time <= context.now}
        if context.now < last.now:
            changed.update(self._of_gang)
        if self._changed_budgets:
            selecting = BudgetIndex(self._changed_budgets).selecting
            listed = (gangs[key] for key in self._of_gang.keys() - changed if key in gangs)
            changed.update([gang.id for gang in listed for pod in gang.running if any(selecting(pod))])
        row_of = context.nodes.row_of
        self._forget(changed, (row_of[pod.node] for key in changed if key in gangs for pod in gangs[key].running))
        self._changed_gangs, self._changed_budgets = set(), set()

    def at(self, row: int) -> list[Victim]:
        """All that have a pod on this node. Do not write to the list."""
        self.catch_up()
        if row not in self._at:
            self._at[row] = self._find_at(row)
        return self._at[row]

    def catch_up(self) -> None:
        """Forgets the victims of the nodes and gangs that the pass has changed."""
        if self._seen != len(self.context.changes):
            self._forget_planned(self.context.changes[self._seen :])
            self._seen = len(self.context.changes)

    def forget_all(self) -> None:
        """For the reference mode, which keeps none."""
        self._forget(list(self._of_gang), list(self._at))

    def whole(self, gang: Gang) -> Victim | None:
        """A whole gang as a victim, whatever protects it. None if none of its pods runs any more."""
        its = GangVictims(self.context, self.held, gang)
        return its.victim(its.running + its.bound + its.nominated, False, None) if its.running else None

    def planned_part(self, victim: Victim) -> Victim | None:
        """The pods that this pass has placed, as a victim of their own, if this whole gang has running ones too."""
        planned = victim.planned()
        if victim.gang and victim.is_running and planned and not victim.is_part:
            return GangVictims(self.context, self.held, victim.gang).victim(planned, False, None)
        return None

    def is_undeletable(self, victim: Victim) -> bool:
        """Whether the API server has lately refused to delete any of its pods."""
        refused = self.context.feedback.undeletable
        return bool(refused) and any(each.pod.key in refused for each in victim.assignments)

    def keeps_its_minimum(self, gang: Gang, elastic: list[Victim]) -> bool:
        """Whether a gang would still be whole without these parts."""
        self.catch_up()
        if gang.id not in self._roles:
            self._roles[gang.id] = GangVictims(self.context, self.held, gang).roles()
        return keeps_its_minimum(gang, self._roles[gang.id], [each for part in elastic for each in part.assignments])

    def _forget_planned(self, assignments: list[Assignment]) -> None:
        if self._of_gang or self._at:
            self._forget({each.pod.membership.gang for each in assignments}, (each.row for each in assignments))

    def _forget(self, gangs: Iterable[GangId], rows: Iterable[int]) -> None:
        changed = set(rows)
        for gang in gangs:
            self._roles.pop(gang, None)
            self._valid_until.pop(gang, None)
            changed.update(self._of_gang.pop(gang, ()))
        self.changed_rows |= changed
        for row in changed:
            self._at.pop(row, None)

    def _find_at(self, row: int) -> list[Victim]:
        found, cluster = [], self.context.cluster
        gangs = {pod.membership.gang for pod in cluster.residents.get(row, {}).values() if cluster.is_ours(pod)}
        for each in self.context.by_row.get(row, {}).values():
            if cluster.is_ours(each.pod):
                gangs.add(each.pod.membership.gang)
            else:
                charge = VictimCharge(each.shape.charge, each.shape.charge)
                found.append(self._foreign.setdefault(each, Victim((each,), charge, None, None, True, NO_DISRUPTION)))
        for gang in gangs:
            found += (self._of_gang.get(gang) or self._list(gang)).get(row, ())
        return found

    def _list(self, key: GangId) -> dict[int, list[Victim]]:
        gang = self.context.cluster.gang_index.gangs.get(key)
        if gang is None:
            return {}
        its = GangVictims(self.context, self.held, gang)
        if by_row := its.by_row():
            self._of_gang[key] = by_row
            if its.valid_until < math.inf:
                self._valid_until[key] = its.valid_until
        return by_row
