"""Whether a class of gangs is worth a turn and, if it is not, what could change that."""

import dataclasses
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet
from gangline.engine.context.context import PassContext
from gangline.engine.pending.classes import ClassKey
from gangline.engine.pending.proofs import FilterNoFit, NoFit, ResourceNoFit
from gangline.engine.placement.bounds import cannot_fit
from gangline.engine.placement.dated import on_its_reservations
from gangline.engine.placement.fit import lack_resources
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.sources import Sources
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum
from gangline.model.reasons import CapKind

_MAX_SHAPES = 16  # for more, the bounds cost as much as a search

EVERY_PASS = "every pass"  # a class that wakes on this is checked in each


class ParkKind(Enum):
    """Why a class cannot start."""

    BLOCKED = auto()  # it has no member that may be placed, or its queue refuses it
    NEVER_FITS = auto()  # not even with all our pods gone
    NO_ROOM = auto()  # and nobody could be evicted for it
    OVER_LIMIT = auto()  # and no eviction would help
    UNCHECKED = auto()  # a live pass has had no time to tell


class ParkReason(NamedTuple):
    """Why a class is left out of passes, and what must change before it is checked again."""

    kind: ParkKind
    wake_on: tuple[Hashable, ...] = ()  # proofs that may cease to hold, and queues whose use or share may move


_NEAREST_FIRST = ParkKind.NO_ROOM, ParkKind.OVER_LIMIT, ParkKind.NEVER_FITS  # of the reasons of a gang's variants
UNCHECKED = ParkReason(ParkKind.UNCHECKED, (EVERY_PASS,))


