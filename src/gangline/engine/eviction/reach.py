"""Proofs that no lawful eviction would make room, so that a hopeless gang is refused at once."""

from collections.abc import Sequence

import numpy as np

from gangline.engine.eviction.toll import Toll
from gangline.engine.eviction.victims import Victim
from gangline.engine.ledger import Ledger
from gangline.engine.placement.bounds import Target, Want, viable_nodes
from gangline.engine.placement.groups import Group
from gangline.engine.placement.offer import allowed_room, limits_on
from gangline.engine.queues.rights import NO_LOSSES, Ground, Sides
from gangline.engine.queues.tree import Account
from gangline.engine.shapes import Shape
from gangline.engine.state.arrays import Mask, room_where
from gangline.engine.transaction import Stage


def big_enough(ledger: Ledger, shape: Shape) -> Mask:
    """The nodes that would take such a pod if they were empty."""

    def compute() -> Mask:
        usable: Mask = allowed_room(ledger.nodes, shape) > 0
        for resource, amount in shape.requests:
            usable &= ledger.empty.free(resource) >= amount
        return usable

    return ledger.nodes.remember(("big enough", shape.node_constraints, shape.requests), compute)


def within_sight(toll: Toll, groups: Sequence[Group]) -> dict[Group, Mask] | None:
    """As `within_reach`, but looser, from sums alone: no victim is looked at."""
    claim, draft = toll.claim, toll.victims.draft
    books, holdings = claim.books, []
    for leaf in claim.lenders():
        theirs = books.holdings_of(leaf)
        holdings += [
            h
            for priority, shield, h in theirs
            if not shield and (leaf is not claim.leaf or priority < claim.gang.priority)
        ]
    free = {r: draft.free_without(holdings, r) for r in (() if toll.takes_overruns else claim.only_from_borrowers)}
    sight = {}
    for group in groups:
        room = room_where(big_enough(draft.ledger, group.shape))
        for resource, amount in group.shape.requests:
            room = np.minimum(room, free[resource] // amount) if resource in free else room
        if room.sum() < len(group.members):
            return None
        sight[group] = room > 0
    return sight


def all_askable(toll: Toll) -> list[Victim]:
    draft = toll.victims.draft
    rows = {*draft.ledger.residents, *draft.by_row}
    return [victim for victim in {v for row in rows for v in toll.victims.at(row)} if not toll.objection_to(victim)]


def within_reach(toll: Toll, askable: list[Victim], groups: Sequence[Group]) -> dict[Group, Mask] | None:
    """Where each group could go if everyone who may be asked were gone. None if even that would not do."""
    draft = toll.victims.draft
    ledger, transaction = draft.ledger, draft.transaction
    if not askable or not _enough_may_go(toll, askable, groups):
        return None
    # Taking everyone away could also close nodes, by removing company or emptying a domain, and we need not.
    company = {g: [x for x in limits_on(transaction, g.shape, Stage.NOMINATE) if x.joins is not None] for g in groups}
    with transaction.savepoint():
        draft.enter({seat.pod.key: seat for victim in askable for seat in victim.seats}.values(), -1)
        wants = {}
        for group in groups:
            limits = [x for x in limits_on(transaction, group.shape, Stage.NOMINATE) if x.eased_by is None]
            limits += company[group]
            wants[group] = Want(group.shape, len(group.members), allowed_room(ledger.nodes, group.shape), limits)
        viable = viable_nodes(
            ledger.later, list(wants.values()), [Target(sum(w.count for w in wants.values()), list(wants.values()))]
        )
    return None if viable is None else {group: viable[want] for group, want in wants.items()}


def _enough_may_go(toll: Toll, askable: list[Victim], groups: Sequence[Group]) -> bool:
    """Counts the resources that the gang asks for: what is free, and the most that the law lets each giver lose."""
    claim, ledger = toll.claim, toll.victims.draft.ledger
    usable = np.any([allowed_room(ledger.nodes, group.shape) > 0 for group in groups], axis=0)
    by_leaf: dict[Account | None, list[Victim]] = {}
    for victim in askable:
        by_leaf.setdefault(None if toll.is_overrun(victim) else victim.leaf, []).append(victim)
    for resource, asked in claim.ask.items():
        most = sum(ledger.later.free(resource)[usable].tolist())
        for leaf, victims in by_leaf.items():
            sizes = [dict(victim.size).get(resource, 0) for victim in victims]
            may_go = sum(sizes)
            if leaf and leaf is not claim.leaf and _is_above_only_on(leaf, resource, sides := claim.sides(leaf)):
                use = leaf.use.get(resource, 0)
                may_go = min(may_go, max(use - leaf.quota.get(resource, 0) - 1, 0) + max(sizes))
                if len(sides.compared) == 1 and claim.ground(sides, NO_LOSSES, hopeful=True) is not Ground.QUOTA:
                    may_go = min(may_go, max(use - leaf.share.get(resource, 0), 0))
            most += may_go
        if most < asked:
            return False
    return True


def _is_above_only_on(leaf: Account, resource: str, sides: Sides) -> bool:
    others = (other for other in sides.compared if other != resource)
    return resource in sides.compared and all(leaf.use.get(r, 0) <= leaf.quota.get(r, 0) for r in others)
