"""GPUs that are published as devices, as plain amounts of a resource, which is all that the sandbox's autoscaler reads.

Amounts are in thousandths of a card. Selectors are not read.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gangline.model.devices import NVIDIA_DRIVER, ClaimSource, ResourceClaim, ResourceSlice
from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.resources import GPU
from gangline.sandbox.nodes import CARD_GIB

_CARD = 1000


def with_cards(node: Node, slices: Iterable[ResourceSlice]) -> Node:
    published = sum(len(each.devices) for each in slices if (each.driver, each.node) == (NVIDIA_DRIVER, node.name))
    return replace(node, allocatable={**node.allocatable, GPU: (node.allocatable.get(GPU) or published) * _CARD})


def with_claims(pods: Sequence[Pod], claims: Iterable[ResourceClaim]) -> list[Pod]:
    """The pods, asking for what they claim. Those that share a claim each ask for a part of it."""
    cards, users = {each.key: _cards_of(each) for each in claims}, Counter(x for pod in pods for x in _claims_of(pod))

    def asking(pod: Pod) -> Pod:
        requests = dict(pod.spec.requests)
        requests[GPU] = requests.get(GPU, 0) * _CARD + sum(cards.get(x, 0) // users[x] for x in _claims_of(pod))
        return replace(pod, spec=replace(pod.spec, requests=tuple(sorted(requests.items()))))

    return list(map(asking, pods))


def _claims_of(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{each.name}" for each in pod.claims if each.source is not ClaimSource.EXTENDED]


def _cards_of(claim: ResourceClaim) -> int:
    requests = (first for first, *_ in claim.spec.requests if first.device_class == NVIDIA_DRIVER)
    # A capacity is in thousandths too.
    return sum(max(x.count, 1) * (dict(x.capacity).get("memory", 0) // (CARD_GIB * 2**30) or _CARD) for x in requests)
