"""Runs a property on many seeds, and checks that enough of them did something.

| Environment | Seeds |
|---|---|
| none | 0, 1, 2 and so on: the same in every run |
| `PROPERTY_PROFILE=quick` | the first 15 of those |
| `PROPERTY_EXAMPLES=5000` | so many fresh ones |
| `PROPERTY_SEED=37` | that one |
"""

import inspect
import math
import os
import random
from collections import Counter

_USUAL, _QUICK = 200, 15
_ENOUGH_FOR_RATES = 25


def for_seeds(*, cost=1, also=(), **floors):
    """A decorator that makes a test of a function of `seed`, and of any fixtures.

    The function returns a dictionary that says what its example did, such as `{"evicts": plan.evictions}`. Each floor,
    such as `evicts=0.2`, is the least part of the seeds for which that must be true: a property holds trivially once
    its generator stops reaching the case. `pytest -rP` prints the rates; keep a floor below half of its rate.

    A property with a `cost` of 4 gets a quarter of the seeds. Those in `also` have found faults, and always run.
    """
    assert floors, "a property needs a floor"

    def decorate(check):
        def test(**fixtures):
            seeds, seen = _seeds(cost, also), Counter()
            for seed in seeds:
                try:
                    did = check(seed=seed, **fixtures)
                except BaseException as error:
                    error.add_note(f"To run this example again, set PROPERTY_SEED={seed}")
                    raise
                seen.update(name for name in floors if did[name])
            rates = {name: round(seen[name] / len(seeds), 3) for name in floors}
            print(f"{len(seeds)} seeds: {rates}")
            if len(seeds) >= _ENOUGH_FOR_RATES:
                rare = {name: rate for name, rate in rates.items() if rate < floors[name]}
                assert not rare, f"too few examples did something: {rare}, where the floors are {floors}"

        fixtures = [parameter for name, parameter in inspect.signature(check).parameters.items() if name != "seed"]
        test.__name__, test.__doc__, test.__signature__ = check.__name__, check.__doc__, inspect.Signature(fixtures)
        return test

    return decorate


def _seeds(cost, also):
    if seed := os.environ.get("PROPERTY_SEED"):
        return [int(seed)]
    if examples := os.environ.get("PROPERTY_EXAMPLES"):
        return [*also, *random.SystemRandom().sample(range(2**40), math.ceil(int(examples) / cost))]
    count = _QUICK if os.environ.get("PROPERTY_PROFILE") == "quick" else _USUAL
    return sorted({*also, *range(math.ceil(count / cost))})
