"""The sets of victims that open a node where no sum tells, as when pods hold devices of which only some would do."""

from collections.abc import Callable, Hashable, Iterator

from gangline.engine.context.victim import Victim
from gangline.engine.placement.progress import Budget
from gangline.engine.plugins.interface import BlockingPods
from gangline.engine.preemption.node_victims import Deficit, Victims, clashes, likeness, victims_for
from gangline.engine.preemption.victim_set import VictimSet

_MAX_VICTIMS = 256  # the cheapest, among which a set is sought


def tested_victims(
    row: int,
    deficits: list[Deficit],
    blocking: BlockingPods,
    victims: VictimSet,
    optimistic: bool,
    budget: Budget,
    just_the_cheapest: bool,
) -> Iterator[Victims]:
    """As `victims_for`, where the victims must also pass the test of `blocking`."""
    opens, view = blocking.opens, victims.context.cluster.later
    assert opens

    def suffice(chosen: Victims) -> bool:
        pods = {each.pod.key: each for victim in chosen for each in victims.remaining(victim)}.values()
        are_enough = all(sum(map(deficit.held_by, pods)) >= deficit.amount for deficit in deficits)
        return are_enough and opens(row, [(each.row, each.shape.footprint.tags) for each in pods])

    if deficits and just_the_cheapest:  # nearly always the cards are all alike, and so the sums do tell
        by_sums = list(victims_for(deficits, victims, optimistic, Budget(budget.steps), just_the_cheapest))
        if all(map(suffice, by_sums)):
            yield from by_sums
            return
    rows = {row, *(other for deficit in deficits for other in deficit.rows)}
    rows.update(view.pools.get(blocking.pool, ()) if blocking.domains is not None else ())

    def could_help(victim: Victim) -> bool:
        pods = victims.remaining(victim)
        has_tags = any(
            getattr(x, "pool", None) == blocking.pool for p in pods if p.row in rows for x in p.shape.footprint.tags
        )
        return has_tags or any(deficit.held_by(each) for deficit in deficits for each in pods)

    present = {victim for other in rows for victim in victims.candidates.at(other)}
    order = sorted((x for x in present if not victims.denial_of(x) and could_help(x)), key=victims.sort_key)
    found: list[Victims] = []
    _extend((), tuple(order[:_MAX_VICTIMS]), suffice, victims, optimistic, budget, found)
    yield from dict.fromkeys(_without_the_needless(chosen, suffice) for chosen in found)


def _extend(
    chosen: Victims,
    rest: Victims,
    suffice: Callable[[Victims], bool],
    victims: VictimSet,
    optimistic: bool,
    budget: Budget,
    found: list[Victims],
) -> None:
    """Finds the allowed sets that begin with `chosen`, depth first. Each victim is counted while it is chosen."""
    if chosen and suffice(chosen):
        found.append(chosen)
        return
    tried: set[Hashable] = set()
    for place, victim in enumerate(rest):
        if (budget.steps <= 0 and found) or budget.steps < -len(rest) - _MAX_VICTIMS:
            return
        if clashes(victim, chosen) or likeness(victim) in tried:
            continue
        if not suffice(chosen + rest[place:]):
            return
        tried.add(likeness(victim))
        absorbed = victims.count(victim)
        if victims.is_allowed_so_far([victim], optimistic):
            _extend((*chosen, victim), rest[place + 1 :], suffice, victims, optimistic, budget, found)
        victims.uncount(victim, absorbed=absorbed)
        budget.steps -= 1


def _without_the_needless(chosen: Victims, suffice: Callable[[Victims], bool]) -> Victims:
    for victim in chosen[-2::-1]:  # the dearest first; the last was needed
        if suffice(fewer := tuple(each for each in chosen if each is not victim)):
            chosen = fewer
    return chosen
