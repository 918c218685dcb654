"""Cheap proofs that a gang cannot start. Placing more pods can end none of those about room."""

from collections.abc import Iterable, Sequence

import numpy as np

from gangline.engine.placement.bounds import Target, Want, viable_nodes
from gangline.engine.placement.groups import Group
from gangline.engine.placement.offer import allowed_room, room_under
from gangline.engine.shapes import Shape
from gangline.engine.state.arrays import Ints
from gangline.engine.state.nodes import NodeTable
from gangline.engine.state.view import View
from gangline.model.gangs import Minimum
from gangline.model.reasons import CauseKind


def cannot_fit(view: View, groups: Sequence[Group], minimum: Minimum) -> bool:
    wants = {group: _want(view, group) for group in groups}
    room = {group: int(room_under(want.limits, want.allowed).sum()) for group, want in wants.items()}
    if sum(min(room[group], len(group.members)) for group in groups) < minimum.total:
        return True
    if len(groups) == 1 and (minimum.total == 1 or not groups[0].shape.footprint.marks):
        return False  # that sum was exact
    targets = [Target(minimum.total, list(wants.values()))]
    targets += [Target(count, [w for g, w in wants.items() if g.role == role]) for role, count in minimum.roles]
    return viable_nodes(view, list(wants.values()), targets) is None


def could_use(nodes: NodeTable, shapes: Iterable[Shape], freed: Ints) -> bool:
    """Whether it could matter to such pods that others have left these rows."""
    return bool(len(freed)) and any(
        shape.footprint.marks or shape.topology_keys or np.any(allowed_room(nodes, shape)[freed]) for shape in shapes
    )


def _want(view: View, group: Group) -> Want:
    limits = [limit for rule in group.shape.pod_constraints for limit in rule.limits(view)]
    lasting = [
        x
        for x in limits
        if x.cause.kind is CauseKind.TOPOLOGY or (x.eased_by is None and x.joins is None and not x.first_pod_only)
    ]
    return Want(group.shape, len(group.members), allowed_room(view.nodes, group.shape), lasting)
