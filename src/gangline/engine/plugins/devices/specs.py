"""A pod's spec as its claims make it: what the filters see, what it requests in cards, and what it is charged."""

from collections import Counter
from functools import reduce
from operator import and_

from gangline.engine.plugins.devices.allocations import ANY_NODE, Tenure
from gangline.engine.plugins.devices.candidates import ClaimCandidates, Weight, charge_of
from gangline.engine.plugins.devices.catalog import Catalog
from gangline.engine.plugins.devices.claim_index import ClaimIndex
from gangline.engine.plugins.devices.needs import DEVICES, Holds, Needs, Wants
from gangline.engine.plugins.devices.pod_claims import (
    PodClaims,
    as_charge,
    as_requests,
    in_one_clique,
    is_pod,
    with_devices,
)
from gangline.engine.plugins.devices.pools import DRIVER_RESOURCES
from gangline.engine.plugins.interface import Subject
from gangline.engine.plugins.node_affinity import NodeAffinity
from gangline.engine.plugins.pool import Pool
from gangline.engine.plugins.taints import Cordon, Taints
from gangline.engine.tables.nodes import NodeTable
from gangline.model.devices import CLASS_RESOURCE, CLIQUE_LABEL, MAX_CONSUMERS, ClaimSpec, ResourceClaim
from gangline.model.gpus import PARTS
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import BlockedClaim, ClaimTrouble
from gangline.model.resources import GPU
from gangline.model.selectors import NodeTerm


class Sharers:
    """Which of a shared claim's pods are charged for it, and which it has no place for. It is good for one refresh."""

    def __init__(self, claim: ResourceClaim, pods: list[Pod], ours: frozenset[str]) -> None:
        running = [pod for pod in pods if pod.node]
        waiting = sorted((pod for pod in pods if not pod.node), key=lambda pod: (pod.created, pod.key))
        first_of_each: dict[GangId, str] = {pod.membership.gang: pod.key for pod in reversed(waiting)}
        staying = [pod for pod in running if pod.deleted is None]
        payer = min(staying or running, key=lambda pod: (pod.scheduler not in ours, pod.key), default=None)
        # Until one runs, whichever gang starts first must be within its limits.
        self.payers = {*([payer.key] if payer else ()), *(() if staying else first_of_each.values())}
        reserved = {each.name for each in claim.reserved_for}
        unreserved = [pod.key for pod in waiting if pod.name not in reserved]
        self.beyond = set(unreserved[max(MAX_CONSUMERS - len(reserved), 0) :])


