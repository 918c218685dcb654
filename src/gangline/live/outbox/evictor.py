"""Carries out evictions, so that no failure costs a further victim.

Victims count as terminating from when they are planned, so later passes choose no others. Then, for each preemptor:

1. Its binds are tried as dry runs.
2. Its nominations are written, so that a restart finds the room held.
3. Every victim gets the `DisruptionTarget` condition.
4. Every delete is tried as a dry run.
5. The victims are deleted.

Until the first delete, anything unexpected calls the preemption off, and the next pass plans afresh.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from itertools import groupby

from gangline.formats.kubernetes.kinds import pod_path
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import Backoff, KeyedBackoff
from gangline.live.cache import Cache, WaitingPod
from gangline.live.decision_log import log_evictions
from gangline.live.errors import ApiError, error_of
from gangline.live.logs import log
from gangline.live.loop import until_true
from gangline.live.loop_breaker import WINDOW_SECONDS, LoopBreaker
from gangline.live.metrics import BRAKED_GANGS, EVICTIONS, LOST_GPU_SECONDS, queue_label
from gangline.live.outbox.bind_backoff import BindBackoff
from gangline.live.outbox.disruption_conditions import DisruptionConditions
from gangline.live.outbox.dry_run_binds import DryRunBinds
from gangline.live.outbox.events import Events
from gangline.live.outbox.statuses import Statuses
from gangline.live.retries import Retry, repeat_until_true
from gangline.model.plans import Eviction, Feedback, Plan
from gangline.model.pods import GangId, Pod
from gangline.render.queue_messages import cost_in_words

_IN_FLIGHT = 16
_NOMINATION_TRIES = 6
_WAVE_PATIENCE_SECONDS = 2
_UNTIL_JUDGED = Retry(attempts=5)  # about two seconds in all
_REFUSAL_BACKOFF = Backoff(2, 300)
_VICTIMS_NAMED = 10
_CAP_SECONDS = 60

Hook = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class _Preemption:
    """The evictions that one pass planned for one gang."""

    preemptor: GangId
    evictions: list[Eviction]
    nominees: list[tuple[WaitingPod, str]]  # with the nodes planned; none for a gang that is evicted as incomplete
    before_deleting: Hook | None


class Evictor:
    """Runs each preemption as a task, and backs off the victims and preemptors of those that fail."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        statuses: Statuses,
        events: Events,
        dry_runs: DryRunBinds,
        bind_backoff: BindBackoff,
    ) -> None:
        self._api, self._cache, self._statuses, self._events = api, cache, statuses, events
        self._dry_runs, self._bind_backoff = dry_runs, bind_backoff
        self._recent_victims = (
            0  # victims that count against the cap: those planned, and those deleted in the last minute
        )
        self._loop_breaker = LoopBreaker()
        self._conditions = DisruptionConditions(api, cache)
        self._preemptions: asyncio.Queue[_Preemption] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._victim_backoff = KeyedBackoff[str](_REFUSAL_BACKOFF, cache.changed.set)
        self._preemptor_backoff = KeyedBackoff[GangId](_REFUSAL_BACKOFF, cache.changed.set)
        self._begun = 0
        self._one_ended = asyncio.Event()
        self._stopping = False

    def feedback(self) -> Feedback:
        engine = self._cache.engine
        looping = self._loop_breaker.blocked(engine.waiting_gangs.values(), clock.monotonic())
        BRAKED_GANGS.set(self._loop_breaker.gangs)
        preemptors, victims = (
            looping | self._preemptor_backoff.current(engine.gangs) | self._bind_backoff.blocked_preemptors(),
            self._victim_backoff.current(engine.pods),
        )
        return Feedback(preemptors, victims, binding=self._cache.waiting, evicted_lately=self._recent_victims)

    def submit(self, plan: Plan, before_deleting: Hook | None = None) -> None:
        preemptions: dict[GangId, _Preemption] = {}
        for eviction in plan.evictions if not self._stopping else ():
            preemptions.setdefault(
                eviction.preemptor, _Preemption(eviction.preemptor, [], [], before_deleting)
            ).evictions.append(eviction)
            self._cache.assume_deleted(eviction.pod)
            self._recent_victims += 1
        for nomination in plan.nominations:
            if preemption := preemptions.get(nomination.pod.membership.gang):
                preemption.nominees.append((self._cache.waiting[nomination.pod.key], nomination.node))
        for preemption in preemptions.values():
            self._preemptions.put_nowait(preemption)
        self._conditions.withdraw_stale()

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._conditions.deliver())
            while True:
                preemption = await self._preemptions.get()
                self._begun += 1
                tasks.create_task(self._carry_out(preemption))

    async def finish(self) -> None:
        self._stopping = True
        await until_true(lambda: not self._begun, self._one_ended)
        await self._conditions.finish()

    async def _carry_out(self, preemption: _Preemption) -> None:
        begun: list[tuple[Eviction, asyncio.Task[bool]]] = []
        in_order = preemption.evictions if await self._prepare(preemption) else []
        async with asyncio.TaskGroup() as deletes:
            for wave in waves(in_order):
                if not self._is_wanted(preemption):
                    break
                tasks = [(eviction, deletes.create_task(self._delete(eviction))) for eviction in wave]
                begun += tasks
                await asyncio.wait([task for _, task in tasks], timeout=_WAVE_PATIENCE_SECONDS)
        deleted = [eviction for eviction, task in begun if task.result()]
        if deleted:
            self._report(preemption, deleted)
        gone = {eviction.pod.key for eviction in deleted}
        for eviction in preemption.evictions:
            if eviction.pod.key not in gone:
                self._cache.forget_deletion(eviction.pod)
        self._recent_victims -= len(preemption.evictions) - len(deleted)
        asyncio.get_running_loop().call_later(_CAP_SECONDS, self._release_cap, len(deleted))
        self._begun -= 1
        self._one_ended.set()

    def _release_cap(self, deleted: int) -> None:
        self._recent_victims -= deleted
        if self._cache.engine.settings.max_evictions_per_minute:
            self._cache.changed.set()

    async def _prepare(self, preemption: _Preemption) -> bool:
        """Takes every step before the first delete, and returns whether the victims may now be deleted."""
        pods = [eviction.pod for eviction in preemption.evictions]

        def is_still_valid() -> bool:
            is_allowed = not self._stopping and not self._cache.engine.settings.pause_evictions
            return is_allowed and self._is_wanted(preemption) and all(map(self._cache.is_assumed_deleted, pods))

        async def nominate(waiting: WaitingPod) -> bool:
            async with self._slots:
                return not is_still_valid() or await self._statuses.write_nomination(waiting)

        if problems := await self._dry_runs.problems(dict(preemption.nominees)):
            if is_still_valid():
                self._bind_backoff.back_off(
                    preemption.preemptor, dict(preemption.nominees), problems, "refused", is_dry_run=True
                )
            return False
        nominations = (
            repeat_until_true(partial(nominate, waiting), _NOMINATION_TRIES) for waiting, _ in preemption.nominees
        )
        if not all(await asyncio.gather(*nominations)):
            self._preemptor_backoff.add(preemption.preemptor)
            return False
        if not is_still_valid():
            return False
        errors = await asyncio.gather(*map(error_of, map(self._set_condition, preemption.evictions)))
        if not any(errors):
            errors = await asyncio.gather(*(error_of(self._send_delete(pod, dry_run=True)) for pod in pods))
        refusals = [(pod, error) for pod, error in zip(pods, errors, strict=True) if error and not _is_gone(error)]
        for pod, error in refusals:
            self._back_off_victim(pod, error)
        if refusals:  # else it would go through every other pod in the cluster at once
            self._preemptor_backoff.add(preemption.preemptor)
        return not any(errors) and is_still_valid() and await self._after_the_hook(preemption, is_still_valid)

    async def _after_the_hook(self, preemption: _Preemption, is_still_valid: Callable[[], bool]) -> bool:
        if preemption.before_deleting:
            await preemption.before_deleting()
        return is_still_valid()

    def _is_wanted(self, preemption: _Preemption) -> bool:
        """Whether the preemptor still waits for the same nodes. It is False while a watch is out of sync."""
        return not self._cache.out_of_sync and all(
            self._cache.is_current(waiting)
            and not waiting.assumed_on
            and waiting.wanted
            and waiting.wanted.nominated == node
            for waiting, node in preemption.nominees
        )

    async def _set_condition(self, eviction: Eviction) -> None:
        async with self._slots:
            await _UNTIL_JUDGED.call(lambda: self._conditions.add(eviction))

    async def _send_delete(self, pod: Pod, dry_run: bool = False) -> None:
        options = {"preconditions": {"uid": pod.uid}} | ({"dryRun": ["All"]} if dry_run else {})
        async with self._slots:
            await _UNTIL_JUDGED.call(lambda: self._api.delete(pod_path(pod), options))

    async def _delete(self, eviction: Eviction) -> bool:
        """Whether we deleted the victim. Others are going already, so even a refusal is repeated until `stuckAfter`."""
        pod, cache = eviction.pod, self._cache
        deadline = clock.monotonic() + cache.engine.settings.stuck_after

        async def delete() -> bool:
            if not cache.is_assumed_deleted(pod):
                return False
            await self._send_delete(pod)
            return True

        async def delete_again() -> bool:
            if cache.is_assumed_deleted(pod) and pod.key not in cache.disruption_targets:
                await error_of(self._set_condition(eviction))  # Kubernetes takes it off after two minutes
            return await delete()

        try:
            return await delete()
        except ApiError as error:
            first_error = error
        retry = Retry(
            on=lambda error: not _is_gone(error), until=lambda: self._stopping or clock.monotonic() > deadline
        )
        try:
            return await retry.resume(first_error, delete_again)
        except ApiError as error:
            if not _is_gone(error):
                self._back_off_victim(pod, error)
            return False

    def _back_off_victim(self, pod: Pod, error: ApiError) -> None:
        self._victim_backoff.add(pod.key)
        log.warning("cannot evict", pod=pod.key, problem=str(error))

    def _report(self, preemption: _Preemption, evictions: list[Eviction]) -> None:
        preemptor = preemption.nominees[0][0].pod if preemption.nominees else None
        engine = self._cache.engine
        for eviction in evictions:
            queue = queue_label(engine, engine.queue_of(eviction.pod))
            EVICTIONS.labels(queue, eviction.reason).inc()
            LOST_GPU_SECONDS.labels(queue).inc(eviction.work_lost)
            self._events.evicted(eviction, preemptor)
        victims = _named(str(eviction.pod.membership.gang) for eviction in evictions)
        log_evictions("evicted", evictions, victims)
        cost = cost_in_words(evictions)
        for waiting, _ in preemption.nominees:
            self._events.evicting(
                waiting.pod, f"evicting {victims} to make room for gang {preemption.preemptor}; {cost}"
            )
        if preemptor and self._loop_breaker.record(preemptor, evictions, clock.monotonic()):
            loop = f"gang {preemption.preemptor} and {victims} keep evicting each other"
            note = f"{loop}; nobody is evicted for them for {WINDOW_SECONDS // 60} minutes"
            log.error("EVICTION LOOP", problem=note)
            self._events.eviction_loop(preemptor, note)
            asyncio.get_running_loop().call_later(WINDOW_SECONDS + 1, self._cache.changed.set)


def waves(evictions: Sequence[Eviction]) -> Iterator[list[Eviction]]:
    """The evictions in groups that are deleted together: whole gangs, in the plan's order.

    Stopping between waves thus leaves no gang in part, and the policy allows what was done. Small gangs share a wave,
    up to a hundredth of the victims, which is the most that is evicted in vain if the preemptor goes away.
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
