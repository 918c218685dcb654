"""Carries out evictions, so that no failure costs a further victim.

Victims count as terminating from when they are planned, so later passes choose no others. Then, for each preemptor:

1. Its binds are tried as dry runs.
2. Its nominations are written, so that a restart finds the room held. So is the Move, if the victims are moved.
3. Every victim gets the `DisruptionTarget` condition.
4. Every further write is tried as a dry run. A gang that is out of time gets its EnforcedEnd.
5. The victims are removed, gang by gang (`deleter.py`).

Until the first delete, anything unexpected calls the preemption off, and the next pass plans afresh.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import Backoff, KeyedBackoff
from gangline.live.cache import Cache, WaitingPod
from gangline.live.decision_log import log_evictions
from gangline.live.errors import error_of
from gangline.live.logs import log
from gangline.live.loop import until_true
from gangline.live.loop_breaker import WINDOW_SECONDS, LoopBreaker
from gangline.live.metrics import BRAKED_GANGS, EVICTIONS, LOST_GPU_SECONDS, queue_label
from gangline.live.outbox.bind_backoff import BindBackoff
from gangline.live.outbox.deleter import Deleter, Victim, is_gone
from gangline.live.outbox.dry_run_binds import DryRunBinds
from gangline.live.outbox.enforced_ends import EndRecords
from gangline.live.outbox.events import Events
from gangline.live.outbox.moves import MoveRecords
from gangline.live.outbox.statuses import Statuses
from gangline.live.outbox.tenants import Slots
from gangline.live.owners import Reference
from gangline.live.retries import repeat_until_true
from gangline.live.slices import gather_in_slices
from gangline.model.moves import Move
from gangline.model.plans import Eviction, EvictionReason, Feedback, Plan
from gangline.model.pods import GangId
from gangline.render.messages import counted
from gangline.render.others_names import eviction_for_the_preemptor
from gangline.render.queue_messages import cost_in_words

_IN_FLIGHT_FOR_A_TENANT, _IN_FLIGHT = 16, 32
_NOMINATION_TRIES = 6
_WAVE_PATIENCE_SECONDS = 2
_REFUSAL_BACKOFF = Backoff(2, 300)
_VICTIMS_NAMED = 10
_CAP_SECONDS = 60

Hook = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class _Preemption:
    """The evictions that one pass planned for one gang."""

    preemptor: GangId
    victims: list[Victim]
    nominees: list[tuple[WaitingPod, str]]  # with the nodes planned; none for a gang that is evicted as incomplete
    before_deleting: Hook | None
    move: Move | None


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
        self._cache, self._statuses, self._events = cache, statuses, events
        self._dry_runs, self._bind_backoff = dry_runs, bind_backoff
        self._recent_victims = 0  # those that count against the cap: planned, or deleted in the last minute
        self._loop_breaker = LoopBreaker()
        self._preemptions: asyncio.Queue[_Preemption] = asyncio.Queue()
        self._slots = Slots(_IN_FLIGHT, _IN_FLIGHT_FOR_A_TENANT)
        self._victim_backoff = KeyedBackoff[str](_REFUSAL_BACKOFF, cache.changed.set)
        self._preemptor_backoff = KeyedBackoff[GangId](_REFUSAL_BACKOFF, cache.changed.set)
        self._deleter = Deleter(api, cache, self._slots, lambda pod: self._victim_backoff.add(pod.key))
        self.moves, self._ends = MoveRecords(api, cache), EndRecords(api, cache)
        self._begun = 0
        self._one_ended = asyncio.Event()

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
        for victim in [] if self._deleter.stopping else list(map(self._deleter.victim, plan.evictions)):
            preemptor = victim.eviction.preemptor
            preemptions.setdefault(
                preemptor, _Preemption(preemptor, [], [], before_deleting, plan.move)
            ).victims.append(victim)
            self._cache.assume_deleted(victim.pod)
            self._recent_victims += 1
        if plan.move and preemptions:
            self._cache.put(plan.move)  # its room is held from now on, and not from when it is written
        for nomination in plan.nominations:
            if preemption := preemptions.get(nomination.pod.membership.gang):
                preemption.nominees.append((self._cache.waiting[nomination.pod.key], nomination.node))
        for preemption in preemptions.values():
            for victim in preemption.victims if preemption.nominees else ():
                victim.tenant = preemption.nominees[0][0].tenant
            self._preemptions.put_nowait(preemption)
        self._deleter.marks.withdraw_stale()

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._deleter.marks.deliver())
            tasks.create_task(self.moves.deliver())
            tasks.create_task(self._ends.deliver())
            tasks.create_task(self._deleter.suspensions.deliver())
            while True:
                preemption = await self._preemptions.get()
                self._begun += 1
                tasks.create_task(self._carry_out(preemption))

    async def finish(self) -> None:
        self._deleter.stopping = True
        await until_true(lambda: not self._begun, self._one_ended)
        await self._deleter.marks.finish()

    async def _carry_out(self, preemption: _Preemption) -> None:
        deleted = await self._remove(preemption) if await self._prepare(preemption) else []
        if deleted:
            self._report(preemption, deleted)
        gone = {victim.pod.key for victim in deleted}
        for victim in preemption.victims:
            self._deleter.not_begun.discard(victim.pod.key)
            if victim.pod.key not in gone:
                self._cache.forget_deletion(victim.pod)
        self._recent_victims -= len(preemption.victims) - len(deleted)
        asyncio.get_running_loop().call_later(_CAP_SECONDS, self._release_cap, len(deleted))
        self._begun -= 1
        self._one_ended.set()

    async def _remove(self, preemption: _Preemption) -> list[Victim]:
        """Removes the victims wave by wave, for as long as that serves the preemptor. Returns those that went."""
        begun: list[asyncio.Task[list[Victim]]] = []
        refused: list[Victim] = []

        async def remove(gang: list[Victim]) -> list[Victim]:
            if (deleted := await self._deleter.remove(gang)) is None:
                self._preemptor_backoff.add(preemption.preemptor)
                refused.extend(gang)
            return deleted or []

        async with asyncio.TaskGroup() as tasks:
            for wave in waves(preemption.victims):
                if refused or not self._is_wanted(preemption):
                    break
                self._deleter.not_begun -= {victim.pod.key for gang in wave for victim in gang}
                begun += (tasks.create_task(remove(gang)) for gang in wave)
                await asyncio.wait(begun[-len(wave) :], timeout=_WAVE_PATIENCE_SECONDS)
        return [victim for task in begun for victim in task.result()]

    def _release_cap(self, deleted: int) -> None:
        self._recent_victims -= deleted
        if self._cache.engine.settings.max_evictions_per_minute:
            self._cache.changed.set()

    async def _prepare(self, preemption: _Preemption) -> bool:
        """Takes every step before the first delete, and returns whether the victims may now be deleted."""
        pods = [victim.pod for victim in preemption.victims]

        def is_still_valid() -> bool:
            is_allowed = not self._deleter.stopping and not self._cache.engine.settings.pause_evictions
            return is_allowed and self._is_wanted(preemption) and all(map(self._cache.is_assumed_deleted, pods))

        async def nominate(waiting: WaitingPod) -> bool:
            async with self._slots.of(waiting.tenant):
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
        if not all(await gather_in_slices(nominations)) or (
            preemption.move and not await self.moves.record(preemption.move)
        ):
            self._preemptor_backoff.add(preemption.preemptor)
            return False
        if not is_still_valid():
            return False
        errors = await gather_in_slices(error_of(self._deleter.mark(victim)) for victim in preemption.victims)
        failures = [(pod, error) for pod, error in zip(pods, errors, strict=True) if error]
        failures = failures or await self._deleter.rehearse(preemption.victims)
        refusals = [(pod, error) for pod, error in failures if not is_gone(error)]
        for pod, error in refusals:
            self._deleter.back_off(pod, error)
        if refusals:  # else it would go through every other pod in the cluster at once
            self._preemptor_backoff.add(preemption.preemptor)
        if failures or not is_still_valid() or not await self._record_an_enforced_end(preemption):
            return False
        return is_still_valid() and await self._after_the_hook(preemption, is_still_valid)

    async def _record_an_enforced_end(self, preemption: _Preemption) -> bool:
        """Returns whether the victims may go. They do for any other reason."""
        pods = [each.pod for each in preemption.victims if each.eviction.reason is EvictionReason.OUT_OF_TIME]
        if not pods:
            return True
        async with self._slots.of(preemption.victims[0].tenant):
            is_recorded = await self._ends.record(preemption.preemptor, pods)
        for pod in () if is_recorded else pods:
            self._victim_backoff.add(pod.key)
        return is_recorded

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

    def _report(self, preemption: _Preemption, deleted: list[Victim]) -> None:
        evictions = [victim.eviction for victim in deleted]
        preemptor = preemption.nominees[0][0].pod if preemption.nominees else None
        engine = self._cache.engine
        for eviction in evictions:
            queue = queue_label(engine, engine.queue_of(eviction.pod))
            EVICTIONS.labels(queue, eviction.reason).inc()
            LOST_GPU_SECONDS.labels(queue).inc(eviction.work_lost)
            self._events.evicted(eviction, preemptor)
        for owner, its_own in _by_owner(deleted).items():
            self._events.evicted_from(owner, its_own, preemptor)
        gangs = [eviction.pod.membership.gang for eviction in evictions]
        log_evictions("evicted", evictions, _named(map(str, gangs)))
        victims = _named_to(preemption.preemptor.namespace, gangs)
        cost = cost_in_words(list(map(eviction_for_the_preemptor, evictions)))
        for waiting, _ in preemption.nominees:
            self._events.evicting(
                waiting.pod, f"evicting {victims} to make room for gang {preemption.preemptor}; {cost}"
            )
        # A move leaves nobody waiting, so it closes no loop.
        if preemptor and not preemption.move and self._loop_breaker.record(preemptor, evictions, clock.monotonic()):
            loop = f"keep evicting each other; nobody is evicted for them for {WINDOW_SECONDS // 60} minutes"
            log.error("EVICTION LOOP", problem=f"gang {preemption.preemptor} and {_named(map(str, gangs))} {loop}")
            self._events.eviction_loop(preemptor, f"gang {preemption.preemptor} and {victims} {loop}")
            asyncio.get_running_loop().call_later(WINDOW_SECONDS + 1, self._cache.changed.set)


def waves(victims: Sequence[Victim]) -> Iterator[list[list[Victim]]]:
    """The victims in groups that are deleted together: whole gangs, in the plan's order.

    Stopping between waves thus leaves no gang in part, and the policy allows what was done. Small gangs share a wave,
    up to a hundredth of the victims, which is the most that is evicted in vain if the preemptor goes away.
    """
    most, wave = min(len(victims) // 100, _IN_FLIGHT_FOR_A_TENANT), list[list[Victim]]()
    for _, members in groupby(victims, key=lambda victim: victim.pod.membership.gang):
        gang = list(members)
        if wave and sum(map(len, wave)) + len(gang) > most:
            yield wave
            wave = []
        wave.append(gang)
    if wave:
        yield wave


def _by_owner(victims: Iterable[Victim]) -> dict[Reference, list[Eviction]]:
    evictions: dict[Reference, list[Eviction]] = {}
    for victim in victims:
        for owner in victim.told():
            evictions.setdefault(owner, []).append(victim.eviction)
    return evictions


def _named_to(namespace: str, gangs: Sequence[GangId]) -> str:
    """The gangs of this namespace by name, and the others by their number."""
    own, others = (
        _named(str(x) for x in gangs if x.namespace == namespace),
        {x for x in gangs if x.namespace != namespace},
    )
    rest = counted(len(others), "gang of another namespace", "gangs of other namespaces") if others else ""
    return " and ".join(filter(None, (own, rest)))


def _named(gangs: Iterable[str]) -> str:
    names = list(dict.fromkeys(gangs))
    return ", ".join(names[:_VICTIMS_NAMED]) + f" and {len(names) - _VICTIMS_NAMED} more" * (
        len(names) > _VICTIMS_NAMED
    )
