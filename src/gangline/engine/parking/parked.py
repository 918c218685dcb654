"""The lots that a pass leaves out, and why."""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from gangline.engine.draft import Draft
from gangline.engine.ledger import Ledger
from gangline.engine.parking.proofs import cannot_fit, could_use
from gangline.engine.parking.refusals import Refusals
from gangline.engine.queues.lots import Lot, Lots
from gangline.engine.queues.rights import Claim, is_beyond_help
from gangline.engine.shapes import Shape
from gangline.engine.state.changes import Changes
from gangline.engine.transaction import Stage
from gangline.model.gangs import Gang
from gangline.model.plans import Reserved
from gangline.model.pods import GangId
from gangline.model.reasons import CapKind


class Why(Enum):
    BARRED = auto()  # it has no member that may be placed
    NEVER_FITS = auto()  # not even with all our pods gone
    NO_ROOM = auto()  # and nobody to ask for it
    CAPPED = auto()  # and nobody to ask, or no eviction would help


_CURABLE = (Why.NO_ROOM, Why.CAPPED)  # by what a pass can do


class Parking:
    """One that is `lasting` follows its ledger from pass to pass, and takes its changes. A ledger can have only one."""

    def __init__(self, ledger: Ledger, lasting: bool = False) -> None:
        self.ledger, self._is_lasting = ledger, lasting
        ledger.take_changes() if lasting else ledger.refresh()
        self.lots, self.refusals = Lots(ledger), Refusals()
        self.parked: dict[Lot, Why] = {}
        self._never_fit: dict[Lot, bool] = {}
        self._roomless: set[Lot] = set()
        self._told: dict[Lot, tuple[Why, object]] = {}  # as the last plan had them
        self._untold: set[GangId] = set()  # gangs that have changed since
        self._reserved: dict[GangId, Reserved] = {}  # as the last plan had it
        self._seats: dict[str, tuple[Shape, int]] = {}  # of the last pass, on which what we keep may rest
        self._changes = Changes()

    @property
    def gangs(self) -> int:
        return sum(len(lot.gangs) for lot in self.parked)

    def catch_up(self) -> None:
        """Before the books are drawn up."""
        changes = self.ledger.take_changes() if self._is_lasting else Changes()
        self._changes.absorb(changes)
        self.lots.revise(changes.gangs)
        self._untold = {key for key in self._untold | changes.gangs if key in self.lots.of}
        if changes.layout:
            for lot in self.lots.all.values():
                lot.demand = None
            self._roomless.clear()
            self._told.clear()
        self._never_fit = {
            lot: is_proved
            for lot, is_proved in self._never_fit.items()
            if lot.gangs and not (changes.layout or (changes.foreign_freed if is_proved else changes.foreign_added))
        }

    def screen(self, draft: Draft) -> list[Gang]:
        """Once the nominations hold. Returns the gangs that are worth a try."""
        freed = np.array([*self._changes.freed, *self._lapsed_seats(draft)], np.int64)
        self._roomless = {
            lot
            for lot in self._roomless
            if lot.gangs and not could_use(self.ledger.nodes, (group.shape for group in lot.groups), freed)
        }
        self.refusals.begin_pass(self.ledger.nodes, self._changes, freed)
        self._changes = Changes()
        self.parked = {lot: why for lot in self.lots.all.values() if (why := self._why(draft, lot))}
        self.note_seats(draft)
        return [gang for lot in self.lots.all.values() if lot not in self.parked for gang in lot.gangs.values()]

    def wake_for_room(self) -> list[Gang]:
        """The pass has freed room, or lowered a queue's use."""
        return self._wake([lot for lot, why in self.parked.items() if why in _CURABLE])

    def wake_for_rights(self, draft: Draft) -> list[Gang]:
        """The pass has placed pods, which may be there to be taken."""
        return self._wake([lot for lot, why in self.parked.items() if why in _CURABLE and _may_ask(draft, lot)])

    def wake_lot_of(self, gang: GangId) -> list[Gang]:
        return self._wake([self.lots.of[gang]] if self.lots.of[gang] in self.parked else [])

    def short_of_room(self) -> list[Lot]:
        """Other schedulers' pods end too, so only what could not fit the empty cluster is left out."""
        roomless = (lot for lot, why in self.parked.items() if why in (Why.NO_ROOM, Why.NEVER_FITS))
        return [lot for lot in roomless if self.lots.demand_of(lot)]

    def note_seats(self, draft: Draft) -> None:
        self._seats |= {key: (seat.shape, seat.row) for key, seat in draft.seats.items()}

    def news(self, draft: Draft, reserved: dict[GangId, Reserved]) -> list[Gang]:
        """The parked gangs of which the last plan did not say the same, numbers aside."""
        told = {lot: (why, _cap(draft, lot) if why is not Why.BARRED else None) for lot, why in self.parked.items()}
        lots = {lot for lot, said in told.items() if self._told.get(lot) != said}
        gangs = [gang for lot in lots for gang in lot.gangs.values()]
        for key in self._untold | {key for key, _ in reserved.items() ^ self._reserved.items()}:
            if (lot := self.lots.of.get(key)) and lot in self.parked and lot not in lots:
                gangs.append(lot.gangs[key])
        self._told, self._untold, self._reserved = told, set(), reserved
        return gangs

    def _wake(self, lots: list[Lot]) -> list[Gang]:
        for lot in lots:
            del self.parked[lot]
        return [gang for lot in lots for gang in lot.gangs.values()]

    def _lapsed_seats(self, draft: Draft) -> Iterator[int]:
        """Rows where the last pass put a pod that is not there now, as after a dry run or a lost nomination."""
        seats, self._seats = self._seats, {}
        for key, (shape, row) in seats.items():
            seat = draft.seats.get(key)
            is_held = seat and (seat.shape, seat.row, seat.stage) == (shape, row, Stage.NOMINATE)
            pod = self.ledger.residents.get(row, {}).get(key)
            if not is_held and not (pod and pod.deleted is None and self.ledger.shape_of(pod) is shape):
                yield row

    def _why(self, draft: Draft, lot: Lot) -> Why | None:
        if lot.has_seats:
            return None
        if not lot.sample.ready or draft.books.refusal(lot.sample):
            return Why.BARRED
        if not lot.sample.missing.total:  # its other members have finished, and these are spares
            return None
        if lot not in self._roomless and cannot_fit(self.ledger.later, lot.groups, lot.sample.missing):
            self._roomless.add(lot)
        if lot in self._roomless:
            if lot not in self._never_fit:
                self._never_fit[lot] = cannot_fit(self.ledger.foreign, lot.groups, lot.sample.missing)
            if self._never_fit[lot]:
                return Why.NEVER_FITS
        elif not draft.books.is_shared or not any(_claim(draft, lot).excesses()):
            return None
        return None if _may_ask(draft, lot) else Why.NO_ROOM if lot in self._roomless else Why.CAPPED


def _claim(draft: Draft, lot: Lot) -> Claim:
    return Claim(draft.books, lot.sample, lot.least_ask)


def _may_ask(draft: Draft, lot: Lot) -> bool:
    claim = _claim(draft, lot)
    if lot.has_one_ask and any(map(is_beyond_help, claim.excesses())):
        return False
    return not lot.has_one_ask or bool(draft.foreign_holds) or any(claim.givers())


def _cap(draft: Draft, lot: Lot) -> object:
    """Which cap its reason names. Whether that is a reserve depends on the room just now, so it is always news."""
    cap = next(_claim(draft, lot).excesses(), None) if draft.books.has_caps or lot.sample.terms.protection else None
    return cap and (object() if cap.kind is CapKind.RESERVE else (cap.kind, cap.queue, cap.resource))
