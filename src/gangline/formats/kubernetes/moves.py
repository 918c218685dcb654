"""Our Move, as the API has it and in the model."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.requests import amounts
from gangline.formats.quantities import format_amounts, format_time, parse_time
from gangline.model import moves


class MovedPod(wire.Wire):
    """An entry of a Move's `spec.pods`."""

    namespace: str
    name: str
    controller_uid: str
    queue: str
    requests: wire.Quantities
    node_name: str
    gang: str = ""
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0


class MoveSpec(wire.Wire):
    """The `spec` of our Move."""

    time: str
    expires: str
    pods: list[MovedPod]
    for_gang: str = ""


class Move(wire.Object, kw_only=True):
    """Our Move as the API sends it."""

    spec: MoveSpec


def read_move(source: Move) -> moves.Move:
    spec = source.spec
    pods = (
        moves.MovedPod(
            each.namespace,
            each.name,
            each.controller_uid,
            each.gang,
            each.queue,
            each.priority,
            tuple(sorted((r, amount) for r, amount in amounts(each.requests, "requests").items() if amount)),
            each.node_name,
        )
        for each in spec.pods
    )
    return moves.Move(source.metadata.name, parse_time(spec.time), parse_time(spec.expires), tuple(pods), spec.for_gang)


def move_manifest(move: moves.Move) -> dict[str, Any]:
    pods = [
        MovedPod(
            each.namespace,
            each.name,
            each.controller,
            each.queue,
            {**format_amounts(dict(each.requests))},
            each.node,
            each.gang,
            each.priority,
        )
        for each in move.pods
    ]
    spec = msgspec.to_builtins(MoveSpec(format_time(move.time), format_time(move.expires), pods, move.for_gang))
    return {"apiVersion": "gangline.dev/v1alpha1", "kind": "Move", "metadata": {"name": move.name}, "spec": spec}
