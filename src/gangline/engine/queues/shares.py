"""Fair share: one resource divided among siblings, in whole units."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple


class Bid(NamedTuple):
    wanted: int  # its demand, up to its limit
    quota: int
    weight: int
    priority: int


def divide(total: int, bids: Sequence[Bid]) -> list[int]:
    """Quota first, then the surplus by priority tier and weight. Equal remainders go to the earlier bid."""
    if sum(bid.wanted for bid in bids) <= total and all(bid.weight for bid in bids):
        return [bid.wanted for bid in bids]
    owed = [min(bid.quota, bid.wanted) for bid in bids]
    if sum(owed) > total:
        return _rounded([Fraction(amount * total, sum(owed)) for amount in owed])
    shares = [Fraction(amount) for amount in owed]
    surplus = Fraction(total - sum(owed))
    hungry = [index for index, bid in enumerate(bids) if bid.weight and bid.wanted > owed[index]]
    for _, tier in groupby(sorted(hungry, key=lambda i: -bids[i].priority), key=lambda i: bids[i].priority):
        # Those who are satisfied soonest go first, so that what they leave reaches the others.
        by_appetite = sorted(tier, key=lambda i: Fraction(bids[i].wanted - owed[i], bids[i].weight))
        weights = sum(bids[index].weight for index in by_appetite)
        for index in by_appetite:
            portion = min(surplus * bids[index].weight / weights, Fraction(bids[index].wanted - owed[index]))
            shares[index] += portion
            surplus, weights = surplus - portion, weights - bids[index].weight
    return _rounded(shares)


def _rounded(shares: list[Fraction]) -> list[int]:
    whole = [int(share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda index: whole[index] - shares[index])
    for index in by_remainder[: int(sum(shares)) - sum(whole)]:
        whole[index] += 1
    return whole
