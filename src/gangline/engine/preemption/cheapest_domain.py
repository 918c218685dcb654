"""Prices the topology domains that `domain_costs` finds promising, by really placing the gang in each."""

from collections.abc import Callable, Mapping
from itertools import compress

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.shapes import Shape
from gangline.engine.preemption.cost_bounds import CostBounds, NodeCost
from gangline.engine.preemption.victim_set import Cost, VictimSet
from gangline.engine.tables.arrays import Ints, Mask

_SMALL_DOMAIN = 256  # nodes

_Confined = dict[PodSet, Mask]
# Places the gang on these nodes, given their bounds for its first member if they are known, and whether optimistically.
Place = Callable[[_Confined, list[NodeCost] | None, bool], bool]


def place_in_the_cheapest(
    victims: VictimSet,
    domains: list[_Confined],
    rooms: Mapping[PodSet, Ints],
    bounds: CostBounds | None,
    place: Place,
    is_hasty: bool,
) -> bool:
    """Tells whether the gang is placed. Of equal domains the first wins. If it `is_hasty`, the first must work."""
    main, room = next(iter(rooms.items()))
    fewest_nodes = -(-main.count // max(int(room.max()), 1))
    best: tuple[Cost, _Confined, list[NodeCost] | None, bool] | None = None
    for confined, nodes in zip(domains, _bounds_in(bounds, main.shape, [each[main] for each in domains]), strict=True):
        if best and nodes and nodes[:fewest_nodes][-1].cost >= best[0]:
            continue
        with victims.context.transaction.savepoint():
            for optimistic in (False, True) if victims.policy.rules.optimism_matters else (False,):
                if place(confined, nodes, optimistic):
                    cost = victims.cost(victims.victims)
                    if not best or cost < best[0]:
                        best = cost, confined, nodes, optimistic
                    break
        if is_hasty and not best:
            break
    return best is not None and place(*best[1:])


def _bounds_in(bounds: CostBounds | None, shape: Shape, domains: list[Mask]) -> list[list[NodeCost] | None]:
    """For each small domain, its nodes in order of their bounds. They are worked out for all at once."""
    is_small = [bounds is not None and np.count_nonzero(each) <= _SMALL_DOMAIN for each in domains]
    small = list(compress(domains, is_small))
    nodes = list(bounds.in_order(shape, np.any(small, axis=0))) if bounds and small else []
    rows = np.array([node.row for node in nodes], np.int64)
    return [
        list(compress(nodes, each[rows].tolist())) if fits else None
        for each, fits in zip(domains, is_small, strict=True)
    ]
