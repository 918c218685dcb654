"""Binds a gang's PersistentVolumeClaims before any of its pods.

The pods are assumed onto their nodes meanwhile, and nominated so that a restart finds the room held. Once every claim
is bound the gang is planned again, which checks its nodes against the volumes that it really got.
"""

import asyncio
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import msgspec

from gangline.formats.kubernetes.kinds import CLAIM, VOLUME
from gangline.formats.kubernetes.volumes import SELECTED_NODE
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import Backoff
from gangline.live.cache import Cache, Key, WaitingPod
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.outbox.bind_backoff import BindBackoff, Problems
from gangline.live.outbox.dry_run_binds import DryRunBinds
from gangline.live.outbox.statuses import WAITING_FOR_VOLUMES, Statuses
from gangline.live.retries import Retry
from gangline.model.plans import Placement, Plan, VolumeChoice
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import ClaimTrouble
from gangline.model.volumes import Volume, VolumeClaim

_IN_FLIGHT = 16
_WRITE_SECONDS = 30
_WATCH_LAG_SECONDS = 10  # by then the watch has shown our write, or something has undone it
_POLL_BACKOFF = Backoff(0.06, 1, factor=1.2)


@dataclass(slots=True, eq=False)
class _VolumeBinding:
    """One gang that waits for claims to be bound: its own, or those of pods that it must be near."""

    gang: GangId
    targets: dict[WaitingPod, str] = field(default_factory=dict)
    choices: dict[Key, tuple[WaitingPod, VolumeChoice]] = field(default_factory=dict)  # by the object to write
    unwritten: list[Key] = field(default_factory=list)
    tags: set[Hashable] = field(default_factory=set)  # of its pods
    awaited: set["_VolumeBinding"] = field(default_factory=set)  # if it has no claims of its own to bind
    task: asyncio.Task[None] | None = None


