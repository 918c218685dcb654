"""Claims, the pods that use them, and what each claim holds, kept up to date with each other and with the catalog."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any, TypeVar

from gangline.engine.plugins.devices.allocations import ANY_NODE, Allocations, Holding, Tenure
from gangline.engine.plugins.devices.catalog import Catalog
from gangline.engine.plugins.devices.pod_claims import PodClaims, is_pod
from gangline.engine.plugins.devices.pools import PoolId
from gangline.model.devices import CLASS_RESOURCE, ClaimSource, ClaimTemplate, PodClaim, ResourceClaim
from gangline.model.pods import Pod
from gangline.model.reasons import ClaimTrouble
from gangline.model.resources import Requests

Key = TypeVar("Key", bound=Hashable)


class ClaimIndex:
    """It notes what each pod's lookup read, so that a change has only those pods looked up again."""

    def __init__(self, catalog: Catalog) -> None:
        self.claims: dict[str, ResourceClaim] = {}
        self.pods: dict[str, PodClaims] = {}  # as of the last `refresh`
        self.allocations = Allocations()
        self.users: dict[str, set[str]] = {}  # pods, by claim
        self.on_card: dict[tuple[str, str], set[str]] = {}  # running pods, by node and card
        self.on_node: dict[str, set[str]] = {}
        self.idle: set[str] = set()  # allocated claims that no running pod has
        self.outdated: dict[str, Pod | None] = {}  # the pods that `refresh` must look up; None drops one
        self._catalog = catalog
        self._templates: dict[str, ClaimTemplate] = {}
        self._readers: dict[str, set[str]] = {}  # pods, by what they have read
        self._in_pool: dict[PoolId, set[str]] = {}  # allocated claims
        self._extended: dict[str, set[str]] = {}  # claims, by the pod that a scheduler made them for
        self._stale_claims: set[str] = set()

    @property
    def is_stale(self) -> bool:
        return bool(self.outdated or self._stale_claims)

    def set_object(self, old: Any, new: Any) -> None:
        item = new or old
        if isinstance(item, ClaimTemplate):
            self._templates.pop(item.key, None)
            self._templates.update({item.key: new} if new else {})
            self.outdate(self._readers.get(f"template {item.key}", ()))
            return
        self.claims.pop(item.key, None)
        self.claims.update({item.key: new} if new else {})
        self._stale_claims.add(item.key)
        self.outdate(self._readers.get(item.key, ()))
        for claim, is_in in ((old, False), (new, True)):
            for pool in {each.device[:2] for each in claim.allocation.devices} if claim and claim.allocation else ():
                enter(self._in_pool, pool, claim.key, is_in)
            if claim and claim.is_extended and claim.owner:
                pod = f"{claim.key.partition('/')[0]}/{claim.owner.name}"
                enter(self._extended, pod, claim.key, is_in)
                self.outdate([pod] if pod in self.pods else ())

    def outdate(self, pods: Iterable[str]) -> None:
        for key in pods:
            self.outdated.setdefault(key, self.pods[key].pod)

    def outdate_pools(self, pools: Iterable[PoolId]) -> None:
        self._stale_claims.update(claim for pool in pools for claim in self._in_pool.get(pool, ()))

    def concerns(self, pod: Pod) -> bool:
        """Whether devices could have a part in what this pod takes."""
        if pod.claims or pod.spec.claim_templates:
            return True
        return bool(_extended_in(pod.spec.requests, self._catalog.resources))

    def refresh(self) -> tuple[set[str], set[str]]:
        """Returns the pods whose claims may come to something else now, and the nodes where other devices are taken."""
        pods, claims, nodes = set(self.outdated), self._stale_claims, set[str]()
        for key, pod in self.outdated.items():
            if old := self.pods.pop(key, None):
                pods.update(self._set_cards(old, []))
                claims.update(self._index(old, False))
            if pod:
                self.pods[key] = self.look_up(pod)
                claims.update(self._index(self.pods[key], True))
        for key in claims:
            nodes |= self.allocations.put(key, self._holding(key))
            pods.update(self.users.get(key, ()))
        for found in [self.pods[key] for key in pods if key in self.pods]:
            pods.update(self._set_cards(found, self._cards_of(found)))
        self.outdated, self._stale_claims = {}, set()
        return pods, nodes

    def look_up(self, pod: Pod) -> PodClaims:
        found, entries = PodClaims(pod), pod.claims
        if pod.is_placeholder:
            entries = tuple(PodClaim(str(n), ClaimSource.EXPECTED, x) for n, x in enumerate(pod.spec.claim_templates))
        for entry in entries:
            key = f"{pod.namespace}/{entry.name}"
            if entry.source is ClaimSource.EXPECTED and f"{pod.key}-{entry.name}" in self.claims:  # a plan has made it
                entry, key = PodClaim(f"{pod.name}-{entry.name}", ClaimSource.NAMED), f"{pod.key}-{entry.name}"
            if entry.source is ClaimSource.EXPECTED:
                found.read += f"template {pod.namespace}/{entry.template}", f"{pod.key}-{entry.name}"
                found.expect(entry, self._templates.get(f"{pod.namespace}/{entry.template}"))
            elif entry.source is ClaimSource.AWAITED:
                found.block(f"{pod.namespace}/{entry.template}", ClaimTrouble.NOT_MADE)
            else:
                found.read.append(key)
                claim = self.claims.get(key)
                if entry.source is not ClaimSource.EXTENDED or _is_usable(claim, pod):
                    found.add(entry, claim)
        self._add_extended(found)
        return found

    def _index(self, found: PodClaims, is_in: bool) -> list[str]:
        """Enters a pod or takes it out. Returns its claims."""
        pod, claims = found.pod, [each.key for each in found.claims]
        for subject in found.read:
            enter(self._readers, subject, pod.key, is_in)
        for claim in claims:
            enter(self.users, claim, pod.key, is_in)
        if pod.node:
            enter(self.on_node, pod.node, pod.key, is_in)
        return claims

    def _set_cards(self, found: PodClaims, cards: list[tuple[str, str]]) -> list[str]:
        """Returns the pods on the cards that this one had or has."""
        had, found.cards = found.cards, cards
        for theirs, is_in in ((had, False), (cards, True)):
            for card in theirs:
                enter(self.on_card, card, found.pod.key, is_in)
        return [key for card in {*had} ^ {*cards} for key in self.on_card.get(card, ())]

    def _cards_of(self, found: PodClaims) -> list[tuple[str, str]]:
        holdings = filter(None, (self.allocations.by_claim.get(each.key) for each in found.claims))
        uses = (each for holding in holdings for each in holding.uses) if found.pod.node else ()
        return list({(node, use.card): None for node, use in uses if node == found.pod.node and use.counted_as})

    def _add_extended(self, found: PodClaims) -> None:
        """Finds the claim for its extended resources, which its status need not name yet, and the rest of those."""
        pod = found.pod
        if not any(each.is_extended for each in found.claims):
            made = (self.claims[key] for key in sorted(self._extended.get(pod.key, ())))
            found.claims += [each for each in made if is_pod(each.owner, pod) and _is_usable(each, pod)][:1]
        found.extended = _extended_in(pod.spec.requests, self._catalog.resources)

    def _holding(self, key: str) -> Holding | None:
        claim = self.claims.get(key)
        self.idle.discard(key)
        if claim is None or claim.allocation is None:
            return None
        users = [self.pods[each].pod for each in self.users.get(key, ())]
        if not any(pod.node for pod in users):
            self.idle.add(key)
        results = (each for each in claim.allocation.devices if not each.is_admin)
        uses = tuple(filter(None, map(self._catalog.use_of, results)))
        return Holding(uses, _tenure(claim, users, {node for node, _ in uses} - {ANY_NODE}))


