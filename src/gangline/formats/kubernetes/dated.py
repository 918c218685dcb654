"""Our Reservation, as the API sends it and in the model."""

from typing import Annotated

from msgspec import Meta, field

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_time
from gangline.model.dated import DatedReservation
from gangline.model.selectors import Operator, Requirement


class ReservationSpec(wire.Wire, forbid_unknown_fields=True):
    """An unknown field is an error: a misspelt `nodeSelector` would set the whole cluster aside."""

    start: str
    end: str
    node_selector: dict[str, str] = {}
    gpus: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    queues: list[str] = []


class ReservationStatus(wire.Wire):
    """The part of its status that a scheduler reads back."""

    nodes: list[str] = []


class Reservation(wire.Object, kw_only=True):
    """Our Reservation as the API sends it."""

    spec: ReservationSpec
    status: ReservationStatus = field(default_factory=ReservationStatus)


def read_reservation(source: Reservation) -> DatedReservation:
    spec = source.spec
    with concerning("spec.start"):
        start = parse_time(spec.start)
    with concerning("spec.end"):
        end = parse_time(spec.end)
    if end <= start:
        raise InputError("spec.end must be after spec.start")
    return DatedReservation(
        source.metadata.name,
        start,
        end,
        tuple(Requirement(key, Operator.IN, (value,)) for key, value in sorted(spec.node_selector.items())),
        spec.gpus,
        frozenset(spec.queues),
        frozenset(source.status.nodes if spec.gpus else ()),
        source.metadata.created,
        source.metadata.uid,
    )
