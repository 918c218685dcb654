"""Carries out evictions, so that no mishap costs a further victim.

From the moment that they are planned, victims count as terminating, so later passes choose no others. Then, for
each taker: its nominations are written, so that a restart finds the room held; every victim is marked; the server is
asked whether it would allow every delete; and only then are they deleted. Until the first delete, anything unexpected
calls the whole thing off, and the next pass plans afresh.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import groupby

from gangline.formats.objects import pod_path
from gangline.formats.queue_messages import eviction_in_words
from gangline.live.api import Api, ApiError, growing_delays
from gangline.live.brake import WINDOW_SECONDS, Brake
from gangline.live.logs import log
from gangline.live.metrics import BRAKED_GANGS, EVICTIONS
from gangline.live.mirror import Mirror, WaitingPod
from gangline.live.outbox.events import Events
from gangline.live.outbox.statuses import Statuses
from gangline.model.plans import Eviction, Plan, Restraints
from gangline.model.pods import EVICTION_SIGNATURE, GangId, Pod

_IN_FLIGHT = 16
_FIRST_REFUSAL_SECONDS, _MAX_REFUSAL_SECONDS = 2, 300
_POLL_SECONDS = 0.02
_VICTIMS_NAMED = 10


@dataclass(slots=True)
class _Case:
    taker: GangId
    evictions: list[Eviction]
    nominees: list[WaitingPod]  # none for a gang that is evicted as incomplete


class Evictions:
    def __init__(self, api: Api, mirror: Mirror, statuses: Statuses, events: Events) -> None:
        self._brake = Brake()
        self._api, self._mirror, self._statuses, self._events = api, mirror, statuses, events
        self._cases: asyncio.Queue[_Case] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._refused: dict[str, tuple[int, float]] = {}  # by pod: how often, and until when it is left alone
        self._begun = 0
        self._stopping = False

    def restraints(self) -> Restraints:
        ledger, now = self._mirror.ledger, time.monotonic()
        ledger.refresh()
        takers = (
            frozenset(ledger.roster.waiting)
            if self._stopping
            else self._brake.restrained(ledger.roster.waiting.values(), now)
        )
        BRAKED_GANGS.set(self._brake.gangs)
        self._refused = {key: entry for key, entry in self._refused.items() if key in self._mirror.ledger.pods}
        return Restraints(takers, frozenset(key for key, (_, until) in self._refused.items() if until > now))

    def submit(self, plan: Plan) -> None:
        cases: dict[GangId, _Case] = {}
        for eviction in plan.evictions:
            cases.setdefault(eviction.taker, _Case(eviction.taker, [], [])).evictions.append(eviction)
            self._mirror.condemn(eviction.pod)
        for nomination in plan.nominations:
            if case := cases.get(nomination.pod.membership.gang):
                case.nominees.append(self._mirror.waiting[nomination.pod.key])
        for case in cases.values():
            self._cases.put_nowait(case)

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                case = await self._cases.get()
                while self._begun >= _IN_FLIGHT:
                    await asyncio.sleep(_POLL_SECONDS)
                self._begun += 1
                tasks.create_task(self._carry_out(case))

    async def finish(self) -> None:
        self._stopping = True
        while self._begun:
            await asyncio.sleep(_POLL_SECONDS)

    async def _carry_out(self, case: _Case) -> None:
        pods = [eviction.pod for eviction in case.evictions]
        marked: list[Pod] = []
        deleted: list[Eviction] = []
        if await self._prepare(case, marked):
            # Gang by gang, in the plan's order: a gang is never left in part, and what remains is lawful.
            for _, of_a_gang in groupby(case.evictions, key=lambda eviction: eviction.pod.membership.gang):
                evictions = list(of_a_gang)
                if deleted and not self._is_wanted(case):
                    break
                await asyncio.gather(*(self._delete(eviction) for eviction in evictions))
                deleted += evictions
            self._report(case, deleted)
        spared = {pod.key for pod in pods} - {eviction.pod.key for eviction in deleted}
        # The mark goes before the pod is in play again, or it could overwrite that of a new eviction.
        await asyncio.gather(
            *(self._mark(pod, "False", "it is no longer needed") for pod in marked if pod.key in spared)
        )
        for pod in pods:
            if pod.key in spared:
                self._mirror.pardon(pod)
        self._begun -= 1

    async def _prepare(self, case: _Case, marked: list[Pod]) -> bool:
        pods = [eviction.pod for eviction in case.evictions]

        def still_stands() -> bool:
            return not self._stopping and self._is_wanted(case) and all(map(self._mirror.is_condemned, pods))

        async def record(waiting: WaitingPod) -> None:
            delays = growing_delays()
            while still_stands() and not await self._limited(lambda: self._statuses.write_nomination(waiting)):
                await asyncio.sleep(next(delays))

        await asyncio.gather(*map(record, case.nominees))
        if not still_stands():
            return False
        marked += pods
        errors = await asyncio.gather(*(self._mark(e.pod, "True", eviction_in_words(e)) for e in case.evictions))
        if not any(errors):
            errors = await asyncio.gather(*(self._send_delete(pod, dry_run=True) for pod in pods))
        for pod, error in zip(pods, errors, strict=True):
            if error:
                self._leave_alone(pod, error)
        return not any(errors) and still_stands()

    def _is_wanted(self, case: _Case) -> bool:
        """Not once the taker has been deleted, has started elsewhere or has lost its room."""
        return all(self._mirror.is_current(w) and w.wanted and w.wanted.nominated for w in case.nominees)

    async def _mark(self, pod: Pod, status: str, why: str) -> ApiError | None:
        condition = {
            "type": "DisruptionTarget",
            "status": status,
            "reason": "PreemptionByScheduler",
            "message": EVICTION_SIGNATURE + why,
            "lastTransitionTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        return await self._insist(lambda: self._api.patch(f"{pod_path(pod)}/status", patch))

    async def _send_delete(self, pod: Pod, dry_run: bool = False) -> ApiError | None:
        options = {"preconditions": {"uid": pod.uid}} | ({"dryRun": ["All"]} if dry_run else {})
        return await self._insist(lambda: self._api.delete(pod_path(pod), options))

    async def _delete(self, eviction: Eviction) -> None:
        """Others are going already, so a refusal is not taken for an answer until the pod would count as stuck."""
        pod, delays = eviction.pod, growing_delays()
        deadline = time.monotonic() + self._mirror.ledger.settings.stuck_after
        while self._mirror.is_condemned(pod):
            error = await self._send_delete(pod)
            if error is None or error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return
            if self._stopping or time.monotonic() > deadline:
                self._leave_alone(pod, error)
                self._mirror.pardon(pod)
                return
            await asyncio.sleep(next(delays))

    async def _insist(self, request: Callable[[], Awaitable[object]]) -> ApiError | None:
        """Repeats a request until the server has judged it."""
        delays = growing_delays()
        async with self._slots:
            while True:
                try:
                    await request()
                except ApiError as error:
                    wait = next(delays)
                    if not error.is_transient or wait > _FIRST_REFUSAL_SECONDS:
                        return error
                    await asyncio.sleep(wait)
                else:
                    return None

    async def _limited(self, request: Callable[[], Awaitable[bool]]) -> bool:
        async with self._slots:
            return await request()

    def _leave_alone(self, pod: Pod, error: ApiError) -> None:
        times = self._refused.get(pod.key, (0, 0))[0]
        seconds = min(_FIRST_REFUSAL_SECONDS * 2 ** min(times, 10), _MAX_REFUSAL_SECONDS)
        self._refused[pod.key] = times + 1, time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds + _POLL_SECONDS, self._mirror.changed.set)
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            log.warning("cannot evict", pod=pod.key, problem=str(error))

    def _report(self, case: _Case, evictions: list[Eviction]) -> None:
        taker = case.nominees[0].pod if case.nominees else None
        for eviction in evictions:
            EVICTIONS.labels(eviction.reason).inc()
            self._events.evicted(eviction, taker)
        victims = _named(str(eviction.pod.membership.gang) for eviction in evictions)
        reasons = ",".join(sorted({eviction.reason for eviction in evictions}))
        log.info("evicted", pods=len(evictions), gangs=victims, reason=reasons, taker=str(case.taker))
        for waiting in case.nominees:
            self._events.evicting(waiting.pod, f"evicting {victims} to make room for gang {case.taker}")
        if taker and self._brake.record(taker, evictions, time.monotonic()):
            loop = f"gang {case.taker} and {victims} keep evicting each other"
            note = f"{loop}; nobody is evicted for them for {WINDOW_SECONDS // 60} minutes"
            log.error("EVICTION LOOP", problem=note)
            self._events.eviction_loop(taker, note)
            asyncio.get_running_loop().call_later(WINDOW_SECONDS + 1, self._mirror.changed.set)


def _named(gangs: Iterable[str]) -> str:
    names = list(dict.fromkeys(gangs))
    return ", ".join(names[:_VICTIMS_NAMED]) + f" and {len(names) - _VICTIMS_NAMED} more" * (
        len(names) > _VICTIMS_NAMED
    )
