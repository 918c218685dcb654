"""Which causes, once cured, would let like members start. A remedy is listed only if it is sure to make room."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gangline.engine.placement.bounds import most_that_fit, potential_room
from gangline.engine.plugins.interface import DomainResult, FilterResult
from gangline.engine.tables.arrays import PLENTY, Ints, sum_by
from gangline.model.reasons import Cause, CauseKind, Remedy

_MAX_TRIED = 12
_MAX_CAUSES = 24  # in one remedy
_MAX_DOMAINS_TRIED = 4

# The filters' results for these members once some causes are cured, without those of the cured causes.
ResultsWithout = Callable[[frozenset[Cause]], list[FilterResult]]


def is_hopeless(causes: tuple[Cause, ...]) -> bool:
    return any(cause.kind in (CauseKind.NOT_OFFERED, CauseKind.TOO_SMALL, CauseKind.NO_DEVICES) for cause in causes)


def remedies_among(
    results_without: ResultsWithout, present: Ints, names: Ints, candidates: list[tuple[Cause, ...]], members: int
) -> Iterator[Remedy]:
    """The least sets of causes without which there would be room. `names` ranks the nodes, to break ties."""
    results = results_without(frozenset())
    # The first pod of a set that attracts itself may go anywhere only while no pod matches all of its terms. Without
    # one of the terms some pod may, so they are cured together.
    attractions = {x.cause for x in results if x.cause.kind is CauseKind.POD_AFFINITY and x.first_pod_only}

    def suffices(causes: set[Cause]) -> bool:
        if causes & attractions and attractions - causes:
            return False
        return _surely_fit(present, names, results_without(frozenset(causes)), members)

    def with_side_effects(causes: set[Cause]) -> set[Cause]:
        """Also what the cure could leave in the way: nodes that it opens join the spread, and others still repel."""
        spreads = {x.cause for x in results if x.cause.kind is CauseKind.SPREAD}
        repelled = {
            Cause(CauseKind.OTHERS_ANTI_AFFINITY, c.subject) for c in causes if c.kind is CauseKind.ANTI_AFFINITY
        }
        return causes | spreads | repelled | attractions

    tries = [set(causes) for causes in candidates[:_MAX_TRIED] if not is_hopeless(causes)]
    tries.append({result.cause for result in results if result.cause.kind is CauseKind.IN_USE})
    tries += [wider for causes in tries if (wider := with_side_effects(causes)) != causes]
    found: list[set[Cause]] = []
    for causes in tries:
        if len(causes) <= _MAX_CAUSES and not any(known <= causes for known in found) and suffices(causes):
            for part in [attractions, *({cause} for cause in sorted(causes))]:
                if part and part < causes and suffices(causes - part):
                    causes.difference_update(part)
            found.append(causes)
            yield Remedy(tuple(sorted(causes)))


def _surely_fit(present: Ints, names: Ints, results: list[FilterResult], members: int) -> bool:
    """Whether so many pods fit. The bound is exact under one rule among them; under more, they are placed to see."""
    if most_that_fit(present, results) < members:
        return False
    by_domain = [result for result in results if isinstance(result, DomainResult)]
    joined = [result.joins for result in results if result.first_pod_only and result.joins is not None]
    if len(by_domain) + len(joined) < 2:
        return True
    room = potential_room(present, results)
    # Nodes are in one group if they are in the same domain under every rule that keeps the pods together.
    groups = np.unique([np.zeros_like(room), *joined], axis=1, return_inverse=True)[1].ravel()
    totals = sum_by(groups, np.minimum(room, members), 1)
    first_names = np.full(len(totals), PLENTY)
    np.minimum.at(first_names, groups, np.where(room > 0, names, PLENTY))
    roomiest = np.lexsort((first_names, -totals))[:_MAX_DOMAINS_TRIED]
    return any(
        _fill(room * (groups == group), names, by_domain, members) for group in roomiest if totals[group] >= members
    )


def _fill(room: Ints, names: Ints, by_domain: list[DomainResult], members: int) -> bool:
    """Whether the pods all find a node, if each goes where its domains have the fewest. It uses up `room`."""
    tallies = [replace(result, counts=result.counts.copy()) for result in by_domain]
    for _ in range(members if tallies else 0):
        is_open, crowding = room > 0, np.zeros_like(room)
        for tally in tallies:
            is_open &= tally.open()[tally.domains]
            crowding += tally.counts[tally.domains]
        row = np.lexsort((names, crowding, ~is_open))[0]
        if not is_open[row]:
            return False
        room[row] -= 1
        for tally in tallies:
            tally.counts[tally.domains[row]] += tally.domains[row] > 0
    return True
