"""Whether a lot is worth a try and, if it is not, all that this rests on."""

from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from gangline.engine.context.context import Draft
from gangline.engine.pending.classes import Lot
from gangline.engine.pending.proofs import Misfit, Proof, Shortage, cannot_fit
from gangline.engine.placement.pod_sets import outline
from gangline.engine.quota.reclaim import Claim, is_beyond_help
from gangline.engine.tables.arrays import Ints
from gangline.model.resources import PODS

_MAX_SHAPES = 16  # for more, the bounds cost as much as a search

EVERYTHING = "everything"  # what rests on this is screened in every pass


class Why(Enum):
    BARRED = auto()  # it has no member that may be placed
    NEVER_FITS = auto()  # not even with all our pods gone
    NO_ROOM = auto()  # and nobody to ask for it
    CAPPED = auto()  # and nobody to ask, or no eviction would help


class Grounds(NamedTuple):
    why: Why
    rest_on: tuple[Hashable, ...] = ()  # proofs, and the accounts whose use and share were read


class Screening:
    """Good while the draft stays as it is."""

    def __init__(self, draft: Draft, proven: Iterable[Proof] = ()) -> None:
        self._draft, self._books = draft, draft.books
        self._known = dict.fromkeys(proven, True)
        self._with_borrowed: dict[str, Ints] = {}

    def grounds_against(self, lot: Lot) -> Grounds | None:
        if lot.has_seats:
            return None
        if not lot.sample.schedulable or self._books.refusal(lot.sample):
            return Grounds(Why.BARRED)
        if not lot.sample.missing.total:  # its other members have finished, and these are spares
            return None
        claim, lack = Claim(self._books, lot.sample, lot.least_ask), self.lack_of_room(lot)
        if not lack and not (self._books.is_shared and any(claim.excesses())):
            return None
        read = (*filter(None, [lack]), *self._caps_on(claim))
        if (silence := self._nobody_to_ask(lot, claim, bool(lack))) is not None:
            return Grounds(Why.NO_ROOM if lack else Why.CAPPED, read + silence)
        never = self.never_fits(lot)
        return Grounds(Why.NEVER_FITS, (*read, never)) if lack and self.holds(never) else None

    @staticmethod
    def never_fits(lot: Lot) -> Misfit:
        return Misfit(outline(lot.pod_sets), lot.sample.missing, lot.pod_sets, is_for_good=True)

    def lack_of_room(self, lot: Lot) -> Proof | None:
        if self.holds(shortage := Shortage.of(lot.pod_sets, lot.sample.missing.total)):
            return shortage
        is_exact = len(lot.pod_sets) == 1 and len(lot.pod_sets[0].shape.pod_filters) == 1
        if is_exact or len(lot.pod_sets) > _MAX_SHAPES:
            return None
        return misfit if self.holds(misfit := Misfit(outline(lot.pod_sets), lot.sample.missing, lot.pod_sets)) else None

    def holds(self, proof: Proof) -> bool:
        known, cluster = self._known.get(proof), self._draft.cluster
        if known is None and isinstance(proof, Misfit):
            known = cannot_fit(cluster.foreign if proof.is_for_good else cluster.later, proof.pod_sets, proof.minimum)
        elif known is None and isinstance(proof, Shortage):
            known = proof.holds(cluster.nodes, self._free_or_borrowed if proof.counts_borrowed else cluster.later.free)
        self._known[proof] = bool(known)
        return bool(known)

    def _caps_on(self, claim: Claim) -> list[Hashable]:
        if self._books.reservable:
            return [EVERYTHING]
        return [a for a in claim.leaf.path if a is claim.leaf or a.queue.limit or claim.gang.policy.protection]

    def _nobody_to_ask(self, lot: Lot, claim: Claim, lacks_room: bool) -> tuple[Hashable, ...] | None:
        """What that rests on besides. None if somebody might have to give way."""
        leaf = claim.leaf
        if lot.has_one_ask and any(map(is_beyond_help, claim.excesses())):
            return ()
        if not lot.has_one_ask or self._draft.foreign_holds or claim.may_take_from(leaf):
            return None
        outranks = any(p < claim.gang.priority and use.get(PODS) for p, use in leaf.use_by_priority.items())
        path = leaf.path if outranks else ()
        if claim.is_above_its_due:
            return path
        if lacks_room and not outranks:
            shortage = Shortage.of(lot.pod_sets, lot.sample.missing.total).despite_borrowers(claim.only_from_borrowers)
            if self.holds(shortage):
                return (shortage,)
        return None if any(claim.givers()) else (EVERYTHING,)

    def _free_or_borrowed(self, resource: str) -> Ints:
        if resource not in self._with_borrowed:
            books = self._books
            holdings = (each for leaf in books.borrowers for _, shield, each in books.holdings_of(leaf) if not shield)
            self._with_borrowed[resource] = self._draft.free_without([h.by_node(resource) for h in holdings], resource)
        return self._with_borrowed[resource]
