"""Host ports. Two clash if number and protocol agree, and their addresses agree or either is the wildcard."""

from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from gangline.engine.plugins.interface import Blockers, Limit, PodConstraint, Subject
from gangline.engine.tables.arrays import room_where
from gangline.engine.tables.view import Mark, View
from gangline.model.pod_spec import ANY_ADDRESS, HostPort
from gangline.model.reasons import Cause, CauseKind


class HostPorts(PodConstraint, frozen=True):
    ports: tuple[HostPort, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.needs.ports) if subject.needs.ports else None

    def marks(self) -> Iterator[Mark]:
        for port in self.ports:
            yield port
            yield _on_some_address(port)

    def limits(self, view: View) -> Iterator[Limit]:
        for port in self.ports:
            clashing = (
                {_on_some_address(port)} if port.address == ANY_ADDRESS else {port, replace(port, address=ANY_ADDRESS)}
            )
            cause, room = (
                Cause(CauseKind.HOST_PORT, f"{port.number}/{port.protocol}"),
                room_where(~view.marked(clashing), 1),
            )
            yield Limit(cause, room, name=port, exclusive=True, blockers=Blockers(frozenset(clashing)))


def _on_some_address(port: HostPort) -> Mark:
    return replace(port, address="")
