"""Settles a gang's claims before any of its pods binds.

Its pods hold their room meanwhile, and are nominated so that a restart finds it held. Once every claim is bound the
gang is planned again, which checks its nodes against the volumes that it really got.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import msgspec

from gangline.engine.state.view import Mark
from gangline.formats.kinds import CLAIM, VOLUME
from gangline.formats.volumes import SELECTED_NODE
from gangline.live.api import Api, ApiError, growing_delays
from gangline.live.logs import log
from gangline.live.mirror import Key, Mirror, WaitingPod
from gangline.live.outbox.setbacks import Problems, Setbacks
from gangline.live.outbox.statuses import WAITING_FOR_VOLUMES, Statuses
from gangline.live.outbox.trials import Trials
from gangline.model.plans import Placement, Plan, VolumeChoice
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import ClaimTrouble
from gangline.model.volumes import Volume, VolumeClaim

_IN_FLIGHT = 16
_WRITE_SECONDS = 30
_ECHO_SECONDS = 10  # by then the watch has shown our write, or something has undone it
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 1


@dataclass(slots=True, eq=False)
class _Settlement:
    gang: GangId
    seats: dict[WaitingPod, str] = field(default_factory=dict)
    choices: dict[Key, tuple[WaitingPod, VolumeChoice]] = field(default_factory=dict)  # by the object to write
    unwritten: list[Key] = field(default_factory=list)
    marks: set[Mark] = field(default_factory=set)  # of its pods
    awaited: set["_Settlement"] = field(default_factory=set)  # if it has no claims of its own to settle
    task: asyncio.Task[None] | None = None


class Volumes:
    def __init__(self, api: Api, mirror: Mirror, statuses: Statuses, trials: Trials, setbacks: Setbacks) -> None:
        self._api, self._mirror, self._statuses, self._trials, self._setbacks = api, mirror, statuses, trials, setbacks
        self._settlements: dict[GangId, _Settlement] = {}
        self._new: asyncio.Queue[_Settlement] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)

    def submit(self, plan: Plan, may_begin: bool) -> list[Placement]:
        """Returns the binds that need not wait."""
        ledger, by_gang = self._mirror.ledger, dict[GangId, list[Placement]]()
        resolved, choices = ledger.storage.resolved, {choice.claim.key: choice for choice in plan.volumes}
        for bind in plan.binds if resolved else ():
            by_gang.setdefault(bind.pod.membership.gang, []).append(bind)
        held = set()
        for gang, binds in by_gang.items():
            is_unsettled = any(bind.pod.key in resolved and resolved[bind.pod.key].unbound for bind in binds)
            awaited = set() if is_unsettled else self._company_of(binds)
            if is_unsettled or awaited or gang in self._settlements:  # a spare must not overtake its minimum
                held.add(gang)
                for bind in binds if may_begin else ():
                    self._join(bind, [choices.pop(m.claim) for m in bind.pod.mounts if m.claim in choices], awaited)
        for gang in plan.in_the_way & self._settlements.keys():
            self._end(self._settlements[gang])  # as a nominee, it can be displaced
        return [bind for bind in plan.binds if bind.pod.membership.gang not in held]

    def pods(self) -> Iterator[Pod]:
        return (waiting.pod for settlement in self._settlements.values() for waiting in settlement.seats)

    def _company_of(self, binds: list[Placement]) -> set["_Settlement"]:
        """The settlements whose pods these must be near. Those may yet end up elsewhere."""
        wanted = {mark for b in binds if b.pod.needs.affinity for mark in self._mirror.ledger.shape_of(b.pod).relies_on}
        found = (settlement for settlement in self._settlements.values() if wanted and wanted & settlement.marks)
        return {awaited for settlement in found for awaited in settlement.awaited or [settlement]}

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                settlement = await self._new.get()
                if self._settlements.get(settlement.gang) is settlement:
                    settlement.task = tasks.create_task(self._settle(settlement))

    def _join(self, bind: Placement, choices: Iterable[VolumeChoice], awaited: set[_Settlement]) -> None:
        gang, waiting = bind.pod.membership.gang, self._mirror.waiting[bind.pod.key]
        if gang not in self._settlements:
            self._settlements[gang] = _Settlement(gang)
            self._new.put_nowait(self._settlements[gang])
        settlement = self._settlements[gang]
        settlement.seats[waiting] = bind.node
        settlement.marks |= self._mirror.ledger.shape_of(bind.pod).footprint.marks
        settlement.awaited |= awaited - {settlement} if len(settlement.seats) == 1 else set()
        self._mirror.assume(waiting, bind.node)
        for choice in choices:
            key: Key = (Volume, choice.volume.key) if choice.volume else (VolumeClaim, choice.claim.key)
            settlement.choices[key] = waiting, choice
            settlement.unwritten.append(key)
            promise = {"claim": choice.claim.key} if choice.volume else {"selected_node": choice.node}
            self._mirror.pledge(key, promise)

    async def _settle(self, settlement: _Settlement) -> None:
        mirror, seats = self._mirror, settlement.seats
        problems, cause = await self._trials.problems(dict(seats)), "refused"
        if not problems:
            log.info("settling volumes", gang=str(settlement.gang), pods=len(seats), claims=len(settlement.choices))
            problems, cause = await self._see_through(settlement), "volumes"
        settlement.task = None
        self._end(settlement)
        if problems := {waiting: problem for waiting, problem in problems.items() if mirror.is_current(waiting)}:
            self._setbacks.impose(settlement.gang, seats, problems, cause, is_trial=cause == "refused")

    async def _see_through(self, settlement: _Settlement) -> Problems:
        """Ends with no problem, too, when the gang must be planned again because a member or a node has gone."""
        mirror, started, poll = self._mirror, time.monotonic(), _FIRST_POLL_SECONDS
        reported: set[WaitingPod] = set()
        while all(mirror.is_current(pod) and mirror.ledger.nodes.get(node) for pod, node in settlement.seats.items()):
            for waiting in settlement.seats.keys() - reported:
                words = "room is held for it while the claims of its gang, or of pods that it must be near, are bound"
                self._statuses.report(waiting, WAITING_FOR_VOLUMES, words, settlement.seats[waiting])
                reported.add(waiting)
            if problems := await self._write_all(settlement):
                return problems
            is_late = time.monotonic() - started > mirror.ledger.settings.volume_timeout
            mirror.ledger.refresh()
            states = {waiting: self._state(waiting, node, is_late) for waiting, node in settlement.seats.items()}
            is_alone = all(self._settlements.get(other.gang) is not other for other in settlement.awaited)
            if any(states.values()) or (is_alone and all(state is None for state in states.values())):
                return {waiting: problem for waiting, problem in states.items() if problem}
            await asyncio.sleep(poll := min(poll * 1.2, _MAX_POLL_SECONDS))
        return {}

    def _state(self, waiting: WaitingPod, node: str, is_late: bool) -> str | None:
        """None once its claims are bound, empty while they are on their way, and else what has gone wrong."""
        found = self._mirror.ledger.storage.resolved.get(waiting.pod.key)
        if found is None or not (found.blocked or found.unbound) or not self._mirror.is_current(waiting):
            return None
        claim = found.blocked.claim if found.blocked else (found.open_claims or [found.unbound[0][0]])[0].key
        if found.blocked and found.blocked.trouble in (ClaimTrouble.MISSING, ClaimTrouble.DELETED):
            return f"claim {claim} was deleted while it was being bound"
        if not is_late and not found.open_claims:
            return ""
        self._mirror.kubelets.blame(node, object(), time.time())
        return f"claim {claim} {'was not bound in time' if is_late else 'could not be provisioned or bound'} for {node}"

    def _end(self, settlement: _Settlement) -> None:
        del self._settlements[settlement.gang]
        if settlement.task:
            settlement.task.cancel()
        for key in settlement.choices:
            self._mirror.pledge(key, {})
        for waiting in settlement.seats:
            self._mirror.restore(waiting)

    async def _write_all(self, settlement: _Settlement) -> Problems:
        keys, settlement.unwritten = settlement.unwritten, []
        errors = await asyncio.gather(*(self._write(settlement.choices[key][1]) for key in keys))
        if keys:
            asyncio.get_running_loop().call_later(_ECHO_SECONDS, self._trust_the_watch, settlement, keys)
        return {settlement.choices[key][0]: error for key, error in zip(keys, errors, strict=True) if error}

    def _trust_the_watch(self, settlement: _Settlement, keys: list[Key]) -> None:
        for key in keys if self._settlements.get(settlement.gang) is settlement else ():
            self._mirror.pledge(key, {})

    async def _write(self, choice: VolumeChoice) -> str:
        """Returns the problem, if any. The write carries the version that was read, so it cannot take what is taken."""
        path = VOLUME.path_of(choice.volume.key) if choice.volume else CLAIM.path_of(choice.claim.key)
        delays, deadline = growing_delays(), time.monotonic() + _WRITE_SECONDS
        while True:
            try:
                async with self._slots:
                    stored = msgspec.json.decode(await self._api.get(path))
                    problem = _promise(stored, choice) if choice.volume else _select_node(stored, choice)
                    if not problem:
                        await self._api.put(path, stored)
                    return problem
            except ApiError as error:
                if not (error.is_transient or error.status == HTTPStatus.CONFLICT) or time.monotonic() > deadline:
                    return f"cannot settle claim {choice.claim.key}: {error}"
            await asyncio.sleep(next(delays))


def _promise(volume: dict[str, Any], choice: VolumeChoice) -> str:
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
