"""The short cuts of the victim search, against the prices of every set on every node."""

from random import Random
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gangline.engine.eviction.covers import covers, obstacles_at
from gangline.engine.eviction.search import VictimSearch
from gangline.engine.ledger import Ledger
from gangline.engine.placement.offer import limits_on
from gangline.engine.placement.progress import Budget
from gangline.engine.scheduling_pass import decide
from gangline.engine.transaction import Stage
from gangline.model.settings import Settings
from tests.support.builders import NOW
from tests.support.planning import read
from tests.support.tiny_clusters import TinyCluster


def check_every_node(search, shape):
    toll, ledger = search._toll, search._ledger
    limits = limits_on(search._transaction, shape, Stage.NOMINATE)
    floors = list(search._census.floors(toll, shape, np.array([bool(node) for node in ledger.nodes.nodes])))
    assert floors == sorted(floors)
    assert len(floors) == len(ledger.nodes.row_of)
    for floor, _, row in floors:
        if obstacles := obstacles_at(ledger.later, shape, limits, row):
            every, short = (
                min(map(toll.price, covers(obstacles, toll, True, Budget(10_000), flag)), default=None)
                for flag in (False, True)
            )
            assert short == every
            assert every is None or floor <= every


class Checked(VictimSearch):
    def run(self, hints):
        for group in self._groups:
            check_every_node(self, group.shape)
        return super().run(hints)


@given(st.integers(0, 2**40))
def test_no_set_of_victims_is_cheaper_than_its_nodes_floor_or_than_the_one_taken_for_the_cheapest(seed):
    tiny = TinyCluster(Random(seed))
    ledger = Ledger(Settings(), map(read, tiny.crowded() if seed % 2 else tiny.eventful()))
    with patch("gangline.engine.seating.attempts.VictimSearch", Checked):
        decide(ledger, NOW)
