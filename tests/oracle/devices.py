"""Resource claims, by docs/guides/devices.md: it tries every way to give out devices.

It reads only selectors of the forms `device.driver == 'x'` and `device.attributes['x'].y == 'z'`, joined by &&.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from fractions import Fraction
from itertools import combinations

from gangline.model.devices import (
    AllocatedDevice,
    ClaimSpec,
    ClaimTemplate,
    DeviceClass,
    DeviceId,
    DeviceRequest,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from gangline.model.nodes import Node
from gangline.model.plans import Plan
from gangline.model.pods import Phase, Pod
from gangline.model.selectors import NodeTerm

_BY_CLASS = "deviceclass.resource.kubernetes.io/"
_NVIDIA, _GPU = "gpu.nvidia.com", "nvidia.com/gpu"
_COMPARISON = re.compile(r"device\.(?:driver|attributes\['([^']+)'\]\.(\w+)) == '([^']*)'")

Want = tuple[ClaimSpec, tuple[Node, ...]]  # a claim, and the nodes that must reach its devices


class Devices:
    """The devices on offer, and the claims."""

    def __init__(self, objects: Sequence[object], matches: Callable) -> None:
        def every(kind):
            return {item.key: item for item in objects if isinstance(item, kind)}

        self._matches, self._rules = matches, every(DeviceTaintRule).values()
        self.claims, self._templates, self._classes = every(ResourceClaim), every(ClaimTemplate), every(DeviceClass)
        self._pods, self._nodes = every(Pod), every(Node)
        self.chosen: dict[str, Sequence[AllocatedDevice]] = {}  # by the plan that is being judged
        self.offered, self._counters = {}, {}
        slices = every(ResourceSlice).values()
        for pool in {(each.driver, each.pool) for each in slices}:
            theirs = [each for each in slices if (each.driver, each.pool) == pool]
            latest = [each for each in theirs if each.generation == max(x.generation for x in theirs)]
            devices = [device for each in latest for device in each.devices]
            if latest[0].slices_in_pool == len(latest) and len({each.name for each in devices}) == len(devices):
                self.offered |= {DeviceId(*pool, each.name): each for each in devices}
                self._counters |= {(*pool, *key): amount for each in latest for *key, amount in each.counters}
        self.offered = dict(sorted(self.offered.items()))
        self._is_wide = any(not isinstance(each.reach, str) for each in self.offered.values())
        cards = (device for key, device in self.offered.items() if key.driver == _NVIDIA)
        self.has_parts = any(each.is_shareable or f"{_NVIDIA}/profile" in each.attributes for each in cards)
        self._verdicts: dict[object, bool] = {}

    def when_empty(self) -> "Devices":
        """The same with no device taken."""
        empty = copy(self)
        empty.chosen, empty._taken = {}, lambda *_: []
        return empty

    def fit(self, pod: Pod, node: Node, placed, is_now: bool) -> bool:
        """Whether all the pod's claims can be met on the node, beside those of the pods placed."""
        claims = self.claims_of(pod, node)
        if claims is None or not self._plugin_suffices(pod, node, placed):
            return False
        if not claims:
            return True
        if any(each.allocation and not self._is_within(each.allocation.nodes, node) for each in claims):
            return False
        unmet: dict[str, Want] = {}
        for other, its_node in [(pod, node), *placed]:
            for claim in self.claims_of(other, its_node) or ():
                if not claim.allocation and claim.key not in self.chosen:
                    unmet[claim.key] = claim.spec, (*unmet.get(claim.key, (None, ()))[1], its_node)
        wants = [each for each in unmet.values() if self._is_wide or any(x.name == node.name for x in each[1])]
        taken = self._taken([pod, *(other for other, _ in placed)], is_now)
        key = tuple((spec, *(x.name for x in nodes)) for spec, nodes in wants), tuple(taken)
        if key not in self._verdicts:
            self._verdicts[key] = next(self.ways(wants, taken), None) is not None
        return self._verdicts[key]

    def faults(self, plan: Plan) -> Iterator[str]:
        """What is wrong with the devices that a plan gives out. From then on they count as taken."""
        choices: dict[str, list] = {}
        for choice in plan.claims:
            choices.setdefault(choice.pod, []).append(choice)
        if not choices.keys() <= {bind.pod.key for bind in plan.binds}:
            yield "a pod that does not bind has its claims written"
        for bind in plan.binds:
            node, theirs = self._nodes[bind.node], choices.get(bind.pod.key, [])
            claims = self.claims_of(bind.pod, node) or []
            if len(theirs) != len(claims) or not all(each.allocation for each in theirs):
                yield f"{bind.pod.key} binds without all its claims"
            for claim, choice in zip(claims, theirs, strict=False):
                results = choice.allocation.devices
                if not self._is_within(choice.allocation.nodes, node):
                    yield f"the allocation of {claim.key} does not reach {node.name}"
                if claim.allocation or claim.key in self.chosen:
                    if results != self.chosen.get(claim.key, claim.allocation and claim.allocation.devices):
                        yield f"{claim.key} is allocated twice"
                    continue
                ways = self.ways([(claim.spec, (node,))], self._taken([], is_now=True))
                if not any(Counter(way) == Counter(results) for way in ways):
                    yield f"{claim.key} cannot have {', '.join(str(each.device) for each in results)}"
                self.chosen[claim.key] = results

    def claims_of(self, pod: Pod, node: Node) -> list[ResourceClaim] | None:
        """None if one is missing or unusable."""
        pod, claims = self._pods.get(pod.key, pod), []
        for entry in pod.claims:
            claim = self.claims.get(f"{pod.namespace}/{entry.name}")
            if entry.source == "expected" and (template := self._templates.get(f"{pod.namespace}/{entry.template}")):
                claim = self.claims.get(key := f"{pod.key}-{entry.name}") or ResourceClaim(key, "", template.spec)
            if claim is None or entry.source == "awaited" or (claim.is_deleted and not pod.node):
                return None
            claims.append(claim)
        made = [x for x in self.claims.values() if x.is_extended and x.allocation and x.owner.name == pod.name]
        if made:
            return list(dict.fromkeys(claims + made))
        answering = {each.extended_resource: each.key for each in self._classes.values()}
        requests = tuple(
            (DeviceRequest(resource, answering.get(resource) or resource.removeprefix(_BY_CLASS), amount),)
            for resource, amount in pod.spec.requests
            if resource.startswith(_BY_CLASS) or (resource in answering and not self._own(node, resource))
        )
        return claims + [ResourceClaim(f"{pod.key} extended", "", ClaimSpec(requests))] * bool(requests)

    def has_claims(self, pod: Pod) -> bool:
        return bool(self.claims_of(pod, self._nodes[pod.node]))

    def gpus_in(self, results: Sequence[AllocatedDevice]) -> Fraction:
        """How many of NVIDIA's cards these come to."""
        total = Fraction(0)
        for each in (x for x in results if x.device.driver == _NVIDIA and not x.is_admin):
            device = self.offered.get(each.device)
            profile = device and device.attributes.get(f"{_NVIDIA}/profile")
            part = Fraction(int(profile[1][0]), 7) if profile else Fraction(1)
            if device and each.consumed is not None:
                part *= Fraction(dict(each.consumed)["memory"], device.capacity[f"{_NVIDIA}/memory"].value)
            total += Fraction(math.ceil(part * 840), 840)
        return total

    def ways(self, wants: Sequence[Want], taken: list[AllocatedDevice]) -> Iterator[list[AllocatedDevice]]:
        """Every way to meet these claims together."""
        if not wants:
            yield []
            return
        spec, nodes = wants[0]
        if any(each.device_class not in self._classes for request in spec.requests for each in request):
            return
        for results in self._meeting(spec.requests, nodes, taken, []):
            if all(self._keeps(each, results) for each in spec.constraints):
                yield from ([*results, *rest] for rest in self.ways(wants[1:], taken + results))

    def _meeting(self, requests, nodes, taken, so_far) -> Iterator[list[AllocatedDevice]]:
        if not requests:
            yield so_far
            return
        for request in requests[0]:
            suiting = list(filter(None, (self._result(request, each, nodes) for each in self.offered)))
            usable = [each for each in suiting if self._is_tolerated(request, each.device)]
            usable = [each for each in usable if self._are_free([each], taken)]
            for chosen in combinations(usable, request.count or max(len(suiting), 1)):
                results = [*so_far, *chosen]
                wholes = [each.device for each in results if each.consumed is None]
                if len(set(wholes)) == len(wholes) and self._are_free(results, taken):
                    yield from self._meeting(requests[1:], nodes, taken, results)

    def _result(self, request: DeviceRequest, key: DeviceId, nodes) -> AllocatedDevice | None:
        device = self.offered[key]
        if not all(self._reaches(device.reach, node) for node in nodes):
            return None
        texts = (*self._classes[request.device_class].selectors, *request.selectors)
        for comparison in (_COMPARISON.fullmatch(each) for text in texts for each in text.split(" && ")):
            domain, name, wanted = comparison.groups()
            if (device.attributes[f"{domain}/{name}"][1] if domain else key.driver) != wanted:
                return None
        sizes = {each.name: each.value for each in device.capacity.values()}
        if any(amount > sizes.get(name, -1) for name, amount in request.capacity):
            return None
        consumed = tuple(sorted((sizes | dict(request.capacity)).items())) if device.is_shareable else None
        return AllocatedDevice(request.name, key, consumed, request.is_admin)

    def _are_free(self, results: list[AllocatedDevice], taken: list[AllocatedDevice]) -> bool:
        ours = [each for each in results if not each.is_admin]
        every = [each for each in taken if not each.is_admin and each.device in self.offered] + ours
        drawn: Counter[tuple] = Counter()
        for key in {each.device for each in every}:
            drawn.update({(*key[:2], *counter): amount for *counter, amount in self.offered[key].counters})
        for key in {each.device for each in ours}:
            device, sharing = self.offered[key], [each.consumed for each in every if each.device == key]
            if len(sharing) > 1 and None in sharing:
                return False
            if any(sum(dict(x or ()).get(c.name, 0) for x in sharing) > c.value for c in device.capacity.values()):
                return False
            if any(drawn[(*key[:2], *x)] > self._counters.get((*key[:2], *x), 0) for *x, _ in device.counters):
                return False
        return True

    def _keeps(self, constraint, results: list[AllocatedDevice]) -> bool:
        named = set(constraint.requests)
        theirs = [x for x in results if not named or named & {x.request, x.request.split("/")[0]}]
        values = [self.offered[each.device].attributes.get(constraint.attribute) for each in theirs]
        return None not in values and len(set(values)) == (len(values) if constraint.is_distinct else bool(values))

    def _is_tolerated(self, request: DeviceRequest, key: DeviceId) -> bool:
        covering = (x for x in self._rules if all(part in ("", its) for part, its in zip(x.selector, key, strict=True)))
        taints = [*self.offered[key].taints, *(each.taint for each in covering)]
        return all(any(each.key == taint.key for each in request.tolerations) for taint in taints)

    def _taken(self, present: list[Pod], is_now: bool) -> list[AllocatedDevice]:
        """Later, a claim is free if it was reserved, and its pods neither are there nor wait."""
        pods = [self._pods.get(pod.key, pod) for pod in present]
        used = {f"{pod.namespace}/{each.name}" for pod in pods for each in pod.claims}
        staying = {pod.name for pod in pods} | {
            p.name for p in self._pods.values() if not p.node and p.phase is Phase.ACTIVE
        }
        lasting = (
            claim.allocation.devices
            for claim in self.claims.values()
            if claim.allocation
            and (
                is_now
                or claim.key in used
                or not claim.reserved_for
                or any(x.name in staying for x in claim.reserved_for)
            )
        )
        return [each for results in (*lasting, *self.chosen.values()) for each in results]

    def _plugin_suffices(self, pod: Pod, node: Node, placed) -> bool:
        """A GPU that no class answers for, or that the node has of its own, comes from its device plugin."""
        own = self._own(node, _GPU)
        asked = dict(self._pods.get(pod.key, pod).spec.requests).get(_GPU, 0)
        if (
            not (self.offered or self._classes)
            or not asked
            or (not own and any(x.extended_resource == _GPU for x in self._classes.values()))
        ):
            return True
        here = (self._pods.get(other.key, other) for other, its_node in placed if its_node.name == node.name)
        return asked + sum(dict(other.spec.requests).get(_GPU, 0) for other in here) <= own

    def _own(self, node: Node, resource: str) -> int:
        return self._nodes.get(node.name, node).allocatable.get(resource, 0)

    def _is_within(self, terms: tuple[NodeTerm, ...] | None, node: Node) -> bool:
        return terms is None or any(self._reaches(term, node) for term in terms)

    def _reaches(self, reach: str | NodeTerm | None, node: Node) -> bool:
        if isinstance(reach, NodeTerm):
            return self._matches(reach.labels, node.labels) and self._matches(reach.names, {"metadata.name": node.name})
        return reach in (None, node.name)
