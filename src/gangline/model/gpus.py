"""GPU models, and what part of a card a MIG slice or a time-slice is, by the labels that NVIDIA's tools give a node."""

import re
from fractions import Fraction

from gangline.model.nodes import Node
from gangline.model.resources import GPU, Requests
from gangline.model.settings import PRODUCT_LABEL, Settings

AT = "@"  # between a resource and a model, as in nvidia.com/gpu@H100
WHOLE = Fraction(1)
# A claim's part of a card is counted in so many, which halves to eighths all divide, and is charged under this name.
PARTS, GPU_PART = 840, "gangline.dev/part-of-a-card"
REPLICAS = ".replicas"  # after a resource, the label that says how many times each device is offered

_SHARED = ".shared"  # after a resource, its time-slices, where the device plugin renames those
_MIG_RESOURCE = re.compile(r"nvidia\.com/mig-(?:[0-9]c\.)?([1-9])g\..*")
_MIG_PRODUCT = re.compile(r"-MIG-(?:[0-9]c\.)?([1-9])g\.")  # the `single` strategy offers slices as nvidia.com/gpu
_HAS_FOUR_SLICES = re.compile(r"\b(?:A30|RTX-PRO-6000)\b")  # other cards with MIG have seven
_COUNT = re.compile(r"[1-9][0-9]{0,3}")


def of_model(resource: str, model: str) -> str:
    return f"{resource}{AT}{model}"


def without_model(resource: str) -> str:
    return resource.partition(AT)[0]


def model_in(resource: str) -> str:
    """The model that a resource names, or nothing."""
    return resource.partition(AT)[2]


def stand_for_each_other(one: str, other: str) -> bool:
    """Whether one of two resources is a model of the other."""
    return one != other and (without_model(one) == other or without_model(other) == one)


def model_of(node: Node, settings: Settings) -> str:
    """The model of a node's GPUs, by its short name if it has one. Without the label, it is what its devices say."""
    value = node.labels.get(settings.gpu_model_label, node.device_model)
    return next((short for label, short in settings.gpu_models if label == value), value)


def is_slice(resource: str) -> bool:
    """Whether a resource other than nvidia.com/gpu stands for parts of NVIDIA's cards."""
    return resource == GPU + _SHARED or bool(_MIG_RESOURCE.fullmatch(resource))


def part_of_a_card(resource: str, node: Node) -> Fraction:
    """How much of a card one unit of a resource is on this node. It is `WHOLE` for all but slices."""
    if resource != GPU and not is_slice(resource):
        return WHOLE
    product, part = node.labels.get(PRODUCT_LABEL, ""), WHOLE
    if profile := _MIG_RESOURCE.fullmatch(resource) or _MIG_PRODUCT.search(product):
        part = min(Fraction(int(profile[1]), 4 if _HAS_FOUR_SLICES.search(product) else 7), WHOLE)
    replicas = node.labels.get(resource.removesuffix(_SHARED) + REPLICAS, "1")
    is_shared = replicas != "1" and _COUNT.fullmatch(replicas) and not node.allocatable.get(resource + _SHARED)
    return part / int(replicas) if is_shared else part


def part_of_a_profile(profile: str, product: str) -> Fraction:
    """How much of a card a MIG device is, by a profile such as 3g.40gb."""
    size = _MIG_RESOURCE.fullmatch(f"nvidia.com/mig-{profile}")
    return min(
        Fraction(int(size[1]) if size else 1, 4 if _HAS_FOUR_SLICES.search(product.replace(" ", "-")) else 7), WHOLE
    )


def in_whole_cards(charge: Requests) -> Requests:
    """A charge with any part of a card rounded up."""
    amounts = dict(charge)
    if amounts.pop(GPU_PART, 0):
        amounts[GPU] = amounts.get(GPU, 0) + 1
    return tuple(sorted(amounts.items()))


def words_of_slicing(product: str) -> list[str]:
    """The parts of a product's name that `part_of_a_card` reads."""
    return [found[0] for pattern in (_MIG_PRODUCT, _HAS_FOUR_SLICES) for found in pattern.finditer(product)]


def slices_on(node: Node) -> dict[str, Fraction]:
    """The resources of a node that are slices, each with its part of a card."""
    offered = (r for r, amount in node.allocatable.items() if amount and r.startswith("nvidia.com/"))
    return {r: part for r in offered if (part := part_of_a_card(r, node)) is not WHOLE or is_slice(r)}
