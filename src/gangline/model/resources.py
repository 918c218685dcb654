"""Resource amounts. All are integers: cpu in millicores, everything else in whole units or bytes."""

import re
from collections.abc import Iterable
from functools import lru_cache

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPU = "nvidia.com/gpu"

# Kubernetes caps quantities here too, and it is what a column of the node table can hold.
MAX_AMOUNT = 2**63 - 1

# Sorted by name, and without zeros, so that equal requests are equal values.
Requests = tuple[tuple[str, int], ...]

_MIG_PROFILE = re.compile(r"nvidia\.com/mig-([0-9]{1,3})g\..*")


def is_device(resource: str) -> bool:
    """Whether Kubernetes calls this an extended resource, which comes in whole units."""
    return "/" in resource and "kubernetes.io/" not in resource


def kai_gpus(resource: str) -> int:
    """How many GPUs KAI counts one unit of this resource as. A MIG device is as many as it has compute slices."""
    profile = _MIG_PROFILE.fullmatch(resource)
    return int(profile[1]) if profile else int(resource in (GPU, "amd.com/gpu"))


@lru_cache(maxsize=4096)
def as_kai_counts(requests: Requests) -> Requests:
    """The requests, with every kind of GPU that KAI knows under the name of NVIDIA's."""
    amounts: dict[str, int] = {}
    add_to(amounts, ((GPU, each * n) if (each := kai_gpus(r)) else (r, n) for r, n in requests))
    return tuple(sorted((resource, min(amount, MAX_AMOUNT)) for resource, amount in amounts.items()))


def add_to(amounts: dict[str, int], requests: Iterable[tuple[str, int]], times: int = 1) -> None:
    for resource, amount in requests:
        amounts[resource] = amounts.get(resource, 0) + amount * times