class SpecWithDevices:
    """Works out one pod's spec."""

    def __init__(self, found: PodClaims, index: ClaimIndex, nodes: NodeTable, sharers: dict[str, Sharers]) -> None:
        self._pod, self._index, self._nodes, self._catalog = found.pod, index, nodes, nodes.offer(Catalog)
        self.blocked: BlockedClaim | None = found.blocked
        self.read: list[ClaimSpec] = []  # the claims whose weight or errors this depends on
        self.has_errors = False  # on some node, so it depends on which nodes the pod may use
        self._plain = Counter(dict(found.pod.spec.requests))
        self._cards, self._parts = Counter[str](), Counter[str]()
        self._own: list[ClaimSpec] = []
        self._shared: list[Wants] = []
        self._holds: list[Holds] = []
        self._reaches: list[tuple[NodeTerm, ...]] = []
        self._weights: list[Weight] = []  # of its own claims
        self._has_choices, self._wanted_cards = False, 0
        for claim in found.claims:
            self._add(claim, sharers.get(claim.key))
        self._add_cards(found)
        self.spec = self._spec(found, self._extended(found))

    def _add(self, claim: ResourceClaim, sharers: Sharers | None) -> None:
        pays = sharers is None or self._pod.key in sharers.payers
        if sharers and self._pod.key in sharers.beyond:
            self._block(claim.key, ClaimTrouble.FULL)
        if claim.allocation:
            self._add_allocated(claim, sharers is not None, pays)
        elif weight := self._weigh(claim.key, claim.spec):
            self._parts.update(
                dict(weight.dearest if weight.is_possible else self._by_class(claim.spec)) if pays else {}
            )
            self._has_choices |= weight.has_choices
            if sharers:
                self._shared.append(Wants(DEVICES, (claim.spec,), (), claim.key, weight.is_wide))
            else:
                self._own.append(claim.spec)
                self._weights.append(weight)
                self._cards.update(dict(weight.least))
                self._wanted_cards += dict(weight.least).get(GPU, 0)

    def _add_allocated(self, claim: ResourceClaim, is_shared: bool, pays: bool) -> None:
        assert claim.allocation
        pod, holding = self._pod, self._index.allocations.by_claim[claim.key]
        uses = tuple(use for _, use in holding.uses)
        if pays:
            self._parts += charge_of(uses)
            # A device whose driver is restarting is not on offer, and still in use.
            missing = (x for x in claim.allocation.devices if not x.is_admin and not self._catalog.find(x))
            for resource in filter(None, (DRIVER_RESOURCES.get(each.device.driver) for each in missing)):
                self._parts[resource] += PARTS
        # A pod that was given its node by hand may run far from its claim's devices, and frees none of its own node's.
        is_elsewhere = pod.node and any(node not in (pod.node, ANY_NODE) for node, _ in holding.uses)
        if holding.tenure is not Tenure.LASTING and uses and not is_elsewhere:
            is_its_own = not is_shared and any(is_pod(each, pod) for each in claim.reserved_for)
            self._holds.append(Holds(DEVICES, uses, "" if is_its_own else claim.key))
        if not pod.node:
            self._reaches += [claim.allocation.nodes] if claim.allocation.nodes is not None else []
            if len(claim.reserved_for) >= MAX_CONSUMERS and not any(is_pod(x, pod) for x in claim.reserved_for):
                self._block(claim.key, ClaimTrouble.FULL)
            if not is_shared:
                self._cards.update(r for use in uses if use.is_a_card and not use.is_wide for r in use.counted_as)

    def _add_cards(self, found: PodClaims) -> None:
        """Of the pods that run on one card, one requests it: the first of those that are not terminating."""
        pods, holdings = self._index.pods, self._index.allocations.by_claim
        counted = {
            use.card: use.counted_as for x in found.claims if x.key in holdings for _, use in holdings[x.key].uses
        }
        for card in found.cards:
            if (
                min(self._index.on_card[card], key=lambda key: (pods[key].pod.deleted is not None, key))
                == self._pod.key
            ):
                self._cards.update(counted[card[1]])

    def _extended(self, found: PodClaims) -> tuple[tuple[str, int], ...]:
        """The requests that are left to be met by a device plugin or by devices, whichever the node has."""
        catalog, node, left = self._catalog, self._pod.node, []
        made = next((each for each in found.claims if each.is_extended), None)
        classes = {each.device_class for request in made.spec.requests for each in request} if made else set()
        for resource, amount in found.extended:
            spec, is_by_class = catalog.claim_for(resource, amount), resource.startswith(CLASS_RESOURCE)
            is_claimed = made and (spec.requests[0][0].device_class in classes if spec else bool(node))
            if is_claimed and not catalog.own(node, resource):
                del self._plain[resource]  # or it would count twice
            elif is_by_class or not node or node in catalog.devices:
                left.append((resource, amount))
                if is_by_class:
                    del self._plain[resource]
                if spec and not catalog.own(node, resource):
                    self._add_extended(resource, spec, is_by_class)
        return tuple(left)

    def _add_extended(self, resource: str, spec: ClaimSpec, is_by_class: bool) -> None:
        blocked, weight = self.blocked, self._weigh(f"for {resource}", spec)
        if weight:
            self._weights.append(weight)
            self._has_choices |= weight.has_choices
            self._cards.update(dict(weight.least) if is_by_class else {})
            self._parts.update({other: parts for other, parts in weight.dearest if other != resource})
        if not is_by_class:  # a class that is broken closes only the nodes that need it
            self.blocked = blocked

    def _weigh(self, claim: str, spec: ClaimSpec) -> Weight | None:
        self.read.append(spec)
        found = self._catalog.candidates(spec)
        if not isinstance(found, ClaimCandidates):
            self._block(claim, *found)
            return None
        if found.has_errors and not self._pod.node:
            self.has_errors = True
            if error := self._nodes.remember((spec, self._pod.spec), lambda: self._first_error(found)):
                self._block(claim, ClaimTrouble.ERROR, error)
        return found.weight

    def _first_error(self, claim: ClaimCandidates) -> str:
        """An error on one node fails the pod on all, as in kube-scheduler, unless the pod could not go there anyway."""
        subject, nodes = Subject(self._pod.spec, frozenset(), False, ()), self._nodes
        filters = (plugin.sign(subject) for plugin in (Pool, Cordon, Taints, NodeAffinity))
        allowed = reduce(and_, (each.allowed(nodes) for each in filters if each is not None))
        first = min((name for name in claim.nodes_with_errors() if allowed[nodes.row_of[name]]), default=None)
        return claim.error_on(self._catalog.devices[first]) if first else ""

    def _by_class(self, spec: ClaimSpec) -> Counter[str]:
        """What a claim that no node could meet is charged, so that no nodes are bought beyond a limit."""
        charge = Counter[str]()
        for request in (alternatives[0] for alternatives in spec.requests if not alternatives[0].is_admin):
            name = request.device_class
            if resource := self._catalog.classes[name].extended_resource or DRIVER_RESOURCES.get(name):
                charge[resource] += max(request.count, 1) * PARTS
        return charge

    def _block(self, claim: str, trouble: ClaimTrouble, detail: str = "") -> None:
        self.blocked = self.blocked or BlockedClaim(claim, trouble, True, detail)

    def _spec(self, found: PodClaims, extended: tuple[tuple[str, int], ...]) -> PodSpec:
        pod, spec = self._pod, self._pod.spec
        if not (found.claims or extended or found.blocked):
            return spec
        is_wide = any(each.is_wide for each in self._weights)
        own = [Wants(DEVICES, tuple(self._own), extended, "", is_wide)] if self._own or extended else []
        wants, holds = (*own, *self._shared), _merged(self._holds)
        needs = Needs(wants, holds)
        if not pod.node:
            cards = self._wanted_cards + dict(extended).get(GPU, 0)
            needs = Needs(wants, holds, tuple(self._reaches), self.blocked is not None, self._has_choices, cards)
        constraints = spec.topology_constraints
        domain = next(filter(None, (each.compute_domain for each in found.claims)), "")
        if domain and self._nodes.has_label(CLIQUE_LABEL):
            constraints = in_one_clique(constraints, f"{pod.namespace}/{domain}")
        requests = as_requests(self._plain + self._cards)
        return with_devices(spec, needs, requests, as_charge(self._plain.items(), self._parts), constraints)


def _merged(holds: list[Holds]) -> tuple[Holds, ...]:
    """One tag for all its own claims, since equal tags would count once."""
    own = tuple(use for each in holds if not each.shared_as for use in each.uses)
    return (*([Holds(DEVICES, own)] if own else []), *(each for each in holds if each.shared_as))
