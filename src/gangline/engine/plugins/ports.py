"""Host ports. Two clash if number and protocol agree, and their addresses agree or either is the wildcard."""

from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from gangline.engine.plugins.interface import BlockingPods, FilterResult, PodFilter, Subject
from gangline.engine.tables.arrays import room_where
from gangline.engine.tables.view import Tag, View
from gangline.model.pod_spec import ANY_ADDRESS, HostPort
from gangline.model.reasons import Cause, CauseKind


class HostPorts(PodFilter, frozen=True):
    """Keeps a pod off the nodes where one of its host ports is in use."""

    ports: tuple[HostPort, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.spec.ports) if subject.spec.ports else None

    def tags(self) -> Iterator[Tag]:
        for port in self.ports:
            yield port
            yield _on_some_address(port)

    def results(self, view: View) -> Iterator[FilterResult]:
        for port in self.ports:
            clashing = (
                {_on_some_address(port)} if port.address == ANY_ADDRESS else {port, replace(port, address=ANY_ADDRESS)}
            )
            cause = Cause(CauseKind.HOST_PORT, f"{port.number}/{port.protocol}")
            room = room_where(~view.tagged(clashing), 1)
            yield FilterResult(cause, room, name=port, exclusive=True, blocking=BlockingPods(frozenset(clashing)))


def _on_some_address(port: HostPort) -> Tag:
    """The tag that a port leaves whatever its address, for a wildcard to find."""
    return replace(port, address="")
