"""Pods of which no two can share any work, in a namespace of their own."""

from collections.abc import Iterator

from benchmarks import claims, clusters
from benchmarks.clusters import HOST, Manifest

NAMESPACE = "odd"
_LABELS = [f"label-{bit}" for bit in range(16)]


def with_a_claim(index: int) -> Iterator[Manifest]:
    """A claim for a GPU, by a selector that no other has, and its pod."""
    pod = _pod(f"claiming-{index}")
    name = pod["metadata"]["name"]
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    claim = claims.claim(name, "")
    claim["metadata"]["namespace"] = NAMESPACE
    selector = {"cel": {"expression": f"device.attributes['{claims.DRIVER}'].productName != 'model {index}'"}}
    claim["spec"]["devices"]["requests"][0]["exactly"]["selectors"] = [selector]
    yield from (claim, pod)


def selecting_all(index: int) -> Iterator[Manifest]:
    """A pod that would rather keep away from all the others, by its own choice of the labels that all have."""
    pod = _pod(f"selecting-{index}")
    pod["metadata"]["labels"] |= dict.fromkeys(_LABELS, "yes")
    selector = {"matchLabels": {label: "yes" for bit, label in enumerate(_LABELS) if (index + 1) >> bit & 1}}
    term = {"weight": 1, "podAffinityTerm": {"labelSelector": selector, "topologyKey": HOST}}
    pod["spec"]["affinity"] = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    yield pod


def _pod(name: str) -> Manifest:
    pod = clusters.pod(name, 0)
    pod["metadata"]["namespace"] = NAMESPACE
    return pod
