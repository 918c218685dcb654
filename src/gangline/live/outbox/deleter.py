"""Removes one gang's victims, so that their job neither ends nor counts a failure.

1. Every one is detached from its controller, as its row in the table of workloads says. None is deleted before all are,
   since the others may crash when the first goes.
2. If that is the last of the job, its owner is suspended or restarted, where the row says so.
3. They are deleted.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from gangline.formats.kubernetes.kinds import pod_path
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.errors import ApiError, error_of
from gangline.live.logs import log
from gangline.live.outbox.marks import Marks
from gangline.live.outbox.restarts import restart
from gangline.live.outbox.suspensions import Suspensions
from gangline.live.outbox.tenants import Slots
from gangline.live.owners import Metadata, Owner, Reference
from gangline.live.retries import Retry
from gangline.live.slices import gather_in_slices
from gangline.model.plans import Eviction
from gangline.model.pods import Pod

T = TypeVar("T")

_UNTIL_JUDGED = Retry(attempts=5)  # about two seconds in all
_UNTIL_CURRENT = Retry(attempts=5, on=lambda error: error.is_transient or error.status == HTTPStatus.CONFLICT)
_OPERATOR_SECONDS = 10
_POLL_SECONDS = 0.25


@dataclass(slots=True)
class Victim:
    """An eviction, with what carrying it out needs."""

    eviction: Eviction
    owners: list[Owner]
    ends_job: bool  # its gang has a minimum and has not finished, so that its job cannot go on without the gang
    tenant: str = ""  # the preemptor's
    metadata: Metadata = field(default_factory=Metadata)  # as it was when the pod was marked

    @property
    def pod(self) -> Pod:
        return self.eviction.pod

    def told(self) -> list[Reference]:
        """The objects that get its event, and will outlast it."""
        above = [each for owner in self.owners for each in (owner.reference, *owner.controllers)]
        named = above or self.metadata.controllers
        return list(dict.fromkeys(Reference(each.api_version, each.kind, each.name, each.uid) for each in named))


class Deleter:
    """The requests of an eviction that concern its victims."""

    def __init__(self, api: Api, cache: Cache, slots: Slots, on_refusal: Callable[[Pod], object]) -> None:
        self._api, self._cache, self._slots, self._on_refusal = api, cache, slots, on_refusal
        self.marks, self.suspensions = Marks(api, cache), Suspensions(api, cache)
        self.stopping = False
        self.not_begun: set[str] = set()  # victims that count as terminating, but may yet be spared

    def victim(self, eviction: Eviction) -> Victim:
        """Call it before the pod is assumed to be deleted."""
        self.not_begun.add(eviction.pod.key)
        gang = self._cache.engine.gangs.get(eviction.pod.membership.gang)
        ends_job = bool(gang and gang.min_running.total and not gang.is_finished)
        return Victim(eviction, self._cache.owners.owners_of(eviction.pod), ends_job)

    async def mark(self, victim: Victim) -> None:
        victim.metadata = await self._send(victim, lambda: self.marks.add(victim.eviction))

    async def rehearse(self, victims: Sequence[Victim]) -> list[tuple[Pod, ApiError]]:
        """Tries every further write as a dry run, and returns the failures."""

        async def try_pod(victim: Victim) -> None:
            await self._detach(victim, dry_run=True)
            await self._send_delete(victim, dry_run=True)

        tries: list[tuple[Pod, Callable[[], Awaitable[object]]]] = [(v.pod, partial(try_pod, v)) for v in victims]
        for owner, victim in self._going_whole(victims):
            step = self._restart if owner.restart else self._suspend
            tries.append((victim.pod, partial(step, owner, victim, dry_run=True)))
        errors = await gather_in_slices(error_of(request()) for _, request in tries)
        return [(pod, error) for (pod, _), error in zip(tries, errors, strict=True) if error]

    async def remove(self, victims: Sequence[Victim]) -> list[Victim] | None:
        """Returns those that were deleted, or None if none may be."""
        victims = [victim for victim in victims if self._cache.is_assumed_deleted(victim.pod)]
        going = self._going_whole(victims)
        with self.marks.kept_on(v.pod for v in victims), self.suspensions.kept_on(owner for owner, _ in going):
            errors = await gather_in_slices(error_of(self._detach(victim)) for victim in victims)
            for victim, error in zip(victims, errors, strict=True):
                if error and error.status != HTTPStatus.NOT_FOUND:
                    self.back_off(victim.pod, error)
                    return None
            for owner, victim in going:
                step = self._restart if owner.restart else partial(self._suspend_until_noticed, victims=victims)
                if error := await error_of(step(owner, victim)):
                    self.back_off(victim.pod, error)
                    return None
            deleted = await gather_in_slices(map(self._delete, victims))
        return [victim for victim, is_deleted in zip(victims, deleted, strict=True) if is_deleted]

    def back_off(self, pod: Pod, error: ApiError) -> None:
        self._on_refusal(pod)
        log.warning("cannot evict", pod=pod.key, problem=str(error))

    def _going_whole(self, victims: Sequence[Victim]) -> list[tuple[Owner, Victim]]:
        """The owners to suspend or restart, each with one of its victims: no pod of ours will run once these have gone.

        A restart is only for a job that has no pod left at all. A Spark driver that another scheduler has placed
        replaces its executors, and keeps its work.
        """
        cache, these = self._cache, {victim.pod.key for victim in victims}

        def stays(pod: Pod, owner: Owner) -> bool:
            is_begun = pod.key in these or pod.key not in self.not_begun
            is_going = pod.deleted is not None or (cache.is_assumed_deleted(pod) and is_begun)
            return pod.occupies and (bool(owner.restart) or cache.engine.is_ours(pod)) and not is_going

        owners = {o.key: (o, v) for v in victims if v.ends_job for o in v.owners if o.suspend or o.restart}
        return [(o, victim) for o, victim in owners.values() if not any(stays(pod, o) for pod in cache.pods_of(o))]

    async def _detach(self, victim: Victim, dry_run: bool = False) -> None:
        with _unless_it_is_full(victim.pod.key):
            await self._send(victim, lambda: self.marks.detach(victim.eviction, victim.metadata, dry_run))

    async def _restart(self, owner: Owner, victim: Victim, dry_run: bool = False) -> None:
        await self._send(victim, partial(restart, self._api, owner, dry_run), _UNTIL_CURRENT)

    async def _suspend(self, owner: Owner, victim: Victim, dry_run: bool = False) -> bool:
        suspend = partial(self.suspensions.suspend, owner, victim.pod.scheduler, dry_run)
        with _unless_it_is_full(owner.key):
            return await self._send(victim, suspend, _UNTIL_CURRENT)
        return False

    async def _suspend_until_noticed(self, owner: Owner, victim: Victim, victims: Sequence[Victim]) -> None:
        """Suspends the owner and, if its operator still sees the pods, gives it time to begin deleting them itself.

        Only that shows that it has noticed. Kueue resumes a job at once, which an operator can miss, so it is suspended
        again meanwhile. Any of the pods will do, since an operator may delete only the one that owns the rest.
        """
        pod = victim.pod
        deadline, is_hidden = clock.monotonic() + _OPERATOR_SECONDS, self._cache.owners.eviction_of(pod).remove_labels
        while await self._suspend(owner, victim) and not is_hidden:
            for _ in range(round(1 / _POLL_SECONDS)):
                await asyncio.sleep(_POLL_SECONDS)
                has_begun = not all(self._cache.is_assumed_deleted(each.pod) for each in victims)
                if has_begun or clock.monotonic() > deadline:
                    return

    async def _delete(self, victim: Victim) -> bool:
        """Whether it was evicted. Others are going already, so even a refusal is repeated until `stuckAfter`.

        It is deleted even if it has ended by now, or its operator has deleted it: a crash that the eviction caused must
        not be counted, and our delete may have the shorter grace period.
        """
        pod, cache = victim.pod, self._cache
        deadline = clock.monotonic() + cache.engine.settings.stuck_after

        async def delete_again() -> bool:
            if not cache.is_assumed_deleted(pod):
                return False
            if not ((marked := cache.marked.get(pod.key)) and marked.pod.evicted_by_us):
                await error_of(self.marks.add(victim.eviction))  # Kubernetes takes it off after two minutes
            await self._send_delete(victim)
            return True

        first_error = await error_of(self._send_delete(victim))
        if first_error is None or is_gone(first_error):
            return True
        retry = Retry(on=lambda error: not is_gone(error), until=lambda: self.stopping or clock.monotonic() > deadline)
        try:
            return await retry.resume(first_error, delete_again)
        except ApiError as error:
            if not is_gone(error):
                self.back_off(pod, error)
            return False

    async def _send_delete(self, victim: Victim, dry_run: bool = False) -> None:
        eviction, pod, options = victim.eviction, victim.pod, dict[str, object]()
        options["preconditions"] = {"uid": pod.uid}
        if dry_run:
            options["dryRun"] = ["All"]
        if eviction.grace is not None:  # with 0 the pod would vanish while its containers still hold their GPUs
            options["gracePeriodSeconds"] = max(math.floor(eviction.grace), 1)
        if propagation := self._cache.owners.eviction_of(pod).propagation_policy:
            options["propagationPolicy"] = propagation
        await self._send(victim, partial(self._api.delete, pod_path(pod), options))

    async def _send(self, victim: Victim, request: Callable[[], Awaitable[T]], retry: Retry = _UNTIL_JUDGED) -> T:
        async with self._slots.of(victim.tenant):
            return await retry.call(request)


@contextmanager
def _unless_it_is_full(key: str) -> Iterator[None]:
    """Lets the eviction go on if the object has no room for our annotation. Else filling it would protect any job."""
    try:
        yield
    except ApiError as error:
        if "metadata.annotations: Too long" not in str(error):
            raise
        log.warning("its annotations are full, so its job may count the eviction as a failure", object=key)


def is_gone(error: ApiError) -> bool:
    return error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT) or "metadata.uid" in str(error)
