"""The sets of victims that remove some obstacles: what closes one node to a shape, or what breaks a queue's cap."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.context import Assignment
from gangline.engine.pending.demand import schedulable
from gangline.engine.placement.progress import Budget
from gangline.engine.plugins.interface import BlockingPods, FilterResult, Slot
from gangline.engine.preemption.candidates import Victim
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.tables.view import Tag, View
from gangline.model.reasons import CapKind, OverLimit

Cover = tuple[Victim, ...]


@dataclass(slots=True)
class Obstacle:
    """So much of something must go, and this is how much of it each pod has."""

    amount: int
    rows: Sequence[int]  # where such pods are
    share_of: Callable[[Assignment], int]


def obstacles_at(view: View, shape: Shape, limits: list[FilterResult], row: int) -> list[Obstacle] | None:
    """None if the node is closed for a cause that no eviction removes."""
    node, obstacles = view.nodes.nodes[row], []
    assert node
    for resource, amount in shape.requests:
        lacking = view.used.get(resource, {}).get(row, 0) + amount - node.allocatable.get(resource, 0)
        if lacking > 0:
            obstacles.append(Obstacle(lacking, (row,), _requested(resource, row)))
    for limit in limits:
        if not limit.room[row]:
            if limit.blocking is None:
                return None
            if limit.blocking.pool is not None:
                obstacles.append(_pooled(view, limit.blocking, row))
            elif limit.blocking.tags:
                obstacles.append(_marked(view, limit.blocking, row))
    return obstacles


def obstacle_of(excess: OverLimit, toll: Toll) -> Obstacle:
    books, cluster = toll.claim.books, toll.victims.draft.cluster
    scope = None if excess.kind is CapKind.RESERVE else books.tree.accounts[excess.queue]
    is_open = schedulable(cluster.nodes)  # what is freed elsewhere makes good no reserve

    def share_of(seat: Assignment) -> int:
        if not cluster.is_ours(seat.pod) or (scope is None and not is_open[seat.row]):
            return 0
        leaf = books.leaf_of(cluster.gang_index.gangs[seat.pod.membership.gang].queue)
        return seat.shape.amounts.get(excess.resource, 0) if scope is None or scope in leaf.path else 0

    return Obstacle(excess.asked - excess.left, list(cluster.later.used.get(excess.resource, ())), share_of)


def covers(
    obstacles: list[Obstacle], toll: Toll, hopeful: bool, budget: Budget, just_the_cheapest: bool = False
) -> Iterator[Cover]:
    """The lawful sets that have no needless member, beginning with that of the cheapest victims.

    With `just_the_cheapest`, the others may be left out where that one is sure to cost the least.
    """
    rows = {row for obstacle in obstacles for row in obstacle.rows}
    shares: dict[Victim, tuple[int, ...]] = {}
    for victim in {victim for row in rows for victim in toll.victims.at(row)}:
        if not toll.objection_to(victim):
            seats = toll.remaining(victim)
            if any(share := tuple([sum(map(obstacle.share_of, seats)) for obstacle in obstacles])):
                shares[victim] = share
    order = sorted(shares, key=toll.rank)
    amounts = tuple(obstacle.amount for obstacle in obstacles)
    if _are_of_different_gangs(order) and _are_all_needed(shares, amounts):
        # Most often a node must be cleared, and then there is one set to judge.
        if not toll.refuses(order, hopeful):
            yield tuple(order)
        return
    if len({(_likeness(victim), share) for victim, share in shares.items()}) == 1 and all(
        map(operator.ge, shares[order[0]], amounts)
    ):
        # Or any one will do, and only the price tells them apart.
        if not toll.refuses(order[:1], hopeful):
            yield (order[0],)
        return
    if just_the_cheapest and (first := _unbeatable(order, shares, amounts, toll)) and not toll.refuses(first, hopeful):
        yield first
        return
    found = _sufficient_sets(order, shares, amounts, toll, hopeful, budget)
    yield from dict.fromkeys(_without_the_needless(chosen, shares, amounts) for chosen in found)


def _are_of_different_gangs(victims: list[Victim]) -> bool:
    return len({victim.gang and victim.gang.id for victim in victims}) == len(victims)


def _are_all_needed(shares: dict[Victim, tuple[int, ...]], amounts: tuple[int, ...]) -> bool:
    if not shares:
        return False
    over = list(map(operator.sub, map(sum, zip(*shares.values(), strict=True)), amounts))
    return min(over) >= 0 and all(any(map(operator.gt, share, over)) for share in set(shares.values()))


def _unbeatable(
    order: list[Victim], shares: dict[Victim, tuple[int, ...]], amounts: tuple[int, ...], toll: Toll
) -> Cover:
    """The first few, if they will do, no fewer could, and they are all of the lowest grade. Else none."""
    columns = list(zip(*map(shares.__getitem__, order), strict=True))
    if not order or not all(map(max, columns)):
        return ()
    fewest = max(-(-amount // max(column)) for amount, column in zip(amounts, columns, strict=True))
    first = order[:fewest]
    grades = {(toll.rank(victim)[1], *victim.harm[:2]) for victim in first}
    are_apart = _are_of_different_gangs(first) and not any(victim.budgets for victim in first)
    suffice = all(sum(column[:fewest]) >= amount for amount, column in zip(amounts, columns, strict=True))
    return tuple(first) if len(grades) == 1 and are_apart and suffice else ()


def _sufficient_sets(
    order: list[Victim],
    shares: dict[Victim, tuple[int, ...]],
    amounts: tuple[int, ...],
    toll: Toll,
    hopeful: bool,
    budget: Budget,
) -> list[Cover]:
    """Depth first, with each victim counted in the toll for as long as it is chosen."""
    within_reach = [(0,) * len(amounts)]  # from the end: what the last so many victims have between them
    for victim in reversed(order):
        within_reach.append(tuple(map(sum, zip(within_reach[-1], shares[victim], strict=True))))
    found: list[Cover] = []
    path: list[tuple[int, list[Victim], tuple[int, ...], set[Hashable]]] = []
    index, lacking, tried = 0, amounts, set[Hashable]()
    while True:
        is_hopeless = any(need > reach for need, reach in zip(lacking, within_reach[len(order) - index], strict=True))
        if max(lacking) <= 0:
            found.append(tuple(order[step[0]] for step in path))
        if max(lacking) <= 0 or is_hopeless or (budget.steps <= 0 and found) or budget.steps < -len(order):
            if not path:
                return found
            budget.steps -= 1
            index, absorbed, lacking, tried = path.pop()
            toll.uncount(order[index], absorbed=absorbed)
        elif _is_worth_trying(
            order[index], shares[order[index]], lacking, tried, [order[step[0]] for step in path[-64:]]
        ):
            victim = order[index]
            absorbed = toll.count(victim)
            if toll.allows([victim], hopeful):
                path.append((index, absorbed, lacking, tried))
                lacking, tried = tuple(need - share for need, share in zip(lacking, shares[victim], strict=True)), set()
            else:
                toll.uncount(victim, absorbed=absorbed)
        index += 1


def _is_worth_trying(
    victim: Victim, share: tuple[int, ...], lacking: tuple[int, ...], tried: set[Hashable], chosen: list[Victim]
) -> bool:
    if not any(has and need > 0 for has, need in zip(share, lacking, strict=True)):
        return False
    gang = victim.gang
    if gang and any(other.gang is gang and max(len(other.seats), len(victim.seats)) > 1 for other in chosen):
        return False  # a whole gang, and a part of it
    likeness = _likeness(victim)
    is_new = likeness not in tried
    tried.add(likeness)
    return is_new


def _likeness(victim: Victim) -> Hashable:
    """Of victims that nothing but their price tells apart, the cheaper is as good as the dearer."""
    gang = victim.gang
    role = (gang.id, victim.seats[0].pod.membership.role) if gang and victim.is_spare else None
    places = tuple([(seat.row, seat.shape) for seat in victim.seats])
    return victim.leaf, gang and gang.priority, places, victim.budgets, victim.evicts, role


def _without_the_needless(chosen: Cover, shares: dict[Victim, tuple[int, ...]], amounts: tuple[int, ...]) -> Cover:
    spare = [sum(shares[victim][i] for victim in chosen) - amount for i, amount in enumerate(amounts)]
    kept = []
    for victim in reversed(chosen):
        if all(has <= over for has, over in zip(shares[victim], spare, strict=True)):
            spare = [over - has for has, over in zip(shares[victim], spare, strict=True)]
        else:
            kept.append(victim)
    return tuple(reversed(kept))


def _requested(resource: str, row: int) -> Callable[[Assignment], int]:
    return lambda seat: seat.shape.amounts.get(resource, 0) if seat.row == row else 0


def _marked(view: View, blocking: BlockingPods, row: int) -> Obstacle:
    domains = blocking.domains
    counts: dict[int, int] = {}
    for tag in blocking.tags:
        by_row = view.tags.get(tag, {})
        for other in [row] if domains is None else [r for r in by_row if domains[r] == domains[row]]:
            counts[other] = counts.get(other, 0) + by_row.get(other, 0)
    amount = sum(counts.values()) if domains is None or blocking.excess is None else int(blocking.excess[domains[row]])
    return Obstacle(
        amount, list(counts), lambda seat: len(seat.shape.footprint.tags & blocking.tags) * (seat.row in counts)
    )


def _pooled(view: View, blocking: BlockingPods, row: int) -> Obstacle:
    """A place that several pods share is freed only by all of them, so each counts for its part of it."""
    domains, by_row = blocking.domains, view.pools.get(blocking.pool, {})
    assert blocking.excess is not None
    rows = {row} if domains is None else {other for other in by_row if domains[other] == domains[row]}
    sharers = {tag: pods for tag, pods in by_row.get(row, {}).items() if isinstance(tag, Slot) and tag.name}
    whole = math.lcm(*sharers.values())

    def part(tag: Tag) -> int:
        if isinstance(tag, Slot):
            return whole // sharers.get(tag, 1) if tag.name else whole * tag.count
        return whole

    def share_of(seat: Assignment) -> int:
        tags = by_row.get(seat.row, {}).keys() & seat.shape.footprint.tags if seat.row in rows else ()
        return sum(part(tag) for tag in tags if tag not in blocking.tags)

    return Obstacle(whole * int(blocking.excess[row if domains is None else domains[row]]), list(rows), share_of)
