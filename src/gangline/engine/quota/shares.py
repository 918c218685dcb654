"""Fair share: one resource divided among siblings, in whole units."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class ShareInput(NamedTuple):
    """What one sibling brings to the division of a resource."""

    wanted: int  # its demand, up to its limit
    quota: int
    weight: int
    priority: int


def divide(total: int, siblings: Sequence[ShareInput]) -> list[int]:
    """Each sibling's share: quota first, then the surplus by priority and weight.

    Equal remainders go to the earlier.
    """
    wanted, quotas, weights, _ = zip(*siblings, strict=True)
    shares: list[int] = list(map(min, wanted, quotas))
    surplus = total - sum(shares)
    if surplus < 0:
        return _in_proportion(total, shares)
    if sum(wanted) <= total and all(weights):
        return list(wanted)
    tiers: dict[int, list[int]] = {}
    for index, sibling in enumerate(siblings if surplus else ()):
        if sibling.weight and sibling.wanted > sibling.quota:
            tiers.setdefault(sibling.priority, []).append(index)
    unit = math.lcm(*set(weights) - {0})
    for _, tier in sorted(tiers.items(), reverse=True):
        # Those who are satisfied soonest go first, so that what they leave reaches the others.
        tier.sort(key=lambda index: (wanted[index] - quotas[index]) * (unit // weights[index]), reverse=True)
        in_all = sum(weights[index] for index in tier)
        while tier and (lacking := wanted[tier[-1]] - quotas[tier[-1]]) * in_all <= surplus * weights[tier[-1]]:
            shares[tier[-1]] += lacking
            surplus, in_all = surplus - lacking, in_all - weights[tier.pop()]
        if tier:
            tier.sort()
            for index, portion in zip(tier, _in_proportion(surplus, [weights[index] for index in tier]), strict=True):
                shares[index] += portion
            break
    return shares


def _in_proportion(total: int, weights: list[int]) -> list[int]:
    in_all = sum(weights)
    whole, remainders = (
        [total * weight // in_all for weight in weights],
        [-(total * weight % in_all) for weight in weights],
    )
    for index in sorted(range(len(weights)), key=remainders.__getitem__)[: total - sum(whole)]:
        whole[index] += 1
    return whole
