"""The sets of victims that make room for one pod on one node, or bring a queue under a cap."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.placement.progress import Budget
from gangline.engine.plugins.interface import BlockingPods, FilterResult, Slot
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.tables.capacity import schedulable
from gangline.engine.tables.view import Tag, View
from gangline.model.reasons import CapKind, OverLimit

Victims = tuple[Victim, ...]
_Amounts = tuple[int, ...]  # one for each deficit

_MAX_LOOK_BACK = 64  # chosen victims that a further one is compared with


@dataclass(slots=True)
class Deficit:
    """An amount of something that must be freed, such as GPUs on a node, and how much of it each pod has."""

    amount: int
    rows: Sequence[int]  # where such pods are
    held_by: Callable[[Assignment], int]


class _Choice(NamedTuple):
    """A victim that the depth-first search has chosen, and the state to return to without it."""

    position: int
    absorbed: list[Victim]
    lacking: _Amounts
    tried: set[Hashable]


def deficits_on(view: View, shape: Shape, results: list[FilterResult], row: int) -> list[Deficit] | None:
    """What must be freed for one such pod to fit this node. None if no eviction would open it."""
    node, deficits = view.nodes.nodes[row], []
    assert node
    for resource, amount in shape.requests:
        lacking = view.used.get(resource, {}).get(row, 0) + amount - node.allocatable.get(resource, 0)
        if lacking > 0:
            deficits.append(Deficit(lacking, (row,), _requested(resource, row)))
    for result in results:
        if not result.room[row]:
            if result.blocking is None:
                return None
            if result.blocking.opens:
                continue  # it is for `tested_victims`
            if result.blocking.pool is not None:
                deficits.append(_pooled_tags(view, result.blocking, row))
            elif result.blocking.tags:
                deficits.append(_plain_tags(view, result.blocking, row))
    return deficits


def deficit_under(context: PassContext, excess: OverLimit, rows: Sequence[int]) -> Deficit:
    """What must be freed, on these rows, for a gang to keep within a cap."""
    quota, cluster = context.quota, context.cluster
    scope = None if excess.kind is CapKind.RESERVE else quota.hierarchy.nodes[excess.queue]
    is_open = schedulable(cluster.nodes)  # what is freed elsewhere makes good no reserve

    def held_by(each: Assignment) -> int:
        if not cluster.is_ours(each.pod) or (scope is None and not is_open[each.row]):
            return 0
        gang = cluster.gang_index.gangs[each.pod.membership.gang]
        if excess.user and (gang.queue, gang.limited_user) != (excess.queue, excess.user):
            return 0
        leaf = quota.leaf_of(gang.queue)
        return dict(each.shape.charge).get(excess.resource, 0) if scope is None or scope in leaf.path else 0

    return Deficit(excess.excess, rows, held_by)


def victims_for(
    deficits: list[Deficit], victims: VictimSet, optimistic: bool, budget: Budget, just_the_cheapest: bool = False
) -> Iterator[Victims]:
    """The allowed sets that make up these deficits with no needless victim, beginning with that of the cheapest.

    With `just_the_cheapest`, the others may be left out where that one is sure to cost the least.
    """
    rows = {row for deficit in deficits for row in deficit.rows}
    frees: dict[Victim, _Amounts] = {}
    for victim in {victim for row in rows for victim in victims.candidates.at(row)}:
        if not victims.denial_of(victim):
            pods = victims.remaining(victim)
            if any(amounts := tuple([sum(map(deficit.held_by, pods)) for deficit in deficits])):
                frees[victim] = amounts
    order = sorted(frees, key=victims.sort_key)
    needed = tuple(deficit.amount for deficit in deficits)
    if _are_of_different_gangs(order) and _are_all_needed(frees, needed):
        # Most often a node must be cleared, and then there is one set to judge.
        if victims.would_allow(order, optimistic):
            yield tuple(order)
        return
    are_alike = len({(likeness(victim), amounts) for victim, amounts in frees.items()}) == 1
    if are_alike and all(map(operator.ge, frees[order[0]], needed)):
        # Or any one will do, and only the cost tells them apart.
        if victims.would_allow(order[:1], optimistic):
            yield (order[0],)
        return
    first = _unbeatable(order, frees, needed, victims) if just_the_cheapest else ()
    if first and victims.would_allow(first, optimistic):
        yield first
        return
    found = _sufficient_sets(order, frees, needed, victims, optimistic, budget)
    yield from dict.fromkeys(_without_the_needless(chosen, frees, needed) for chosen in found)


def _are_of_different_gangs(victims: list[Victim]) -> bool:
    return len({victim.gang and victim.gang.id for victim in victims}) == len(victims)


def _are_all_needed(frees: dict[Victim, _Amounts], needed: _Amounts) -> bool:
    if not frees:
        return False
    over = list(map(operator.sub, map(sum, zip(*frees.values(), strict=True)), needed))
    return min(over) >= 0 and all(any(map(operator.gt, amounts, over)) for amounts in set(frees.values()))


def _unbeatable(order: list[Victim], frees: dict[Victim, _Amounts], needed: _Amounts, victims: VictimSet) -> Victims:
    """The first few victims, if they will do, no fewer could, and they differ only in what they lose. Else none."""
    columns = list(zip(*map(frees.__getitem__, order), strict=True))
    if not order or not all(map(max, columns)):
        return ()
    fewest = max(-(-amount // max(column)) for amount, column in zip(needed, columns, strict=True))
    first = order[:fewest]
    costs = map(victims.cost_of, first)
    tiers = {cost._replace(gpu_seconds=0, pods=0, time_lost=0) for cost in costs}
    stop_alike = len({victim.disruption.grace for victim in order}) == 1
    are_apart = _are_of_different_gangs(first) and not any(victim.budgets for victim in first)
    suffice = all(sum(column[:fewest]) >= amount for amount, column in zip(needed, columns, strict=True))
    return tuple(first) if len(tiers) == 1 and stop_alike and are_apart and suffice else ()


def _sufficient_sets(
    order: list[Victim],
    frees: dict[Victim, _Amounts],
    needed: _Amounts,
    victims: VictimSet,
    optimistic: bool,
    budget: Budget,
) -> list[Victims]:
    """The allowed sets that free enough, found depth first. Each victim is counted for as long as it is chosen."""
    in_the_last = [(0,) * len(needed)]  # what the last so many victims free between them
    for victim in reversed(order):
        in_the_last.append(tuple(map(sum, zip(in_the_last[-1], frees[victim], strict=True))))
    found: list[Victims] = []
    path: list[_Choice] = []
    position, lacking, tried = 0, needed, set[Hashable]()
    while True:
        is_hopeless = any(map(operator.gt, lacking, in_the_last[len(order) - position]))
        if max(lacking) <= 0:
            found.append(tuple(order[choice.position] for choice in path))
        if max(lacking) <= 0 or is_hopeless or (budget.steps <= 0 and found) or budget.steps < -len(order):
            if not path:
                return found
            budget.steps -= 1
            position, absorbed, lacking, tried = path.pop()
            victims.uncount(order[position], absorbed=absorbed)
        else:
            victim, chosen = order[position], [order[choice.position] for choice in path[-_MAX_LOOK_BACK:]]
            if _is_worth_trying(victim, frees[victim], lacking, tried, chosen):
                absorbed = victims.count(victim)
                if victims.is_allowed_so_far([victim], optimistic):
                    path.append(_Choice(position, absorbed, lacking, tried))
                    lacking, tried = tuple(map(operator.sub, lacking, frees[victim])), set()
                else:
                    victims.uncount(victim, absorbed=absorbed)
        position += 1


def _is_worth_trying(
    victim: Victim, frees: _Amounts, lacking: _Amounts, tried: set[Hashable], chosen: list[Victim]
) -> bool:
    if not any(has and need > 0 for has, need in zip(frees, lacking, strict=True)):
        return False
    if clashes(victim, chosen):
        return False
    like = likeness(victim)
    is_new = like not in tried
    tried.add(like)
    return is_new


def clashes(victim: Victim, chosen: Sequence[Victim]) -> bool:
    """Whether it and one of these are a whole gang and a part of that."""
    gang = victim.gang
    return bool(gang) and any(other.gang is gang and not (other.is_part and victim.is_part) for other in chosen)


def likeness(victim: Victim) -> Hashable:
    """A value that is equal for victims that only their cost tells apart. The cheaper of those is as good."""
    gang = victim.gang
    roles = (gang.id, *(each.pod.membership.role for each in victim.assignments)) if gang and victim.is_elastic else ()
    places = tuple([(each.row, each.shape) for each in victim.assignments])
    its = victim.disruption
    tiers = its.is_working, its.is_to_be_spared, its.grace, victim.gives_way  # the cheaper must also lose less
    return victim.leaf, gang and gang.priority, places, victim.charge, victim.budgets, victim.is_running, roles, tiers


def _without_the_needless(chosen: Victims, frees: dict[Victim, _Amounts], needed: _Amounts) -> Victims:
    over = [sum(frees[victim][i] for victim in chosen) - amount for i, amount in enumerate(needed)]
    kept = []
    for victim in reversed(chosen):
        if all(map(operator.le, frees[victim], over)):
            over = list(map(operator.sub, over, frees[victim]))
        else:
            kept.append(victim)
    return tuple(reversed(kept))


def _requested(resource: str, row: int) -> Callable[[Assignment], int]:
    return lambda each: each.shape.amounts.get(resource, 0) if each.row == row else 0


def _plain_tags(view: View, blocking: BlockingPods, row: int) -> Deficit:
    domains = blocking.domains
    counts: dict[int, int] = {}
    for tag in blocking.tags:
        by_row = view.tags.get(tag, {})
        for other in [row] if domains is None else [r for r in by_row if domains[r] == domains[row]]:
            counts[other] = counts.get(other, 0) + by_row.get(other, 0) * blocking.weight_of(tag)
    counts = {other: count for other, count in counts.items() if count or domains is None}
    amount = sum(counts.values()) if domains is None or blocking.excess is None else int(blocking.excess[domains[row]])
    return Deficit(amount, list(counts), lambda each: blocking.times(each.shape.footprint.tags) * (each.row in counts))


def _pooled_tags(view: View, blocking: BlockingPods, row: int) -> Deficit:
    """The deficit in a pool. A slot that several pods share is freed only by all, so each counts for its part of it."""
    domains, by_row = blocking.domains, view.pools.get(blocking.pool, {})
    assert blocking.excess is not None
    rows = {row} if domains is None else {other for other in by_row if domains[other] == domains[row]}
    sharers = {tag: pods for tag, pods in by_row.get(row, {}).items() if isinstance(tag, Slot) and tag.name}
    whole = math.lcm(*sharers.values())

    def part(tag: Tag) -> int:
        if isinstance(tag, Slot):
            return whole // sharers.get(tag, 1) if tag.name else whole * tag.count
        return whole

    def held_by(each: Assignment) -> int:
        tags = by_row.get(each.row, {}).keys() & each.shape.footprint.tags if each.row in rows else ()
        return sum(part(tag) for tag in tags if tag not in blocking.tags)

    return Deficit(whole * int(blocking.excess[row if domains is None else domains[row]]), list(rows), held_by)
