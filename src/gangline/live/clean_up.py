"""`run --clean-up`: removes what a scheduler that will not run again has left for autoscalers."""

from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.kinds import NODE
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.outbox.node_marks import unmark_nodes
from gangline.live.outbox.placeholders import delete_placeholders
from gangline.live.watch import Listener, list_into


class _HeldNodes(Listener):
    """A follower of a list of nodes, which keeps the annotations of those that some scheduler holds."""

    def __init__(self) -> None:
        self.marks: dict[str, dict[str, str]] = {}

    def put(self, item: Raw) -> None:
        metadata = wire.decode(item, wire.Object).metadata
        if keys.HELD_BY in metadata.annotations:
            self.marks[metadata.name] = metadata.annotations


async def remove_leftovers(api: Api, lease: str) -> None:
    nodes = _HeldNodes()
    try:
        await list_into(api, NODE.path, nodes)
        await unmark_nodes(api, lease, nodes.marks)
        await delete_placeholders(api, lease)
    except ApiError as error:
        raise InputError(f"cannot clean up at {api.server}: {error}") from None
    log.info("removed the placeholders and the marks on nodes", lease=lease)
