"""From a finished pass to its plan."""

import math
from collections.abc import Iterable

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment
from gangline.engine.context.nominations import only_holds_room
from gangline.engine.plugins.interface import PlacedPod
from gangline.engine.scheduling.moves import move_of
from gangline.engine.scheduling.out_of_time import ending_soon
from gangline.engine.scheduling.repair import left_incomplete
from gangline.engine.scheduling.run import PassLoop
from gangline.model.plans import Placement, Plan


def plan_of(loop: PassLoop) -> Plan:
    """All that the pass has decided, without the reasons of the pods that wait."""
    context, cluster = loop.context, loop.context.cluster

    def placements(assignments: Iterable[Assignment]) -> tuple[Placement, ...]:
        return tuple(Placement(each.pod, context.nodes.names[each.row]) for each in assignments)

    held = {key: each for key, each in context.assignments.items() if only_holds_room(context, each)}
    real = [each for key, each in context.assignments.items() if key not in held]
    nominees = sorted((each for each in real if each.kind is AssignmentKind.NOMINATE), key=lambda each: each.pod.key)
    placed = [PlacedPod(key, each.row, each.kind is AssignmentKind.BIND) for key, each in context.assignments.items()]
    return Plan(
        binds=placements(each for each in real if each.kind is AssignmentKind.BIND),
        nominations=placements(each for each in nominees if cluster.is_ours(each.pod)),
        foreign_nominations=placements(each for each in nominees if not cluster.is_ours(each.pod)),
        evictions=(evictions := loop.evictions.in_order()),
        move=move_of(context, evictions),
        incomplete=tuple(left_incomplete(context, loop.gangs)),
        ending_soon=ending_soon(context),
        prebinds=cluster.prebinds(placed),
        claims=tuple(cluster.devices.choose([each for each in placed if each.key not in held])),
        placeholders=placements(held.values()),
        in_the_way=context.feedback.in_the_way,
        parked=loop.pending.end_pass(context),
        expires=context.expires if context.expires < math.inf else None,
        effort=context.effort,
    )
