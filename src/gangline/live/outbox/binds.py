"""Binds gangs, many pods at a time, and repairs what fails.

A pod holds its room from the moment that it is planned until the watch shows it bound. Kubernetes binds one pod
at a time and cannot unbind, so a gang is checked just before its first bind and then seen through.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus

from gangline.formats import wire
from gangline.live.api import Api, ApiError
from gangline.live.logs import log
from gangline.live.metrics import BINDS
from gangline.live.mirror import Mirror, WaitingPod
from gangline.live.outbox.events import Events
from gangline.live.outbox.statuses import Statuses
from gangline.model.nodes import Node
from gangline.model.plans import Placement
from gangline.model.pods import GangId

_IN_FLIGHT = 32
_RETRY_DELAYS = (0.1, 0.4, 1.6)  # on the same node, while the server does not judge the bind
_FIRST_BACKOFF, _MAX_BACKOFF = 0.5, 30


@dataclass(slots=True)
class _Bind:
    waiting: WaitingPod
    node: Node  # as the plan saw it
    problem: str = ""


class Binds:
    def __init__(self, api: Api, mirror: Mirror, statuses: Statuses, events: Events) -> None:
        self._api, self._mirror, self._statuses, self._events = api, mirror, statuses, events
        self._gangs: asyncio.Queue[tuple[GangId, list[_Bind]]] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._stopping = False

    @property
    def is_busy(self) -> bool:
        return not self._gangs.empty() or self._slots.locked()

    def submit(self, placements: Iterable[Placement]) -> None:
        gangs: dict[GangId, list[_Bind]] = {}
        for placement in placements:
            waiting, node = self._mirror.waiting[placement.pod.key], self._mirror.ledger.nodes.get(placement.node)
            assert node
            waiting.wanted = None
            self._mirror.assume(waiting, node.name)
            gangs.setdefault(placement.pod.membership.gang, []).append(_Bind(waiting, node))
        for gang in gangs.items():
            self._gangs.put_nowait(gang)

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                gang, binds = await self._gangs.get()
                if self._stopping or not all(map(self._still_stands, binds)):
                    self._withdraw(binds)
                    continue
                sending = []
                for bind in binds:
                    await self._slots.acquire()
                    sending.append(tasks.create_task(self._bind(bind)))
                tasks.create_task(self._conclude(gang, binds, sending))

    async def finish(self) -> None:
        self._stopping = True
        await self._gangs.join()

    def _still_stands(self, bind: _Bind) -> bool:
        """A long line of binds takes seconds, in which a node can be cordoned or filled by another scheduler."""
        ledger, pod = self._mirror.ledger, bind.waiting.pod
        return (
            self._mirror.is_current(bind.waiting)
            and ledger.nodes.get(bind.node.name) == bind.node
            and not ledger.is_overcommitted(bind.node, (resource for resource, _ in pod.needs.requests))
        )

    def _withdraw(self, binds: list[_Bind]) -> None:
        for bind in binds:
            self._mirror.restore(bind.waiting)
        self._gangs.task_done()

    async def _bind(self, bind: _Bind) -> None:
        """Starts with a slot, and gives it up while it waits to try again."""
        try:
            error = await self._post(bind)
        finally:
            self._slots.release()
        # After a lost answer or a conflict, only the pod itself tells whether the room is taken.
        in_doubt = error is not None and (error.is_transient or error.status == HTTPStatus.CONFLICT)
        for delay in _RETRY_DELAYS:
            if error and error.is_transient and self._mirror.is_current(bind.waiting):
                await asyncio.sleep(delay)
                async with self._slots:
                    error = await self._post(bind)
        node = bind.node.name if error is None else await self._node_of(bind.waiting) if in_doubt else ""
        if node == bind.node.name:
            BINDS.inc()
            self._events.scheduled(bind.waiting.pod, node)
        elif node:
            self._mirror.assume(bind.waiting, node)
        else:
            bind.problem = f"binding to {bind.node.name} failed: {error}"

    async def _post(self, bind: _Bind) -> ApiError | None:
        pod = bind.waiting.pod
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": bind.node.name},
        }
        try:
            await self._api.post(f"{bind.waiting.path}/binding", body)
        except ApiError as error:
            return error
        return None

    async def _node_of(self, waiting: WaitingPod) -> str:
        """Asks until the server, or the watch, has answered."""
        while self._mirror.is_current(waiting):
            try:
                async with self._slots:
                    pod = wire.decode_outline(await self._api.get(waiting.path))
                return pod.spec.node_name if pod.metadata.uid == waiting.pod.uid else ""
            except ApiError as error:
                if not error.is_transient:
                    return ""
            await asyncio.sleep(_RETRY_DELAYS[-1])
        seen = self._mirror.ledger.pods.get(waiting.pod.key)
        return seen.node if seen and seen.uid == waiting.pod.uid else ""

    async def _conclude(self, gang: GangId, binds: list[_Bind], sending: list[asyncio.Task[None]]) -> None:
        await asyncio.wait(sending)
        failed = [bind for bind in binds if bind.problem]
        if bound := [bind.node.name for bind in binds if not bind.problem]:
            log.info("bound", gang=str(gang), pods=len(bound), nodes=len(set(bound)))
        if failed:
            log.warning("bind failed", gang=str(gang), pods=len(failed), problem=failed[0].problem)
            self._back_off(gang, [bind for bind in failed if self._mirror.is_current(bind.waiting)])
        self._gangs.task_done()

    def _back_off(self, gang: GangId, failed: list[_Bind]) -> None:
        """The pods are planned afresh after a while. Until then their room is kept only if their gang needs it."""
        for bind in failed:
            self._mirror.restore(bind.waiting)
        standing = self._mirror.ledger.roster.waiting_gangs().get(gang)
        for bind in failed:
            if standing and standing.part_bound:
                self._mirror.assume(bind.waiting, bind.node.name)
            else:
                self._mirror.set_aside(bind.waiting)
            bind.waiting.failed_binds += 1
            self._statuses.bind_failed(bind.waiting, bind.problem)

        def try_again() -> None:
            for bind in failed:
                self._mirror.restore(bind.waiting)

        failures = max((bind.waiting.failed_binds for bind in failed), default=1)
        asyncio.get_running_loop().call_later(min(_FIRST_BACKOFF * 2 ** min(failures - 1, 10), _MAX_BACKOFF), try_again)
