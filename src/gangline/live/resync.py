"""The periodic check of the engine's state against one that is built afresh from the cache.

The fresh engine is filled a little at a time, while the cache keeps it up to date. Its passes have a budget, so it
parks the waiting gangs by and by, and none of them costs more than an ordinary one.
"""

import asyncio
import gc
from collections.abc import Callable, Sequence
from typing import TypeVar

from gangline.engine.api import Allowance, Engine, PassBudget
from gangline.live import clock, metrics
from gangline.live.cache import Cache, Key
from gangline.live.logs import log
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Plan, Skipped

T = TypeVar("T")

_OBJECTS_IN_A_STEP, _STEP_SECONDS = 200, 0.05
_WAITING_IN_A_STEP, _MAX_PASSES = 25, 100
_BETWEEN_REASONS_SECONDS = 0.1
_WHILE_PARKING = Allowance(for_a_tenant=0.04, in_all=0.04)  # nobody waits for these passes, but all wait behind them


class Resync:
    """Replaces the engine only if it differs from a fresh one, and counts that as a repair."""

    def __init__(
        self, cache: Cache, plan_with: Callable[[Engine, float, PassBudget], Plan], replace: Callable[[Engine], None]
    ) -> None:
        """`plan_with` makes a pass whose plan is not carried out."""
        self._cache, self._plan_with, self._replace = cache, plan_with, replace
        self._to_compare: tuple[Engine, Engine] | None = None  # the kept and the fresh one, in the next pass
        self._passed = asyncio.Event()

    async def keep(self) -> None:
        """Resyncs every `resyncEvery`, until it is cancelled."""
        cache, last = self._cache, clock.monotonic()
        while True:
            await asyncio.sleep(1)  # the setting may change
            if clock.monotonic() - last >= cache.engine.settings.resync_every and not cache.out_of_sync:
                await self._resync()
                gc.collect()  # left to itself, a full collection would come when there are two engines to go through
                last = clock.monotonic()

    def compare(self, plan: Plan, now: float) -> bool:
        """Compares an ordinary pass's plan with the fresh engine's, if that is due. Returns whether the plan stands."""
        (kept, fresh), self._to_compare = self._to_compare or (None, None), None
        self._passed.set()
        if fresh is None or kept is not self._cache.engine:
            return True
        theirs = self._plan_with(fresh, now, PassBudget(clock.cpu))
        # If one of the two has skipped some gangs, the other may have got further.
        if theirs.actions == plan.actions or any(each.skipped != Skipped() for each in (plan, theirs)):
            return True
        metrics.REPAIRS.labels("wakeup").inc()
        log.error("woke gangs that should not have been parked", binds=len(theirs.binds) - len(plan.binds))
        self._replace(fresh)
        return False

    async def _resync(self) -> None:
        cache = self._cache
        cache.forget_old_pods()
        with cache.mirrored(Engine(cache.engine.settings)) as fresh:
            await self._check(cache.engine, fresh)
        if fresh is not cache.engine:
            await _empty(fresh)
            await self._refresh_reasons()

    async def _check(self, kept: Engine, fresh: Engine) -> None:
        cache = self._cache

        def load(key: Key) -> bool:
            is_slow = key in cache.seen and fresh.must_look_up(cache.seen[key])
            cache.copy_to(fresh, key)
            return is_slow

        await _in_steps(fresh, list(cache.seen), load)
        budget = PassBudget(clock.cpu, _WHILE_PARKING)
        for _ in range(_MAX_PASSES if cache.waiting else 0):
            began = clock.monotonic()
            self._plan_with(fresh, clock.now(), budget)
            await _rest_after(began)
            if not budget.unreached:
                break
        if cache.engine is not kept:  # new settings, or a step of the clock, have rebuilt it meanwhile
            return
        if parts := kept.verify(clock.now(), fresh):
            metrics.REPAIRS.labels("ledger").inc()
            log.error("repaired the ledger", parts=",".join(parts))
            self._replace(fresh)
        elif cache.waiting:
            self._to_compare = kept, fresh
            await self._next_pass()

    async def _refresh_reasons(self) -> None:
        """Has the passes look at the parked gangs again, a few at a time, for the numbers in their messages."""
        cache, gangs = self._cache, list(self._cache.engine.waiting_gangs)
        size = max(_WAITING_IN_A_STEP, len(gangs) // _MAX_PASSES)
        for start in range(0, len(gangs), size):
            cache.engine.reconsider(gangs[start : start + size])
            await self._next_pass()
            await asyncio.sleep(_BETWEEN_REASONS_SECONDS)

    async def _next_pass(self) -> None:
        self._passed.clear()
        self._cache.changed.set()
        await self._passed.wait()


async def _empty(engine: Engine) -> None:
    """Frees an engine's objects bit by bit. It has reference cycles, so the collector would free them all at once."""

    def remove(item: ClusterObject) -> bool:
        return engine.remove(type(item), item.key) and engine.must_look_up(item)

    engine.forget_passes()
    await _in_steps(engine, list(engine.objects())[::-1], remove)


async def _in_steps(engine: Engine, items: Sequence[T], change: Callable[[T], bool]) -> None:
    """Changes an engine by each item. `change` tells whether that may have left much work, which is then timed."""
    began = clock.monotonic()
    for done, item in enumerate(items, 1):
        if change(item):
            engine.refresh()
        if done % _OBJECTS_IN_A_STEP == 0 or done == len(items) or clock.monotonic() - began > _STEP_SECONDS:
            engine.advance(clock.now())
            await _rest_after(began)
            began = clock.monotonic()


async def _rest_after(began: float) -> None:
    """Keeps the work to a third of the loop's time."""
    await asyncio.sleep(2 * (clock.monotonic() - began))
