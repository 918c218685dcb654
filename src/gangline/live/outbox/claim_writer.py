"""Allocates and reserves a gang's resource claims before its first bind, and releases those of gangs that do not start.

The API server lets one device into two claims. So a choice counts as written from when it is planned, until the watch
shows it or it is sure never to arrive, and a write that has been sent is seen through even if its gang is withdrawn.
Nothing here is needed after a crash: a claim that is reserved for an unbound pod is either bound or released.
"""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from gangline.formats.errors import InputError
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import Backoff
from gangline.live.cache import Cache, WaitingPod
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.outbox.bind_backoff import Problems
from gangline.live.outbox.claim_requests import ClaimRequests
from gangline.live.outbox.statuses import WAITING_FOR_DEVICES, Statuses
from gangline.live.outbox.tenants import Slots
from gangline.live.retries import Retry
from gangline.model.devices import ResourceClaim
from gangline.model.plans import ClaimChoice, Plan
from gangline.model.pods import Pod

T = TypeVar("T")

_IN_FLIGHT_FOR_A_TENANT, _IN_FLIGHT = 32, 48
_MAX_CONFLICTS = 8
_WATCH_LAG_SECONDS = 10
_RELEASE_AGAIN_SECONDS = 5
_BINDING_SECONDS = 600  # for binding conditions, as in kube-scheduler
_POLL_BACKOFF = Backoff(0.06, 1, factor=1.2)


@dataclass(slots=True, eq=False)
class ClaimWrite:
    """One claim's choices, for the pods of one gang."""

    choices: list[ClaimChoice]
    waiting: WaitingPod  # the first of those
    is_sent: bool = False
    is_withdrawn: bool = False

    @property
    def key(self) -> str:
        return self.choices[0].claim.key


