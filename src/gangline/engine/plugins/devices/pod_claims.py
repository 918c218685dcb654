"""A pod's claims, looked up, and what they make of its spec."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from gangline.engine.plugins.devices.needs import Needs
from gangline.model.devices import CLIQUE_LABEL, ClaimSource, ClaimTemplate, Consumer, PodClaim, ResourceClaim
from gangline.model.gpus import GPU_PART, PARTS
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod
from gangline.model.reasons import BlockedClaim, ClaimTrouble
from gangline.model.resources import GPU, Requests
from gangline.model.topologies import TopologyConstraint, narrowest_label


@dataclass(slots=True)
class PodClaims:
    """The claims of one pod that runs or waits."""

    pod: Pod  # as grouped, and no more
    read: list[str] = field(default_factory=list)  # the claims and templates that this depends on
    claims: list[ResourceClaim] = field(default_factory=list)  # those of templates are made up, and have no UID
    blocked: BlockedClaim | None = None
    extended: Requests = ()  # its requests that devices may have to meet, and that no allocated claim does
    cards: list[tuple[str, str]] = field(default_factory=list)  # those that it runs on, each with its node

    def block(self, claim: str, trouble: ClaimTrouble, detail: str = "") -> None:
        self.blocked = self.blocked or BlockedClaim(claim, trouble, True, detail)

    def add(self, entry: PodClaim, claim: ResourceClaim | None) -> None:
        """Adds a claim that should exist. A pod that runs keeps whatever it has."""
        key = f"{self.pod.namespace}/{entry.name}"
        if claim is None:
            self.block(key, ClaimTrouble.MISSING)
            return
        if claim.is_deleted:
            self.block(key, ClaimTrouble.DELETED)
        elif entry.source is ClaimSource.MADE and not is_pod(claim.owner, self.pod):
            self.block(key, ClaimTrouble.NOT_ITS_OWN)
        if all(each.key != key for each in self.claims):
            self.claims.append(claim)

    def expect(self, entry: PodClaim, template: ClaimTemplate | None) -> None:
        """Adds the claim that a template would give."""
        key = f"{self.pod.key}-{entry.name}"
        if template:
            self.claims.append(ResourceClaim(key, "", template.spec, compute_domain=template.compute_domain))
        else:
            self.block(f"{self.pod.namespace}/{entry.template}", ClaimTrouble.NO_TEMPLATE)


def is_pod(consumer: Consumer | None, pod: Pod) -> bool:
    """Whether a claim's owner or consumer is this pod. A file that was written by hand may have no UIDs."""
    if consumer is None or (consumer.resource, consumer.name) != ("pods", pod.name):
        return False
    return consumer.uid == pod.uid or not (consumer.uid and pod.uid)


def in_one_clique(constraints: tuple[TopologyConstraint, ...], domain: str) -> tuple[TopologyConstraint, ...]:
    """The constraints of a member of a ComputeDomain. A job that says anything of cliques itself is left to that."""
    keys = (key for each in constraints for key in (each.required, *each.preferred))
    if CLIQUE_LABEL in map(narrowest_label, keys):
        return constraints
    return (*constraints[:1], TopologyConstraint(f"ComputeDomain {domain}", CLIQUE_LABEL, ()), *constraints[1:])


def as_requests(amounts: Counter[str]) -> Requests:
    return tuple(sorted((+amounts).items()))


def as_charge(plain: Iterable[tuple[str, int]], parts: Counter[str]) -> Requests:
    """Requests and parts of cards as one charge. Only nvidia.com/gpu is counted in parts; others are rounded up."""
    charge = Counter(dict(plain))
    charge.update({resource: -(-amount // PARTS) for resource, amount in parts.items() if resource != GPU})
    charge.update(dict(zip((GPU, GPU_PART), divmod(parts[GPU], PARTS), strict=True)))
    return as_requests(charge)


@lru_cache(maxsize=4096)
def with_devices(
    spec: PodSpec, needs: Needs, requests: Requests, charged: Requests, constraints: tuple[TopologyConstraint, ...]
) -> PodSpec:
    """Like pods share the value."""
    return replace(spec, requests=requests, devices=needs, charged=charged, topology_constraints=constraints)
