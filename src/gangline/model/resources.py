"""Resource amounts. All are integers: cpu in millicores, everything else in whole units or bytes."""

from collections.abc import Iterable

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"

# Kubernetes caps quantities here too, and it is what a column of the node table can hold.
MAX_AMOUNT = 2**63 - 1

# Sorted by name, and without zeros, so that equal requests are equal values.
Requests = tuple[tuple[str, int], ...]


def is_device(resource: str) -> bool:
    """Whether Kubernetes calls this an extended resource, which comes in whole units."""
    return "/" in resource and "kubernetes.io/" not in resource


def add_to(amounts: dict[str, int], requests: Iterable[tuple[str, int]], times: int = 1) -> None:
    for resource, amount in requests:
        amounts[resource] = amounts.get(resource, 0) + amount * times