class ClaimWriter:
    """Writes claims for the binder, and releases those that a plan leaves stranded."""

    def __init__(self, api: Api, cache: Cache, statuses: Statuses) -> None:
        self._cache, self._statuses, self._requests = cache, statuses, ClaimRequests(api, cache)
        self._slots = Slots(_IN_FLIGHT, _IN_FLIGHT_FOR_A_TENANT)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unseen: dict[ClaimWrite, float] = {}  # when each was written, until the watch is known to show it
        self._releasing: set[str] = set()
        self._failure: asyncio.Future[None] | None = None

    def assume(self, choices: Iterable[ClaimChoice]) -> list[ClaimWrite]:
        """Counts one gang's choices as written. Each of the results must be given to `write` or to `withdraw`."""
        writes: dict[str, ClaimWrite] = {}
        for choice in choices:
            writes.setdefault(choice.claim.key, ClaimWrite([], self._cache.waiting[choice.pod])).choices.append(choice)
        for write in writes.values():
            self._cache.assume_claim(write.choices)
        return list(writes.values())

    def withdraw(self, writes: Iterable[ClaimWrite]) -> None:
        for write in writes:
            write.is_withdrawn = True
            if not write.is_sent:
                self._cache.forget_claim(write.choices)

    async def write(self, writes: Sequence[ClaimWrite]) -> Problems:
        """Writes a gang's claims, and waits until their devices are ready. Cancelling it stops no request."""
        problems = await asyncio.gather(*(asyncio.shield(self._start(self._write(each, writes))) for each in writes))
        if any(problems):
            return {each.waiting: problem for each, problem in zip(writes, problems, strict=True) if problem}
        polls = _POLL_BACKOFF.delays()
        while not (found := self.flaws(writes)) and (unready := [x for x in writes if self._awaits_conditions(x)]):
            if not all(self._cache.is_current(each.waiting) for each in writes):
                break  # the binder plans the gang again
            for each in unready:
                words = f"room is held for it while the devices of claim {each.key} are made ready"
                self._statuses.report(each.waiting, WAITING_FOR_DEVICES, words, each.choices[0].node)
            await asyncio.sleep(next(polls))
        return found

    def flaws(self, writes: Iterable[ClaimWrite]) -> Problems:
        """Why some of these claims' devices can no longer be used. Those that a pod already runs on are left alone."""
        flaws = ((each, self._flaw_after(each)) for each in writes)
        return {each.waiting: f"claim {each.key} must be allocated again: {flaw}" for each, flaw in flaws if flaw}

    def are_unready(self, writes: Iterable[ClaimWrite]) -> bool:
        return any(map(self._awaits_conditions, writes))

    def release_stranded(self, plan: Plan) -> None:
        """Call it once the plan's binds are assumed.

        A claim is released only after the watch has shown it allocated, and planned again only after that has shown it
        released. So a late event of one allocation is never taken for that of the next.
        """
        cache = self._cache
        idle = (each for each in cache.engine.idle_claims() if each[0].key not in self._releasing)
        stranded = [each for each in idle if not cache.has_assumed_choices(each[0].key)]
        if not stranded:
            return
        bound, nominated = ({each.pod.key for each in theirs} for theirs in (plan.binds, plan.nominations))
        for claim, pods in stranded:
            if any(pod.key in bound or pod.membership.gang in plan.skipped.left_out for pod in pods):
                continue
            if self._is_stranded(claim) and (claim.reserved_for or self._is_out_of_reach(pods, nominated)):
                self._releasing.add(claim.key)
                self._start(self._release(claim.key))

    async def deliver(self) -> None:
        """Keeps the requests going, until it is cancelled."""
        self._failure = asyncio.get_running_loop().create_future()
        try:
            while True:
                await asyncio.wait([self._failure], timeout=_WATCH_LAG_SECONDS)
                if self._failure.done():
                    self._failure.result()
                await self._check_the_unseen()
        finally:
            for task in self._tasks:
                task.cancel()

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def end(task: asyncio.Task[T]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()) and self._failure and not self._failure.done():
                self._failure.set_exception(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(end)
        return task

    def _lock_for(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    async def _write(self, write: ClaimWrite, of_its_gang: Sequence[ClaimWrite]) -> str:
        async with self._lock_for(write.key), self._slots.of(write.waiting.tenant):
            if write.is_withdrawn:
                return ""
            if not write.choices[0].allocation:
                problem = f"the search for the devices of claim {write.key} gave up"
            elif write.choices[0].is_new and not self._cache.sees_claims:
                problem = "resource claims are not being watched, so no device is known to be free"
            elif write.choices[0].is_new and (flaw := self._flaw_in(write.key)):
                problem = f"claim {write.key} must be planned again: {flaw}"
            else:
                write.is_sent = True
                problem = await self._see_through(write)
            # An earlier attempt, whose answer was lost, may have been carried out.
            if problem and not (write.is_sent and await self._may_be_written(write)):
                self._cache.forget_claim(write.choices)
            else:
                self._unseen[write] = clock.monotonic()
        if problem:
            self.withdraw(of_its_gang)  # so that no more is written than must be released
        return problem

    async def _see_through(self, write: ClaimWrite) -> str:
        """A request with no answer may yet be carried out, so it is repeated until the server has judged one."""
        once_judged = partial(Retry().call, partial(self._requests.write, write.choices))
        try:
            return await Retry(attempts=_MAX_CONFLICTS, on=_is_a_conflict).call(once_judged)
        except (ApiError, InputError) as error:
            return f"cannot allocate claim {write.key}: {error}"

    async def _check_the_unseen(self) -> None:
        """A new list can skip the state that we wrote. Only the claim itself then tells that it is over."""
        is_assumed = self._cache.is_claim_assumed
        self._unseen = {each: since for each, since in self._unseen.items() if any(map(is_assumed, each.choices))}
        for write in [x for x, since in self._unseen.items() if clock.monotonic() - since > _WATCH_LAG_SECONDS]:
            if not await self._may_be_written(write):
                self._cache.forget_claim(write.choices)

    async def _may_be_written(self, write: ClaimWrite) -> bool:
        try:
            found = await self._requests.read(write.key)
        except (ApiError, InputError):
            return True
        return found is not None and any(each.consumer in found[0].reserved_for for each in write.choices)

    def _flaw_after(self, write: ClaimWrite) -> str:
        """The server would bind a pod whose claim somebody has cleared since we wrote it."""
        claim = self._cache.engine.resource_claim(write.key)
        reserved = set(claim.reserved_for if claim and claim.allocation else ())
        if any(each.consumer not in reserved and each.pod in self._cache.waiting for each in write.choices):
            return "it is no longer reserved for the pod"
        return self._flaw_in(write.key) if self._is_for_waiting_pods(write.key) else ""

    def _flaw_in(self, key: str) -> str:
        claim = self._cache.engine.resource_claim(key)
        if claim is None or claim.allocation is None:
            return ""
        for each in claim.allocation.devices:
            if failed := [name for name in each.failure_conditions if (each.device, name) in claim.conditions]:
                return f"the driver reports {failed[0]} for the device {each.device}"
        if not claim.is_ready and clock.now() > (claim.allocation.time or clock.now()) + _BINDING_SECONDS:
            return f"its devices were not ready after {_BINDING_SECONDS} seconds"
        return self._cache.engine.flaw_in_claim(key)

    def _awaits_conditions(self, write: ClaimWrite) -> bool:
        claim = self._cache.engine.resource_claim(write.key)
        return claim is not None and not claim.is_ready

    def _is_for_waiting_pods(self, key: str) -> bool:
        claim = self._cache.engine.resource_claim(key)
        return claim is not None and all(self._waiting_for(claim))

    def _waiting_for(self, claim: ResourceClaim) -> list[WaitingPod | None]:
        """For each of a claim's consumers, our pod if it is one that the watch shows unbound."""
        namespace, waiting = claim.key.partition("/")[0], self._cache.waiting
        pods = ((each, waiting.get(f"{namespace}/{each.name}")) for each in claim.reserved_for)
        return [pod if pod and (x.resource, x.uid) == ("pods", pod.pod.uid) else None for x, pod in pods]

    def _is_stranded(self, claim: ResourceClaim) -> bool:
        """Whether it is reserved only for pods that we alone could bind, and are not binding."""
        return all(each and not each.assumed_on for each in self._waiting_for(claim))

    def _is_out_of_reach(self, pods: list[Pod], nominated: set[str]) -> bool:
        """Somebody may have meant a claim to be allocated with no reservation. It goes only if no node is open."""
        engine = self._cache.engine
        if not all(engine.is_ours(pod) and not pod.gates and pod.key not in nominated for pod in pods):
            return False
        return not any(nodes for _, nodes in engine.feasible_nodes(engine.pods[pod.key] for pod in pods))

    async def _release(self, key: str) -> None:
        async with self._lock_for(key):
            try:
                release = partial(self._requests.release, key, self._is_stranded)
                if await Retry(on=lambda error: error.is_transient or _is_a_conflict(error)).call(release):
                    log.info("released a claim whose pods cannot start", claim=key)
                delay = 1
            except (ApiError, InputError) as error:
                log.warning("cannot release a claim", claim=key, problem=str(error))
                delay = _RELEASE_AGAIN_SECONDS
        await asyncio.sleep(delay)  # for the watch to catch up
        self._releasing.remove(key)
        self._cache.changed.set()


def _is_a_conflict(error: ApiError) -> bool:
    return error.status == HTTPStatus.CONFLICT