class Precheck:
    """Proves that classes cannot start, with no search. It is good while the context stays as it is."""

    def __init__(self, context: PassContext, proven: Iterable[NoFit] = ()) -> None:
        self._context, self._quota = context, context.quota
        self._known = dict.fromkeys(proven, True)
        self._with_borrowed: dict[str, Ints] = {}
        self._with_giving_way: dict[str, Ints] = {}

    def reason_to_park(self, key: ClassKey) -> ParkReason | None:
        """None if such gangs might start, with or without evictions."""
        self._context.effort.prechecks += 1
        if key.request.own:
            return None
        if not key.is_schedulable or key.refusal(self._quota):
            return ParkReason(ParkKind.BLOCKED)
        if not key.request.missing.total:  # its other members have finished, and these are elastic
            return None
        cluster = self._context.cluster
        if not cluster.has_flavors and not cluster.dated.holders_on:
            return self._reason_for(key)
        reasons, variants = [], key.variants(cluster)
        if reserved := on_its_reservations(cluster, key.request):
            if reserved.reservations:  # it may have victims whatever the quotas
                return None
            # Each member on a reserved node lowers the charge, and so may give the others a right.
            there = tuple(each for each in reserved.pod_sets if each.shape.flavor.is_reserved)
            one = dataclasses.replace(key, request=replace(reserved, pod_sets=there, missing=Minimum(1)))
            variants = [*one.variants(cluster), *variants]
        for variant in variants:
            if (reason := self._reason_for(variant)) is None:
                return None
            reasons.append(reason)
        kind = min((reason.kind for reason in reasons), key=_NEAREST_FIRST.index)
        return ParkReason(kind, tuple(dict.fromkeys(cause for reason in reasons for cause in reason.wake_on)))

    def lacks_room_on_a_model(self, key: ClassKey) -> bool:
        """Whether any variant of such a gang is proven not to fit the later view."""
        requests = (each.request for each in key.variants(self._context.cluster))
        return any(self.lack_of_room(each.pod_sets, each.missing) for each in requests)

    def _reason_for(self, key: ClassKey) -> ParkReason | None:
        """As `reason_to_park`, for one variant."""
        request, never = QuotaRequest(self._quota, key.request, key.least_charge), never_fits(key)
        # On a busy cluster most gangs that are let in were last time too, and then room is not worth asking about.
        if self._context.cluster.foreign.answers.get(never) is False and self._has_no_victims(key, request) is None:
            return None
        no_fit = self.lack_of_room(key.request.pod_sets, key.request.missing)
        if not no_fit and not (self._quota.is_shared and any(request.limits_exceeded())):
            return None
        read = (*filter(None, [no_fit]), *self._queues_that_cap(request, bool(no_fit)))
        if (also_read := self._has_no_victims(key, request, bool(no_fit))) is not None:
            return ParkReason(ParkKind.NO_ROOM if no_fit else ParkKind.OVER_LIMIT, read + also_read)
        return ParkReason(ParkKind.NEVER_FITS, (*read, never)) if no_fit and self.holds(never) else None

    def lack_of_room(self, pod_sets: tuple[PodSet, ...], missing: Minimum) -> NoFit | None:
        """A proof that such a gang does not fit the later view."""
        was_exact = len(pod_sets) == 1 and not pod_sets[0].shape.tag_filters
        if was_exact and not lack_resources(self._context.cluster.later, pod_sets, missing.total):
            return None
        if self.holds(by_resources := ResourceNoFit.of(pod_sets, missing.total)):
            return by_resources
        if was_exact or len(pod_sets) > _MAX_SHAPES:
            return None
        return by_filters if self.holds(by_filters := FilterNoFit(pod_sets, missing)) else None

    def holds(self, proof: NoFit) -> bool:
        if (known := self._known.get(proof)) is None:
            self._context.effort.proofs += 1
            known = self._known[proof] = self._work_out(proof)
        return known

    def _work_out(self, proof: NoFit) -> bool:
        cluster = self._context.cluster
        if isinstance(proof, FilterNoFit) and proof.is_for_good:
            view = cluster.foreign
            return view.answers.remember(proof, lambda: cannot_fit(view, proof.pod_sets, proof.minimum), rows=0)
        if isinstance(proof, FilterNoFit):
            return cannot_fit(cluster.later, proof.pod_sets, proof.minimum)
        return proof.holds(cluster.nodes, self._free_or_borrowed if proof.counts_borrowed else cluster.later.free)

    def _queues_that_cap(self, request: QuotaRequest, lacks_room: bool) -> list[Hashable]:
        if self._quota.reservable and not lacks_room:
            return [EVERY_PASS]
        return [
            queue for queue in request.leaf.path if queue is request.leaf or queue.spec.limit or request.gang.protection
        ]

    def _has_no_victims(
        self, key: ClassKey, request: QuotaRequest, lacks_room: bool = True
    ) -> tuple[Hashable, ...] | None:
        """If no eviction could let the gang start, what that rests on. None if one might."""
        leaf, gang, sources = request.leaf, request.gang, Sources(ReclaimRules(request))
        if key.has_one_charge and request.is_beyond_help():
            return ()
        if not key.has_one_charge or self._context.foreign_nominees or sources.could_lose(leaf):
            return None
        if gang.user and not self._context.giving_way and _is_at_its_users_limit(request):
            return (*leaf.path,)  # only a victim in its own queue could get it under that
        also = (EVERY_PASS,) if self._context.giving_way else ()
        if also and not _by_resources(gang).holds(self._context.nodes, self._free_or_giving_way):
            return None
        if sources.is_above_its_due:
            return (*also, *leaf.path) if sources.outranks_any else also
        if (
            lacks_room
            and not sources.outranks_any
            and self.holds(no_fit := _by_resources(gang).despite_borrowers(sources.governed_on_nodes))
        ):
            return (*also, no_fit)
        return None if any(sources.queues()) else (EVERY_PASS,)

    def _free_or_borrowed(self, resource: str) -> Ints:
        if resource not in self._with_borrowed:
            running = (each for leaf in self._quota.borrowers for each in self._quota.running_in(leaf))
            borrowed = [usage.by_node(resource) for _, protection, usage in running if not protection]
            self._with_borrowed[resource] = self._context.free_without(borrowed + self._giving_way(resource), resource)
        return self._with_borrowed[resource]

    def _free_or_giving_way(self, resource: str) -> Ints:
        if resource not in self._with_giving_way:
            self._with_giving_way[resource] = self._context.free_without(self._giving_way(resource), resource)
        return self._with_giving_way[resource]

    def _giving_way(self, resource: str) -> list[dict[str, int]]:
        pods = (pod for gang in self._context.giving_way.values() for pod in gang.running)
        return [{pod.node: self._context.cluster.shape_of(pod).amounts.get(resource, 0)} for pod in pods]


def _by_resources(gang: GangRequest) -> ResourceNoFit:
    return ResourceNoFit.of(gang.pod_sets, gang.missing.total)


def _is_at_its_users_limit(request: QuotaRequest) -> bool:
    return any(excess.kind is CapKind.USER_LIMIT for excess in request.limits_exceeded())


def never_fits(key: ClassKey) -> FilterNoFit:
    """The claim that such a gang would not fit even with all our pods gone."""
    return FilterNoFit(key.request.pod_sets, key.request.missing, is_for_good=True)
