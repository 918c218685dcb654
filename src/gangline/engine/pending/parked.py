"""The lots that passes leave out. Each is screened again only when something changes that its grounds rest on."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from gangline.engine.cluster.running import Overruns
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Draft
from gangline.engine.pending.classes import Lot, Lots
from gangline.engine.pending.failures import Refusals
from gangline.engine.pending.precheck import EVERYTHING, Grounds, Screening, Why
from gangline.engine.pending.proofs import Misfit, Proof, Shortage
from gangline.engine.pending.starving import Elders
from gangline.engine.placement.pod_sets import group_members
from gangline.engine.quota.reclaim import Claim
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.gangs import Gang, order_of
from gangline.model.plans import Reserved
from gangline.model.pods import GangId
from gangline.model.reasons import CapKind

_MAX_SCREENINGS = 4  # in one pass that keeps freeing room; after that everyone is woken


class Parking:
    """One that is `lasting` follows its ledger from pass to pass, and takes its changes. A ledger can have only one."""

    def __init__(self, cluster: ClusterState, lasting: bool = False) -> None:
        self.cluster, self._is_lasting = cluster, lasting
        cluster.take_changes() if lasting else cluster.refresh()
        self.lots, self.refusals = Lots(cluster), Refusals()
        self.can_start: Callable[[Gang], bool] = lambda gang: False
        self._books: QuotaTree | None = None
        self._changes = ClusterChanges()  # since the last screening
        self._parked: dict[Lot, Grounds] = {}
        self._resting_on: dict[Hashable, set[Lot]] = {}
        self._proofs: set[Proof] = set()
        self._unparked = set(self.lots.all.values())  # these are screened in the next pass
        self._elders: Elders | None = None
        self._seats: dict[str, tuple[Shape, int]] = {}  # of the last pass, on which what we keep may rest
        self._had_foreign_holds = False
        # In this pass:
        self._woken: set[Lot] = set()
        self._woken_alone: set[GangId] = set()
        self._screenings = 0
        # Against what the last plan said:
        self._told: dict[Lot, tuple[Why, object]] = {}
        self._screened: set[Lot] = set()
        self._untold: set[GangId] = set()
        self._reserved: dict[GangId, Reserved] = {}

    @property
    def gangs(self) -> int:
        alone = sum(self.lots.of[key] not in self._woken for key in self._woken_alone)
        return len(self.lots.of) - alone - sum(len(lot.gangs) for lot in (*self._unparked, *self._woken))

    def catch_up(self) -> None:
        changes = self.cluster.take_changes() if self._is_lasting else ClusterChanges()
        self._changes.absorb(changes)
        for lot in self.lots.revise(changes.gangs):
            self._changes.demands.add(lot.sample.queue)
            self._unpark(lot)
        self._untold = {key for key in self._untold | changes.gangs if key in self.lots.of}
        if changes.layout:
            self._books = None
            self._told.clear()
            for lot in self.lots.all.values():
                lot.demand = None
                self._unpark(lot)
            self._elders = None

    def books(self) -> QuotaTree:
        """As a pass finds them."""
        if self._books:
            self._books.revise(self._changes.queues | self._changes.demands)
        else:
            self._books = QuotaTree(self.cluster, self.lots)
        return self._books

    def screen(self, draft: Draft) -> list[Gang]:
        """Once the nominations hold. Returns the gangs that are worth a try."""
        changes, self._changes = self._changes, ClusterChanges()
        freed = np.array([*changes.freed, *self._lapsed_seats(draft)], np.int64)
        self.refusals.begin_pass(self.cluster.nodes, changes, freed)
        shaken = (
            {proof for proof in self._proofs if proof.could_use(self.cluster.nodes, freed)} if len(freed) else set()
        )
        screening, doubtful = self._doubt(draft, {p for p in shaken if changes.foreign_freed or not _is_for_good(p)})
        if self._had_foreign_holds != bool(draft.foreign_holds):
            doubtful, self._had_foreign_holds = set(self._parked), bool(draft.foreign_holds)
        for lot in doubtful | self._unparked:
            self._park(lot, self._grounds(draft, screening, lot))
        if self._elders:
            self._elders.moved |= draft.books.moved
        draft.books.moved.clear()
        self._woken, self._woken_alone, self._screenings = set(), set(), 0
        self.note_seats(draft)
        return [gang for lot in self._unparked for gang in lot.gangs.values()]

    def wake(self, draft: Draft, has_freed: bool) -> list[Gang]:
        """Those that the pass has given hope: it has placed pods that may be there to be taken, or freed room."""
        if not has_freed:
            screening, lots = self._doubt(draft, set())
            lots = lots if self.cluster.settings.batching else set(self._parked)
            return self._wake(lot for lot in lots - self._woken if not self._grounds(draft, screening, lot))
        self._screenings += 1
        if self._screenings > _MAX_SCREENINGS + 1:
            return []
        screening = Screening(draft, filter(_is_for_good, self._proofs))
        lots = {lot for lot, grounds in self._parked.items() if grounds.why is not Why.BARRED} - self._woken
        if self._screenings > _MAX_SCREENINGS:
            return self._wake(lot for lot in lots if not screening.holds(screening.never_fits(lot)))
        return self._wake(lot for lot in lots if not self._grounds(draft, screening, lot))

    def _grounds(self, draft: Draft, screening: Screening, lot: Lot) -> Grounds | None:
        """The reference takes nothing on trust: it screens each gang afresh, and searches for it all the same."""
        if self.cluster.settings.batching:
            return screening.grounds_against(lot)
        found = Screening(draft).grounds_against(lot)
        for gang in lot.gangs.values():
            alone = Lot(gang.id, gang, group_members(self.cluster, gang.schedulable), lot.has_seats)
            if gang.id not in self._woken_alone and (
                not Screening(draft).grounds_against(alone) or self.can_start(gang)
            ):
                return None
        return found

    def wake_one(self, gang: Gang) -> None:
        self._woken_alone.add(gang.id)

    def elders(self, books: QuotaTree, cutoff: float, now: float) -> Elders:
        """Of the parked lots that might reserve room. Even one that never fits might: others' pods end too."""
        kept = self._elders if self._elders and self._elders.hold_at(cutoff) else None
        if kept and kept.overruns and kept.overruns.times != Overruns(self.cluster.running_pods(), now).times:
            kept = None
        if kept is None:
            waiting = (lot for lot, grounds in self._parked.items() if grounds.why is not Why.BARRED)
            lots = list(filter(self.lots.demand_of, waiting))
            capped = {lot for lot, grounds in self._parked.items() if grounds.why is Why.CAPPED}
            has_elders = any(lot.waits_since <= cutoff for lot in lots)
            overruns = Overruns(self.cluster.running_pods(), now) if has_elders else None
            kept = self._elders = Elders(books, lots, capped, cutoff, overruns)
        return kept

    def note_seats(self, draft: Draft) -> None:
        self._seats |= {key: (seat.shape, seat.row) for key, seat in draft.seats.items()}

    def news(self, draft: Draft, reserved: dict[GangId, Reserved]) -> list[Gang]:
        """The parked gangs of which the last plan did not say the same, numbers aside."""
        charged = (lot for account in draft.books.moved for lot in self._resting_on.get(account, ()))
        lots = set()
        for lot in {*self._screened, *charged, *self._woken}:
            said = self._told.pop(lot, None)
            if lot in self._parked and lot not in self._woken:
                why = self._parked[lot].why
                self._told[lot] = why, _cap(draft, lot) if why is not Why.BARRED else None
                lots |= {lot} if self._told[lot] != said else set()
        gangs = [gang for lot in lots for gang in lot.gangs.values()]
        for key in self._untold | {key for key, _ in reserved.items() ^ self._reserved.items()}:
            if (its := self.lots.of.get(key)) and its in self._told and its not in lots:
                gangs.append(its.gangs[key])
        self._screened, self._untold, self._reserved = set(self._woken), set(self._woken_alone), reserved
        return [gang for gang in gangs if gang.id not in self._woken_alone]

    def _doubt(self, draft: Draft, shaken: set[Proof]) -> tuple[Screening, set[Lot]]:
        """The lots whose grounds may be gone, given the accounts that have moved and these proofs to check."""
        books = draft.books
        if self._proofs and not books.moved.isdisjoint(books.borrowers):
            shaken |= {proof for proof in self._proofs if isinstance(proof, Shortage) and proof.counts_borrowed}
        screening = Screening(draft, self._proofs - shaken)
        causes = [EVERYTHING, *books.moved, *(proof for proof in shaken if not screening.holds(proof))]
        return screening, {lot for cause in causes for lot in self._resting_on.get(cause, ())}

    def _park(self, lot: Lot, grounds: Grounds | None) -> None:
        self._screened.add(lot)
        if grounds == self._parked.get(lot):
            return
        self._unpark(lot)
        if grounds:
            self._elders = None
            self._unparked.remove(lot)
            self._parked[lot] = grounds
            for cause in grounds.rest_on:
                self._resting_on.setdefault(cause, set()).add(lot)
            self._proofs.update(cause for cause in grounds.rest_on if isinstance(cause, Proof))

    def _unpark(self, lot: Lot) -> None:
        self._elders = None if lot in self._parked else self._elders
        for cause in set(self._parked.pop(lot).rest_on) if lot in self._parked else ():
            self._resting_on[cause].remove(lot)
            if not self._resting_on[cause]:
                del self._resting_on[cause]
                self._proofs -= {cause}
        if lot.gangs:
            self._unparked.add(lot)
        else:
            self._unparked.discard(lot)
            self._screened.discard(lot)
            self._told.pop(lot, None)

    def _wake(self, lots: Iterable[Lot]) -> list[Gang]:
        woken = set(lots) - self._woken
        self._woken |= woken
        gangs = (gang for lot in woken for gang in lot.gangs.values() if gang.id not in self._woken_alone)
        return sorted(gangs, key=order_of)

    def _lapsed_seats(self, draft: Draft) -> Iterator[int]:
        """Rows where the last pass put a pod that is not there now, as after a dry run or a lost nomination."""
        seats, self._seats = self._seats, {}
        for key, (shape, row) in seats.items():
            seat = draft.seats.get(key)
            is_held = seat and (seat.shape, seat.row, seat.kind) == (shape, row, AssignmentKind.NOMINATE)
            pod = self.cluster.residents.get(row, {}).get(key)
            if not is_held and not (pod and pod.deleted is None and self.cluster.shape_of(pod) is shape):
                yield row


def _is_for_good(proof: Proof) -> bool:
    return isinstance(proof, Misfit) and proof.is_for_good


def _cap(draft: Draft, lot: Lot) -> object:
    """Which cap its reason names. Whether that is a reserve depends on the room just now, so it is always news."""
    cap = next(Claim(draft.books, lot.sample, lot.least_ask).excesses(), None)
    return cap and (object() if cap.kind is CapKind.RESERVE else (cap.kind, cap.queue, cap.resource))
