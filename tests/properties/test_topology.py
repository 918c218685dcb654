"""The choice of domains, against plain counting."""

from collections import Counter
from itertools import combinations
from random import Random

from tests.properties.seeds import for_seeds
from tests.support.builders import gang, node, pod
from tests.support.planning import Planned


def random_racks(rng):
    return {f"n{index}": rng.choice("abcdef") for index in range(rng.randint(1, 14))}


@for_seeds(uses_one=0.2, uses_several=0.04)
def test_the_tightest_domain_or_else_the_fewest(seed):
    rng, how = Random(seed), ("required", "preferred")[seed % 2]
    rack_of, each, size = random_racks(rng), rng.choice([1, 2, 4]), rng.randint(1, 9)
    gpus = {name: rng.choice([1, 2, 4, 8]) for name in rack_of}
    room = Counter(rack for name, rack in rack_of.items() for _ in range(gpus[name] // each))
    cluster = [node(name, gpu=gpus[name], rack=rack) for name, rack in rack_of.items()]
    used = {
        rack_of[name]
        for name in Planned(cluster, gang("g", size, gpu=each, notes={f"topology-{how}": "rack"})).binds.values()
    }
    enough = [some for n in range(1, 7) for some in combinations(room, n) if sum(room[rack] for rack in some) >= size]
    if enough and len(enough[0]) == 1:
        assert [room[rack] for rack in used] == [min(each for each in room.values() if each >= size)]
    else:
        assert len(used) == (len(enough[0]) if enough and how == "preferred" else 0)
    return {"uses_one": len(used) == 1, "uses_several": len(used) > 1}


@for_seeds(has_a_choice=0.2)
def test_victims_are_the_cheapest_of_any_one_domain(seed):
    rng = Random(seed)
    rack_of, size = random_racks(rng), rng.randint(1, 3)
    harm = {name: (rng.choice([0, 0, 1]), rng.randint(1, 999)) for name in rack_of}
    cluster = [node(name, gpu=8, rack=rack) for name, rack in rack_of.items()]
    busy = [pod(name, gpu=8, on=name, priority=priority, age=age) for name, (priority, age) in harm.items()]
    evicted = Planned(cluster, busy, gang("g", size, gpu=8, priority=9, notes={"topology-required": "rack"})).evicted

    def price(victims):
        return max(harm[name][0] for name in victims), sum(harm[name][1] for name in victims)

    by_rack = [sorted((name for name in rack_of if rack_of[name] == rack), key=harm.get) for rack in "abcdef"]
    options = [price(names[:size]) for names in by_rack if len(names) >= size]
    assert (price(evicted) if evicted else None) == min(options, default=None)
    return {"has_a_choice": len(options) > 1}