class VolumeBinder:
    """Holds back the gangs that wait for volumes, and writes their claims and volumes."""

    def __init__(
        self, api: Api, cache: Cache, statuses: Statuses, dry_runs: DryRunBinds, bind_backoff: BindBackoff
    ) -> None:
        self._api, self._cache, self._statuses, self._dry_runs, self._bind_backoff = (
            api,
            cache,
            statuses,
            dry_runs,
            bind_backoff,
        )
        self._bindings: dict[GangId, _VolumeBinding] = {}
        self._new: asyncio.Queue[_VolumeBinding] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)

    def submit(self, plan: Plan, may_begin: bool) -> list[Placement]:
        """Starts binding the plan's volumes, and returns the binds that need not wait for any."""
        engine, by_gang = self._cache.engine, dict[GangId, list[Placement]]()
        resolved, choices = engine.claims, {choice.claim.key: choice for choice in plan.prebinds}
        if resolved:
            for bind in plan.binds:
                by_gang.setdefault(bind.pod.membership.gang, []).append(bind)
        held = set()
        for gang, binds in by_gang.items():
            has_unbound_claims = any(bind.pod.key in resolved and resolved[bind.pod.key].unbound for bind in binds)
            awaited = set() if has_unbound_claims else self._depended_on(binds)
            if has_unbound_claims or awaited or gang in self._bindings:  # elastic pods wait for the minimum
                held.add(gang)
                if not may_begin:
                    continue
                for bind in binds:
                    self._join(bind, [choices.pop(m.claim) for m in bind.pod.mounts if m.claim in choices], awaited)
        for gang in plan.in_the_way & self._bindings.keys():
            self._end(self._bindings[gang])  # as a nominee, it can be displaced
        return [bind for bind in plan.binds if bind.pod.membership.gang not in held]

    def pods(self) -> Iterator[Pod]:
        return (waiting.pod for binding in self._bindings.values() for waiting in binding.targets)

    def _depended_on(self, binds: list[Placement]) -> set["_VolumeBinding"]:
        """The volume bindings whose pods these must be near. Those pods may yet end up elsewhere."""
        wanted = {tag for b in binds if b.pod.spec.affinity for tag in self._cache.engine.relies_on(b.pod)}
        found = (binding for binding in self._bindings.values() if wanted and wanted & binding.tags)
        return {awaited for binding in found for awaited in binding.awaited or [binding]}

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                binding = await self._new.get()
                if self._bindings.get(binding.gang) is binding:
                    binding.task = tasks.create_task(self._bind_volumes(binding))

    def _join(self, bind: Placement, choices: Iterable[VolumeChoice], awaited: set[_VolumeBinding]) -> None:
        gang, waiting = bind.pod.membership.gang, self._cache.waiting[bind.pod.key]
        if gang not in self._bindings:
            self._bindings[gang] = _VolumeBinding(gang)
            self._new.put_nowait(self._bindings[gang])
        binding = self._bindings[gang]
        binding.targets[waiting] = bind.node
        binding.tags |= self._cache.engine.tags_of(bind.pod)
        binding.awaited |= awaited - {binding} if len(binding.targets) == 1 else set()
        self._cache.assume(waiting, bind.node)
        for choice in choices:
            key: Key = (Volume, choice.volume.key) if choice.volume else (VolumeClaim, choice.claim.key)
            binding.choices[key] = waiting, choice
            binding.unwritten.append(key)
            fields = {"claim": choice.claim.key} if choice.volume else {"selected_node": choice.node}
            self._cache.assume_fields(key, fields)

    async def _bind_volumes(self, binding: _VolumeBinding) -> None:
        cache, targets = self._cache, binding.targets
        problems, cause = await self._dry_runs.problems(dict(targets)), "refused"
        if not problems:
            log.info("settling volumes", gang=str(binding.gang), pods=len(targets), claims=len(binding.choices))
            problems, cause = await self._wait_until_bound(binding), "volumes"
        binding.task = None
        self._end(binding)
        if problems := {waiting: problem for waiting, problem in problems.items() if cache.is_current(waiting)}:
            self._bind_backoff.back_off(binding.gang, targets, problems, cause, is_dry_run=cause == "refused")

    async def _wait_until_bound(self, binding: _VolumeBinding) -> Problems:
        """Writes the gang's claims, waits until they are bound, and returns the problems.

        It also returns none if a member or a node has gone, since the gang must then be planned again.
        """
        cache, started, polls = self._cache, clock.monotonic(), _POLL_BACKOFF.delays()
        reported: set[WaitingPod] = set()
        while all(cache.is_current(pod) and cache.engine.node(node) for pod, node in binding.targets.items()):
            for waiting in binding.targets.keys() - reported:
                words = "room is held for it while the claims of its gang, or of pods that it must be near, are bound"
                self._statuses.report(waiting, WAITING_FOR_VOLUMES, words, binding.targets[waiting])
                reported.add(waiting)
            if problems := await self._write_all(binding):
                return problems
            is_late = clock.monotonic() - started > cache.engine.settings.volume_timeout
            states = {waiting: self._state(waiting, node, is_late) for waiting, node in binding.targets.items()}
            is_alone = all(self._bindings.get(other.gang) is not other for other in binding.awaited)
            if any(states.values()) or (is_alone and all(state is None for state in states.values())):
                return {waiting: problem for waiting, problem in states.items() if problem}
            await asyncio.sleep(next(polls))
        return {}

    def _state(self, waiting: WaitingPod, node: str, is_late: bool) -> str | None:
        """The state of the pod's claims: None if all are bound, empty while they are pending, and else the problem."""
        found = self._cache.engine.claims.get(waiting.pod.key)
        if found is None or not (found.blocked or found.unbound) or not self._cache.is_current(waiting):
            return None
        claim = found.blocked.claim if found.blocked else (found.open_claims or [found.unbound[0][0]])[0].key
        if found.blocked and found.blocked.trouble in (ClaimTrouble.MISSING, ClaimTrouble.DELETED):
            return f"claim {claim} was deleted while it was being bound"
        if not is_late and not found.open_claims:
            return ""
        self._cache.kubelets.record_failure(node, object(), clock.now())
        return f"claim {claim} {'was not bound in time' if is_late else 'could not be provisioned or bound'} for {node}"

    def _end(self, binding: _VolumeBinding) -> None:
        del self._bindings[binding.gang]
        if binding.task:
            binding.task.cancel()
        for key in binding.choices:
            self._cache.assume_fields(key, {})
        for waiting in binding.targets:
            self._cache.forget(waiting)

    async def _write_all(self, binding: _VolumeBinding) -> Problems:
        keys, binding.unwritten = binding.unwritten, []
        errors = await asyncio.gather(*(self._write(binding.choices[key][1]) for key in keys))
        if keys:
            asyncio.get_running_loop().call_later(_WATCH_LAG_SECONDS, self._forget_assumed_fields, binding, keys)
        return {binding.choices[key][0]: error for key, error in zip(keys, errors, strict=True) if error}

    def _forget_assumed_fields(self, binding: _VolumeBinding, keys: list[Key]) -> None:
        if self._bindings.get(binding.gang) is binding:
            for key in keys:
                self._cache.assume_fields(key, {})

    async def _write(self, choice: VolumeChoice) -> str:
        """Writes one choice of volume or node, and returns the problem, if any.

        The update carries the resource version that was read, so it cannot overwrite somebody else's choice.
        """
        path = VOLUME.path_of(choice.volume.key) if choice.volume else CLAIM.path_of(choice.claim.key)
        deadline = clock.monotonic() + _WRITE_SECONDS

        async def read_and_write() -> str:
            async with self._slots:
                stored = msgspec.json.decode(await self._api.get(path))
                problem = _set_claim_ref(stored, choice) if choice.volume else _select_node(stored, choice)
                if not problem:
                    await self._api.put(path, stored)
                return problem

        retry = Retry(
            on=lambda error: error.is_transient or error.status == HTTPStatus.CONFLICT,
            until=lambda: clock.monotonic() > deadline,
        )
        try:
            return await retry.call(read_and_write)
        except ApiError as error:
            return f"cannot settle claim {choice.claim.key}: {error}"


def _set_claim_ref(volume: dict[str, Any], choice: VolumeChoice) -> str:
    namespace, name = choice.claim.key.split("/")
    ours = {"apiVersion": "v1", "kind": CLAIM.name, "namespace": namespace, "name": name, "uid": choice.claim.uid}
    if volume["spec"].setdefault("claimRef", ours).get("uid") != choice.claim.uid:
        return f"volume {volume['metadata']['name']} was taken before claim {choice.claim.key} could have it"
    volume["metadata"].setdefault("annotations", {})["pv.kubernetes.io/bound-by-controller"] = "yes"
    return ""


def _select_node(claim: dict[str, Any], choice: VolumeChoice) -> str:
    node = claim["metadata"].setdefault("annotations", {}).setdefault(SELECTED_NODE, choice.node)
    is_ours = node == choice.node and claim["metadata"]["uid"] == choice.claim.uid
    return "" if is_ours else f"claim {choice.claim.key} has changed since it was planned"
