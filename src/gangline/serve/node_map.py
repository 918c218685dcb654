"""The nodes by rack, each coloured by who holds its GPUs, and one node's own view."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gangline.formats.quantities import format_decimal
from gangline.model.listings import Filter, Holder, NodeState, NodeStatus
from gangline.model.names import natural_order
from gangline.model.pods import GangId
from gangline.render.documents import Document
from gangline.render.listings import nodes_document
from gangline.serve.access import HIDDEN
from gangline.serve.asking import Asking, Context, NotFoundError, link
from gangline.serve.colours import OTHER, colours_for

FOREIGN = "(another scheduler)"

_COLOURINGS = "queue", "user", "namespace"
_SMALL_CELLS_FROM = 400  # nodes
_MAX_CELLS = 10_000
_HOLDERS_NAMED = 4
_MAX_TICKS = 16


class Cell(NamedTuple):
    """One node on the map."""

    node: NodeStatus
    stops: str  # of a CSS gradient: a band for each colour, as wide as its GPUs
    ticks: int  # into how many parts the cell is ruled
    title: str


class Rack(NamedTuple):
    """The nodes that share a label's value, or a model."""

    name: str
    cells: list[Cell]
    gpus: int
    free: int


def nodes(asking: Asking) -> Context:
    """On the map, a filter by holder greys the others out. The list leaves them out."""
    listing, wanted, by = asking.listing, asking.filter(), asking.choice("colour", _COLOURINGS)
    key = asking.choice("group", [*listing.domains, "model"])
    racks_of = listing.domains.get(key) or [node.model for node in listing.nodes]
    rack, part = asking.get("rack"), asking.get("name").lower()
    found = [
        (name, _as_visible(asking, node))
        for name, node in zip(racks_of, listing.nodes, strict=True)
        if wanted.model in ("", node.model) and rack in ("", name or "-") and part in node.name.lower()
    ]
    context: Context = {"groupings": [*listing.domains, "model"], "group": key, "colourings": _COLOURINGS, "by": by}
    shown = [(name, node) for name, node in found if node.gpus]
    is_a_list = asking.choice("show", ("map", "list")) == "list" or not 0 < len(shown) <= _MAX_CELLS
    held = Counter[str]()
    for holder in (each for _, node in shown for each in node.holders if wanted.takes(each)):
        held[_name_of(holder, by)] += round(holder.gpus)
    colours = colours_for(name for name, gpus in held.most_common() if gpus and name not in (HIDDEN, FOREIGN))

    def colour_of(holder: Holder) -> str:
        return colours.get(_name_of(holder, by), OTHER) if wanted.takes(holder) else "muted"

    legend = [(name, colour, held[name]) for name, colour in colours.items()]
    context |= {"legend": legend, "others": held.total() - sum(held[name] for name in colours)}
    if is_a_list:
        page = asking.page([node for _, node in found if wanted.takes_node(node)])
        return context | {"page": page, "cells": [_cell(node, colour_of) for node in page.rows], "racks": None}
    racks = list(_racks(shown, colour_of))
    return context | {"racks": racks, "is_large": len(shown) >= _SMALL_CELLS_FROM, "no_gpus": len(found) - len(shown)}


def node(asking: Asking) -> Context:
    name, listing = asking.get("name"), asking.listing
    if (index := next((index for index, each in enumerate(listing.nodes) if each.name == name), None)) is None:
        raise NotFoundError(f"the pool has no node named {name}")
    visible = _as_visible(asking, listing.nodes[index])
    colours = colours_for(holder.queue for holder in visible.holders if holder.queue)
    places = [(key, values[index]) for key, values in listing.domains.items() if values[index]]
    return {
        "cell": _cell(visible, lambda holder: colours.get(holder.queue, OTHER)),
        "colours": [colours.get(holder.queue, OTHER) for holder in visible.holders],
        "places": [(key, value, link("nodes", group=key, rack=value)) for key, value in places],
    }


def nodes_json(asking: Asking) -> Document:
    wanted: Filter = asking.filter()
    return nodes_document(filter(wanted.takes_node, (_as_visible(asking, node) for node in asking.listing.nodes)))


def _as_visible(asking: Asking, node: NodeStatus) -> NodeStatus:
    if asking.viewer.visible is None:
        return node
    nobody, sees = GangId("", ""), asking.viewer.sees
    holders = (h if sees(h.gang.namespace) else Holder(nobody, h.queue, "", h.gpus) for h in node.holders)
    return replace(node, holders=tuple(holders))


def _name_of(holder: Holder, by: str) -> str:
    if by == "queue":
        return holder.queue or FOREIGN
    return (holder.user if by == "user" else holder.gang.namespace) or HIDDEN


def _racks(shown: list[tuple[str, NodeStatus]], colour_of: Callable[[Holder], str]) -> Iterator[Rack]:
    racks: dict[str, list[NodeStatus]] = {}
    for name, each in shown:
        racks.setdefault(name, []).append(each)
    for name in sorted(racks, key=lambda name: (not name, natural_order(name))):
        theirs = racks[name]
        free = sum(each.free for each in theirs if each.state is NodeState.READY)
        yield Rack(name, [_cell(each, colour_of) for each in theirs], sum(each.gpus for each in theirs), free)


def _cell(status: NodeStatus, colour_of: Callable[[Holder], str]) -> Cell:
    bands: dict[str, float] = {}
    for holder in status.holders:
        colour = colour_of(holder)
        bands[colour] = bands.get(colour, 0) + holder.gpus
    stops, end = [], 0.0
    for colour, gpus in sorted(bands.items()):
        end += 100 * gpus / max(status.gpus, 1)
        stops.append(f"var(--{colour}) 0 {end:.1f}%")
    state = "" if status.state is NodeState.READY else f", {status.state}"
    lines = [f"{status.name}: {status.free} of {status.gpus} {status.model or 'GPUs'} free{state}"]
    for holder in status.holders[:_HOLDERS_NAMED]:
        name = str(holder.gang) if holder.gang.name else HIDDEN
        lines.append(f"{format_decimal(holder.gpus, 2)} {name} ({holder.queue or 'another scheduler'})")
    lines += [f"and {len(status.holders) - _HOLDERS_NAMED} more"] * (len(status.holders) > _HOLDERS_NAMED)
    ticks = status.gpus if 0 < status.gpus <= _MAX_TICKS else 1
    return Cell(status, ",".join([*stops, "var(--free) 0"]), ticks, "\n".join(lines))
