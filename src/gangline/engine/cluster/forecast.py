"""The later view as it will be once some pods have ended."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gangline.engine.tables.view import Counts, Footprint, View


class Forecast(View):
    """A copy of the later view with more room freed.

    It has its own free room, but shares the tags with that view: what is added to it must be taken off again.
    """

    def __init__(self, later: View, freed: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(later.nodes, batching=False)
        self.tags, self.pools, self.unowned_slots = later.tags, later.pools, later.unowned_slots
        self.of_stores = later.of_stores
        for resource, allocatable in later.nodes.allocatable.items():
            free = self._free[resource] = later.free(resource).copy()
            if resource in freed:
                free += np.minimum(np.minimum(freed[resource], 2**62).astype(np.int64), allocatable - free)

    def add(self, footprint: Footprint, counts: Counts, sign: int = 1) -> None:
        for resource, amount in footprint.requests:
            for row, count in counts.items():
                self._free[resource][row] -= sign * amount * count
        super().add(Footprint((), footprint.tags), counts, sign)
