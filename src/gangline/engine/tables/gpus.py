"""Which GPUs each node has: their model, and how much of a card each unit is."""

from fractions import Fraction
from functools import partial

from msgspec import Struct

from gangline.engine.tables.nodes import Column, NodeTable
from gangline.model.gpus import WHOLE, part_of_a_card
from gangline.model.nodes import Node

Parts = tuple[tuple[str, Fraction], ...]  # the resources of which a unit is less than a card


class Flavor(Struct, frozen=True, cache_hash=True):
    """The nodes on which some GPU resources are the same thing, so that a pod costs the same on each."""

    model: str | None = None  # None for any; empty for the nodes without the label
    parts: Parts | None = None  # None for any
    is_reserved: bool = False  # a dated reservation gives them to the pod's queue, so they cost nothing


def parts_column(nodes: NodeTable, resources: tuple[str, ...]) -> Column[Parts]:
    """For each node, those of these resources that are slices there. It has no value where none is."""
    return nodes.column(("parts", resources), partial(_parts, resources))


def _parts(resources: tuple[str, ...], node: Node) -> Parts | None:
    return parts_on(resources, node) or None


def parts_on(resources: tuple[str, ...], node: Node) -> Parts:
    return tuple([(r, part) for r in resources if (part := part_of_a_card(r, node)) != WHOLE])
