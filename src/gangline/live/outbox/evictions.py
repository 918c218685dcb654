"""Carries out evictions, so that no mishap costs a further victim.

From the moment that they are planned, victims count as terminating, so later passes choose no others. Then, for
each taker: its binds are tried; its nominations are written, so that a restart finds the room held; every victim is
marked; the server is asked whether it would allow every delete; and only then are they deleted. Until the first
delete, anything unexpected calls the whole thing off, and the next pass plans afresh.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import groupby, islice

from gangline.formats.kinds import pod_path
from gangline.live.api import Api, ApiError, growing_delays
from gangline.live.brake import WINDOW_SECONDS, Brake
from gangline.live.logs import log
from gangline.live.metrics import BRAKED_GANGS, EVICTIONS, LOST_GPU_SECONDS, queue_label
from gangline.live.mirror import Mirror, WaitingPod
from gangline.live.outbox.backoffs import Backoffs
from gangline.live.outbox.events import Events
from gangline.live.outbox.marks import Marks
from gangline.live.outbox.setbacks import Setbacks
from gangline.live.outbox.statuses import Statuses
from gangline.live.outbox.trials import Trials
from gangline.model.plans import Eviction, Plan, Restraints
from gangline.model.pods import GangId, Pod

_IN_FLIGHT = 16
_NOMINATION_TRIES = 6
_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.02
_VICTIMS_NAMED = 10
_CAP_SECONDS = 60

Hook = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class _Case:
    taker: GangId
    evictions: list[Eviction]
    nominees: list[tuple[WaitingPod, str]]  # with the nodes planned; none for a gang that is evicted as incomplete
    before_deleting: Hook | None


class Evictions:
    def __init__(
        self, api: Api, mirror: Mirror, statuses: Statuses, events: Events, trials: Trials, setbacks: Setbacks
    ) -> None:
        self._api, self._mirror, self._statuses, self._events = api, mirror, statuses, events
        self._trials, self._setbacks = trials, setbacks
        self._lately = 0  # victims that count against the cap: those planned, and those deleted in the last minute
        self._brake = Brake()
        self._marks = Marks(api, mirror)
        self._cases: asyncio.Queue[_Case] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._victims: Backoffs[str] = Backoffs(mirror.changed.set)
        self._takers: Backoffs[GangId] = Backoffs(mirror.changed.set)
        self._begun = 0
        self._stopping = False

    def restraints(self) -> Restraints:
        ledger = self._mirror.ledger
        ledger.refresh()
        braked = self._brake.restrained(ledger.roster.waiting.values(), time.monotonic())
        BRAKED_GANGS.set(self._brake.gangs)
        takers, victims = (
            braked | self._takers.current(ledger.roster.gangs) | self._setbacks.barred_takers(),
            self._victims.current(ledger.pods),
        )
        return Restraints(takers, victims, binding=self._mirror.waiting, evicted_lately=self._lately)

    def submit(self, plan: Plan, before_deleting: Hook | None = None) -> None:
        cases: dict[GangId, _Case] = {}
        for eviction in plan.evictions if not self._stopping else ():
            cases.setdefault(eviction.taker, _Case(eviction.taker, [], [], before_deleting)).evictions.append(eviction)
            self._mirror.condemn(eviction.pod)
            self._lately += 1
        for nomination in plan.nominations:
            if case := cases.get(nomination.pod.membership.gang):
                case.nominees.append((self._mirror.waiting[nomination.pod.key], nomination.node))
        for case in cases.values():
            self._cases.put_nowait(case)
        self._marks.withdraw_stale()

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._marks.deliver())
            while True:
                case = await self._cases.get()
                self._begun += 1
                tasks.create_task(self._carry_out(case))

    async def finish(self) -> None:
        self._stopping = True
        while self._begun:
            await asyncio.sleep(_POLL_SECONDS)
        await self._marks.finish()

    async def _carry_out(self, case: _Case) -> None:
        begun: list[tuple[Eviction, asyncio.Task[bool]]] = []
        in_order = case.evictions if await self._prepare(case) else []
        async with asyncio.TaskGroup() as deletes:
            for wave in waves(in_order):
                if not self._is_wanted(case):
                    break
                tasks = [(eviction, deletes.create_task(self._delete(eviction))) for eviction in wave]
                begun += tasks
                await asyncio.wait([task for _, task in tasks], timeout=_PATIENCE_SECONDS)
        deleted = [eviction for eviction, task in begun if task.result()]
        if deleted:
            self._report(case, deleted)
        gone = {eviction.pod.key for eviction in deleted}
        for eviction in case.evictions:
            if eviction.pod.key not in gone:
                self._mirror.pardon(eviction.pod)
        self._lately -= len(case.evictions) - len(deleted)
        asyncio.get_running_loop().call_later(_CAP_SECONDS, self._forget, len(deleted))
        self._begun -= 1

    def _forget(self, deleted: int) -> None:
        self._lately -= deleted
        if self._mirror.ledger.settings.max_evictions_per_minute:
            self._mirror.changed.set()

    async def _prepare(self, case: _Case) -> bool:
        pods = [eviction.pod for eviction in case.evictions]

        def still_stands() -> bool:
            is_allowed = not self._stopping and not self._mirror.ledger.settings.pause_evictions
            return is_allowed and self._is_wanted(case) and all(map(self._mirror.is_condemned, pods))

        async def record(waiting: WaitingPod) -> bool:
            for delay in islice(growing_delays(), _NOMINATION_TRIES):
                async with self._slots:
                    if not still_stands() or await self._statuses.write_nomination(waiting):
                        return True
                await asyncio.sleep(delay)
            return False

        if problems := await self._trials.problems(dict(case.nominees)):
            if still_stands():
                self._setbacks.impose(case.taker, dict(case.nominees), problems, "refused", is_trial=True)
            return False
        if not all(await asyncio.gather(*(record(waiting) for waiting, _ in case.nominees))):
            self._takers.add(case.taker)
            return False
        if not still_stands():
            return False
        errors = await asyncio.gather(*map(self._mark, case.evictions))
        if not any(errors):
            errors = await asyncio.gather(*(self._send_delete(pod, dry_run=True) for pod in pods))
        refusals = [(pod, error) for pod, error in zip(pods, errors, strict=True) if error and not _is_gone(error)]
        for pod, error in refusals:
            self._leave_alone(pod, error)
        if refusals:  # else it would go through every other pod in the cluster at once
            self._takers.add(case.taker)
        return not any(errors) and still_stands() and await self._after_the_hook(case, still_stands)

    async def _after_the_hook(self, case: _Case, still_stands: Callable[[], bool]) -> bool:
        if case.before_deleting:
            await case.before_deleting()
        return still_stands()

    def _is_wanted(self, case: _Case) -> bool:
        """Not once the taker has been deleted, or has started or been nominated elsewhere, nor while we cannot tell."""
        return not self._mirror.out_of_sync and all(
            self._mirror.is_current(waiting)
            and not waiting.assumed_on
            and waiting.wanted
            and waiting.wanted.nominated == node
            for waiting, node in case.nominees
        )

    async def _mark(self, eviction: Eviction) -> ApiError | None:
        return await self._insist(lambda: self._marks.mark(eviction))

    async def _send_delete(self, pod: Pod, dry_run: bool = False) -> ApiError | None:
        options = {"preconditions": {"uid": pod.uid}} | ({"dryRun": ["All"]} if dry_run else {})
        return await self._insist(lambda: self._api.delete(pod_path(pod), options))

    async def _delete(self, eviction: Eviction) -> bool:
        """Others are going already, so a refusal is not taken for an answer until the pod would count as stuck."""
        pod, delays = eviction.pod, growing_delays()
        deadline = time.monotonic() + self._mirror.ledger.settings.stuck_after
        while self._mirror.is_condemned(pod):
            error = await self._send_delete(pod)
            if error is None or _is_gone(error):
                return error is None
            if self._stopping or time.monotonic() > deadline:
                self._leave_alone(pod, error)
                return False
            await asyncio.sleep(next(delays))
            if self._mirror.is_condemned(pod) and pod.key not in self._mirror.marked:
                await self._mark(eviction)  # Kubernetes takes a mark off after two minutes
        return False

    async def _insist(self, request: Callable[[], Awaitable[object]]) -> ApiError | None:
        """Repeats a request until the server has judged it."""
        delays = growing_delays()
        async with self._slots:
            while True:
                try:
                    await request()
                except ApiError as error:
                    wait = next(delays)
                    if not error.is_transient or wait > _PATIENCE_SECONDS:
                        return error
                    await asyncio.sleep(wait)
                else:
                    return None

    def _leave_alone(self, pod: Pod, error: ApiError) -> None:
        self._victims.add(pod.key)
        log.warning("cannot evict", pod=pod.key, problem=str(error))

    def _report(self, case: _Case, evictions: list[Eviction]) -> None:
        taker = case.nominees[0][0].pod if case.nominees else None
        ledger = self._mirror.ledger
        for eviction in evictions:
            queue = queue_label(ledger, ledger.roster.queue_of(eviction.pod))
            EVICTIONS.labels(queue, eviction.reason).inc()
            LOST_GPU_SECONDS.labels(queue).inc(eviction.work_lost)
            self._events.evicted(eviction, taker)
        victims = _named(str(eviction.pod.membership.gang) for eviction in evictions)
        reasons = ",".join(sorted({eviction.reason for eviction in evictions}))
        log.info("evicted", pods=len(evictions), gangs=victims, reason=reasons, taker=str(case.taker))
        for waiting, _ in case.nominees:
            self._events.evicting(waiting.pod, f"evicting {victims} to make room for gang {case.taker}")
        if taker and self._brake.record(taker, evictions, time.monotonic()):
            loop = f"gang {case.taker} and {victims} keep evicting each other"
            note = f"{loop}; nobody is evicted for them for {WINDOW_SECONDS // 60} minutes"
            log.error("EVICTION LOOP", problem=note)
            self._events.eviction_loop(taker, note)
            asyncio.get_running_loop().call_later(WINDOW_SECONDS + 1, self._mirror.changed.set)


def waves(evictions: Sequence[Eviction]) -> Iterator[list[Eviction]]:
    """Whole gangs in the plan's order, so that stopping between waves leaves none in part, and what is done lawful.

    Small gangs go together, up to a hundredth of the victims: that is all that a taker which leaves can cost in vain.
    """
    most, wave = min(len(evictions) // 100, _IN_FLIGHT), list[Eviction]()
    for _, members in groupby(evictions, key=lambda eviction: eviction.pod.membership.gang):
        gang = list(members)
        if wave and len(wave) + len(gang) > most:
            yield wave
            wave = []
        wave += gang
    if wave:
        yield wave


def _is_gone(error: ApiError) -> bool:
    return error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT) or "metadata.uid" in str(error)


def _named(gangs: Iterable[str]) -> str:
    names = list(dict.fromkeys(gangs))
    return ", ".join(names[:_VICTIMS_NAMED]) + f" and {len(names) - _VICTIMS_NAMED} more" * (
        len(names) > _VICTIMS_NAMED
    )
