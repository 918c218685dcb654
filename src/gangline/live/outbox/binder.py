"""Binds gangs, many pods at a time, and repairs what fails.

A pod is assumed onto its node from when it is planned until the watch shows it bound. Kubernetes binds one pod at a
time and cannot unbind, so a gang is checked just before its first bind and then seen through. A later plan may rely on
an earlier one, so whenever a bind fails, what is queued behind it is planned again.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from http import HTTPStatus

from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.cache import Cache, WaitingPod
from gangline.live.errors import NO_ANSWER, ApiError, error_of
from gangline.live.logs import log
from gangline.live.loop import until_true
from gangline.live.metrics import BINDS, WAIT_SECONDS, queue_label
from gangline.live.outbox.bind_backoff import BindBackoff, Problems
from gangline.live.outbox.bind_lines import Batch, Bind, Line, Lines
from gangline.live.outbox.claim_writer import ClaimWriter
from gangline.live.outbox.dry_run_binds import BIND_RETRY, DryRunBinds, post_binding
from gangline.live.outbox.events import Events
from gangline.live.retries import Retry
from gangline.model.gangs import Gang
from gangline.model.plans import ClaimChoice, Placement
from gangline.model.pods import GangId

_IN_FLIGHT_FOR_A_TENANT, _IN_FLIGHT = 32, 48  # one whose binds hang leaves the others some
_BINDS_IN_A_TURN = 32  # so that most gangs go in one, and a crash finds few of them in part
_GANGS_TRIED_AHEAD = 128
# Dry runs double a bind's cost. With more pods than this queued, they are made only if there is cause.
_LONG_QUEUE = 1000
_DRY_RUN_PATIENCE_SECONDS = 2
_LAST_REPAIR_SECONDS = 5
_GAVE_WAY = "its devices were not ready before a gang that may evict it needed its room"


class Binder:
    """Sends each tenant's binds in the order planned. Tenants take turns."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        events: Events,
        dry_runs: DryRunBinds,
        bind_backoff: BindBackoff,
        claims: ClaimWriter,
    ) -> None:
        self._api, self._cache, self._events = api, cache, events
        self._dry_runs, self._bind_backoff = dry_runs, bind_backoff
        self._lines, self._claims = Lines(cache), claims
        self._turns: OrderedDict[Line, int] = OrderedDict()  # those that may have a bind ready, and how many are sent
        self._held_up: set[Line] = set()  # by another line
        self._retrying: set[Line] = set()
        self._in_flight = 0
        self._woken, self._concluded = asyncio.Event(), asyncio.Event()
        self._in_part: dict[GangId, list[WaitingPod]] = {}  # gangs that we left in part, with the members they lack
        self._stopping = False

    @property
    def is_busy(self) -> bool:
        return bool(self._lines.pods) or self._in_flight >= _IN_FLIGHT_FOR_A_TENANT

    @property
    def is_long(self) -> bool:
        return self._lines.pods > _LONG_QUEUE

    def submit(self, placements: Iterable[Placement], claims: Iterable[ClaimChoice] = ()) -> None:
        choices: dict[str, list[ClaimChoice]] = {}
        for choice in claims:
            choices.setdefault(choice.pod, []).append(choice)
        cache, gangs = self._cache, dict[GangId, list[Bind]]()
        if not self._lines.pods and not self._lines.begun:
            cache.forget_node_changes()
        for placement in placements:
            pod, gang = placement.pod, placement.pod.membership.gang
            if not self._stopping or gang in self._in_part:
                gangs.setdefault(gang, []).append(Bind(cache.waiting[pod.key], pod, placement.node))
        known = cache.engine.gangs
        for gang, binds in gangs.items():
            _note_who_is_needed(known[gang], binds)
        batches = self._lines.add(gangs)
        for batch in batches:
            for bind in batch.binds:
                bind.waiting.wanted, bind.waiting.placed = None, bind.pod
                cache.assume(bind.waiting, bind.node)
            batch.planned_at = batch.devices_checked_at = cache.generation
            if choices:
                batch.claims = self._claims.assume(x for bind in batch.binds for x in choices.get(bind.pod.key, ()))
            if batch.may_be_refused_in_part or batch.claims:
                batch.line.untried.append(batch)
            else:
                batch.dry_run_problems = {}
        for line in dict.fromkeys(batch.line for batch in batches):
            self._begin_dry_runs(line)
            self._wake(line)

    def give_way(self, gangs: Iterable[GangId]) -> None:
        """Backs off those of these gangs that wait for their devices, so that their claims are released."""
        for batch in [x for gang in gangs for x in self._lines.queued_of(gang) if self._claims.are_unready(x.claims)]:
            self._withdraw([batch])
            if problems := dict.fromkeys(filter(self._cache.is_current, batch.targets()), _GAVE_WAY):
                self._bind_backoff.back_off(batch.gang, batch.targets(), problems, "claims", is_dry_run=True)

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks, AsyncExitStack() as cleanup:
            cleanup.callback(lambda: self._withdraw(self._lines.queued()))
            while True:
                await self._woken.wait()
                while self._turns and self._in_flight < _IN_FLIGHT:
                    if batch := self._take_turn():
                        tasks.create_task(self._send(batch, batch.binds[batch.sent - 1]))
                self._woken.clear()

    async def finish(self) -> None:
        """Completes the gangs that are begun, and begins no others. Passes must go on, to mend those bound in part."""
        self._stopping = self._bind_backoff.are_brief = True
        self._withdraw(self._lines.queued())
        for gang in self._in_part.keys() - self._lines.begun.keys():  # there is no time to wait out a backoff
            self._forget(waiting for waiting in self._in_part[gang] if waiting.blocker)
        await until_true(lambda: not self._lines.begun, self._concluded)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPAIR_SECONDS):
                await until_true(lambda: not self._still_in_part(), self._cache.stopped_waiting)
        for gang in self._still_in_part():
            log.warning("stopping with a gang bound in part", gang=str(gang))

    def _wake(self, line: Line) -> None:
        """Call it whenever the line may have got a bind ready."""
        self._turns.setdefault(line, 0)
        self._woken.set()

    def _wake_the_held_up(self) -> None:
        while self._held_up:
            self._wake(self._held_up.pop())

    def _let_others_overtake(self, batch: Batch) -> None:
        batch.is_overdue = True
        self._wake(batch.line)

    def _take_turn(self) -> Batch | None:
        """The batch whose next bind is to be sent, with that counted as sent. None if the first line has none ready."""
        line = next(iter(self._turns))
        batch = (line.sending or self._begin_next(line)) if line.in_flight < _IN_FLIGHT_FOR_A_TENANT else None
        if batch is None:
            del self._turns[line]
            return None
        batch.sent += 1
        line.in_flight += 1
        self._in_flight += 1
        self._turns[line] += 1
        if batch.sent == len(batch.binds):
            line.sending = None
            self._wake_the_held_up()
        if line.sending is None or self._turns[line] == _BINDS_IN_A_TURN:
            self._turns[line] = 0
            self._turns.move_to_end(line)
        return batch

    def _begin_next(self, line: Line) -> Batch | None:
        """Begins the line's next batch, if that is ready and still valid."""
        # An outage must not find every gang begun, and an elastic pod must not overtake its gang's minimum.
        while not line.retrying and (batch := line.first_ready()):
            if batch.gang in self._lines.begun:
                break
            # One tenant's errors may be its own webhook's. Two tenants' are taken for an outage.
            if len(self._retrying) > 1 or not all(other.has_sent(last) for other, last in batch.awaited.items()):
                self._held_up.add(line)
                break
            if not batch.dry_run_problems and all(self._is_still_valid(batch, bind) for bind in batch.binds):
                self._lines.begin(batch)
                return batch
            self._withdraw(self._behind(batch))
        return None

    def _is_still_valid(self, batch: Batch, bind: Bind) -> bool:
        """Whether the pod still waits and its node is as planned.

        A long queue takes seconds, in which a node can be cordoned, or another scheduler can put a pod on it.
        """
        cache = self._cache
        if batch.claims and cache.devices_changed_at > batch.devices_checked_at:
            batch.has_flaws, batch.devices_checked_at = bool(self._claims.flaws(batch.claims)), cache.generation
        return not batch.has_flaws and cache.is_still_as_planned(bind.waiting, bind.node, batch.planned_at)

    def _behind(self, failed: Batch) -> list[Batch]:
        """The queued batches to plan again after this one has failed.

        Those that may need its pods must be. The rest of its tenant's may be better off in the room that it leaves, but
        are left if they are many, since planning them again for each failure would hold up everyone.
        """
        line = failed.line
        rest = line.queued if line.pods <= _LONG_QUEUE else ()
        return [*self._lines.queued_of(failed.gang), *line.dependents, *rest]

    def _withdraw(self, batches: Iterable[Batch]) -> None:
        """Drops queued batches, so that the next pass plans their pods again."""
        withdrawn, cache = self._lines.withdraw(batches), self._cache
        self._forget(bind.waiting for batch in withdrawn for bind in batch.binds)
        for batch in withdrawn:
            self._claims.withdraw(batch.claims)
            if batch.dry_run:
                batch.dry_run.cancel()
            if problems := {pod: text for pod, text in (batch.dry_run_problems or {}).items() if cache.is_current(pod)}:
                # No dry run before an eviction would show that claims fail, so the gang must not evict again at once.
                cause, is_dry_run = ("claims", False) if batch.has_failed_claims else ("refused", True)
                self._bind_backoff.back_off(batch.gang, batch.targets(), problems, cause, is_dry_run)
            self._wake(batch.line)
        self._wake_the_held_up()

    def _begin_dry_runs(self, line: Line) -> None:
        while line.untried and line.dry_runs < _GANGS_TRIED_AHEAD:
            if (batch := line.untried.popleft()) in line.queued:
                line.dry_runs += 1
                batch.dry_run = asyncio.create_task(self._dry_run(batch, self.is_long))
                batch.dry_run.add_done_callback(partial(self._end_dry_run, batch))

    async def _dry_run(self, batch: Batch, is_long: bool) -> Problems:
        patience = asyncio.get_running_loop().call_later(_DRY_RUN_PATIENCE_SECONDS, self._let_others_overtake, batch)
        try:
            is_needed = batch.may_be_refused_in_part and (not is_long or await self._dry_runs.are_needed())
            problems = await self._dry_runs.problems(batch.targets()) if is_needed else {}
            if batch.claims and not problems:
                problems = await self._claims.write(batch.claims)
                batch.has_failed_claims = bool(problems)
            return problems
        finally:
            patience.cancel()

    def _end_dry_run(self, batch: Batch, dry_run: asyncio.Task[Problems]) -> None:
        batch.line.dry_runs -= 1
        batch.dry_run, batch.dry_run_problems = None, None if dry_run.cancelled() else dry_run.result()
        self._begin_dry_runs(batch.line)
        self._wake(batch.line)

    def _forget(self, pods: Iterable[WaitingPod]) -> None:
        for waiting in pods:
            self._cache.forget(waiting)

    async def _send(self, batch: Batch, bind: Bind) -> None:
        """Sends one bind. It counts as in flight through its retries, which throttles us in an outage."""
        if batch.problem and not batch.any_bound:  # more binds could only leave the gang in part
            bind.problem = batch.problem
        elif self._is_still_valid(batch, bind):
            await self._bind(batch, bind)
        self._in_flight -= 1
        batch.line.in_flight -= 1
        batch.answered += 1
        if batch.answered == len(batch.binds):
            self._conclude(batch)
        self._wake(batch.line)

    async def _bind(self, batch: Batch, bind: Bind) -> None:
        node = bind.node
        if error := await error_of(post_binding(self._api, bind.waiting, node)):
            node = await self._resolve_error(batch, bind, error)
            self._wake_the_held_up()
        if node == bind.node:
            BINDS.inc()
            self._events.scheduled(bind.pod, node)
        if node:
            bind.bound = batch.any_bound = True
            if node != bind.waiting.assumed_on:
                self._cache.assume(bind.waiting, node)
        else:
            bind.problem = batch.problem = f"binding failed: {error}"
            batch.is_refused |= bool(error and not error.is_transient)

    async def _resolve_error(self, batch: Batch, bind: Bind, error: ApiError) -> str:
        """The node that the pod is on after this error, if any."""
        if not error.is_transient and error.status != HTTPStatus.CONFLICT:
            return ""

        async def post_again() -> None:
            if not self._is_still_valid(batch, bind):
                raise error  # the first request may yet land, so the delays are waited out all the same
            await post_binding(self._api, bind.waiting, bind.node)

        batch.line.retrying += 1
        self._retrying.add(batch.line)
        try:
            await BIND_RETRY.resume(error, post_again)
            return bind.node
        except ApiError:
            # After a lost answer or a conflict, only the pod itself tells whether the room is taken.
            return await self._node_of(bind.waiting)
        finally:
            batch.line.retrying -= 1
            if not batch.line.retrying:
                self._retrying.remove(batch.line)

    async def _node_of(self, waiting: WaitingPod) -> str:
        """The node that the pod is on, if any. It asks until the server, or the watch, has answered."""
        try:
            return await Retry().call(lambda: self._read_node(waiting))
        except ApiError:
            return ""

    async def _read_node(self, waiting: WaitingPod) -> str:
        if self._cache.is_current(waiting):
            pod = wire.decode_leniently(await self._api.get(waiting.path))
            if not pod.metadata.uid:
                raise ApiError(NO_ANSWER, "its answer is not a pod", succeeded=True)
            return pod.spec.node_name if pod.metadata.uid == waiting.pod.uid else ""
        seen = self._cache.engine.pod_as_given(waiting.pod.key)
        return seen.node if seen and seen.uid == waiting.pod.uid and seen.key not in self._cache.waiting else ""

    def _conclude(self, batch: Batch) -> None:
        """Reports a batch whose binds have all ended, and hands the pods that were not bound back to the next pass."""
        self._lines.conclude(batch)
        self._concluded.set()
        if bound := [bind for bind in batch.binds if bind.bound]:
            self._count_waits(bound)
            log.info("bound", gang=str(batch.gang), pods=len(bound), nodes=len({bind.node for bind in bound}))
        if unbound := [bind for bind in batch.binds if not bind.bound]:
            self._withdraw(self._behind(batch))
            self._forget(bind.waiting for bind in unbound)
            # With those members waiting again, the gang index tells whether the gang can do without them.
            self._still_in_part()
            if batch.gang in self._cache.engine.incomplete_gangs:
                self._in_part[batch.gang] = [bind.waiting for bind in unbound]
                self._withdraw(self._lines.queued())  # it goes first, and may need anyone's room
            if problems := {b.waiting: b.problem for b in unbound if b.problem and self._cache.is_current(b.waiting)}:
                self._dry_runs.note_refusal()
                self._bind_backoff.back_off(
                    batch.gang, batch.targets(), problems, "refused" if batch.is_refused else "lost"
                )

    def _count_waits(self, bound: list[Bind]) -> None:
        engine, now = self._cache.engine, clock.now()
        waits = WAIT_SECONDS.labels(queue_label(engine, engine.queue_of(bound[0].pod)))
        for bind in bound:
            waits.observe(max(now - bind.pod.created, 0))

    def _still_in_part(self) -> list[GangId]:
        self._in_part = {gang: pods for gang, pods in self._in_part.items() if any(map(self._cache.is_current, pods))}
        return list(self._in_part)


def _note_who_is_needed(gang: Gang, binds: list[Bind]) -> None:
    """Notes the members of a minimum of two or more, which a plan binds first, and of what else goes whole."""
    missing = gang.missing.total if gang.min_running.total > 1 else 0
    for place, bind in enumerate(binds):
        member = bind.pod.membership
        bind.waiting.is_needed = place < missing or member.is_essential or member.subgroup_size > 1 or gang.goes_whole