def enter(index: dict[Key, set[str]], subject: Key, key: str, is_in: bool) -> None:
    """Puts a key in an index or takes it out. The index keeps no empty sets."""
    if is_in:
        index.setdefault(subject, set()).add(key)
    elif keys := index.get(subject):
        keys.discard(key)
        if not keys:
            del index[subject]


@lru_cache(maxsize=1024)
def _extended_in(requests: Requests, resources: frozenset[str]) -> Requests:
    return tuple([each for each in requests if each[0] in resources or each[0].startswith(CLASS_RESOURCE)])


def _is_usable(claim: ResourceClaim | None, pod: Pod) -> bool:
    """Whether a claim for extended resources stands for them. One that a failed attempt has left does not."""
    return claim is not None and claim.allocation is not None and (bool(pod.node) or not claim.is_deleted)


def _tenure(claim: ResourceClaim, users: list[Pod], nodes: set[str]) -> Tenure:
    """The controller frees the devices when it drops the last reservation, as it does once that pod has gone."""
    if not claim.reserved_for:
        return Tenure.LEAVING if claim.is_deleted else Tenure.LASTING
    by_name = {pod.name: pod for pod in users}
    consumers = [by_name[x.name] for x in claim.reserved_for if x.name in by_name and is_pod(x, by_name[x.name])]
    if any(each.resource != "pods" for each in claim.reserved_for):
        return Tenure.LASTING
    if any(not pod.node or nodes - {pod.node} for pod in consumers):
        return Tenure.LASTING
    return Tenure.WITH_ITS_PODS if consumers else Tenure.LEAVING
