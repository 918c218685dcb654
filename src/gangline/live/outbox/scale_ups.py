"""Carries out a plan's requests for nodes, and brings the autoscaler's answers back to the gangs that they concern."""

import asyncio
import math
from collections.abc import Callable

from msgspec.structs import replace

from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.kinds import POD
from gangline.formats.kubernetes.scale_ups import CONDITION, condition_of
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.autoscalers import GRANTS, REFUSALS, Answers
from gangline.live.cache import Cache, WaitingPod
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.outbox.node_marks import NodeMarks
from gangline.live.outbox.placeholders import PlaceholderWriter
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.outbox.status_writer import StatusWriter, Target
from gangline.model.plans import NodeRequest, Plan
from gangline.model.scale_ups import ScaleUp

_REFUSALS_LAST = 600  # both autoscalers repeat one sooner than this
_GRANT_FOLLOWS_SECONDS = 2  # Karpenter reports the pods that it refuses before those for which it adds nodes


class ScaleUps:
    """Keeps the placeholders, the marks on nodes, and the condition that records each gang's `ScaleUp`."""

    def __init__(self, api: Api, cache: Cache, lease: str, limiter: RateLimiter) -> None:
        self._api, self._cache = api, cache
        self._placeholders = PlaceholderWriter(api, cache.signs, lease, limiter, self._ask_by_its_own_pods)
        self._marks = NodeMarks(api, cache.signs, lease, limiter)
        self._conditions = StatusWriter(limiter, self._write, "cannot record a request for nodes", "pod")
        self._carried: dict[WaitingPod, object] = {}  # the pods that we have written to, with each one's condition
        self._requests: tuple[NodeRequest, ...] | None = None
        self._refused: dict[str, float] = {}  # by UID: when the autoscaler last refused each of our own pods
        self._refusals = asyncio.Queue[tuple[float, wire.Metadata, float]]()  # each begins with when it counts
        self._grows, self._has_stopped = asyncio.Event(), False
        self._has_news = asyncio.Event()

    def submit(self, plan: Plan) -> None:
        if self._has_stopped:
            return
        if self._cache.engine.settings.cluster_grows:
            self._grows.set()
        self._marks.want(plan.held_nodes)
        if plan.node_requests is not self._requests:
            self._requests = plan.node_requests
            self._placeholders.want(plan.node_requests)
            for request in plan.node_requests:
                if request.scale_up != request.pod.scale_up:
                    self._record(request.pod.key, request.scale_up)
                    _log(request)

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in (self._placeholders, self._marks, self._conditions):
                tasks.create_task(part.deliver())
            tasks.create_task(self._pass_conditions_on())
            await self._grows.wait()
            tasks.create_task(Answers(self._api, GRANTS, self._heard_a_grant).listen())
            tasks.create_task(Answers(self._api, REFUSALS, self._heard_a_refusal).listen())
            while True:
                due, pod, time = await self._refusals.get()
                await asyncio.sleep(due - clock.monotonic())
                self._note_a_refusal(pod, time)

    async def finish(self) -> None:
        """Removes the placeholders and the marks, since no leader may follow. One that does makes them again."""
        self._has_stopped = True
        for remove in (self._placeholders.delete_all, self._marks.remove_all):
            try:
                await remove()
            except ApiError as error:
                log.warning("leaving placeholders or marks on nodes behind", problem=str(error))

    def _record(self, key: str, scale_up: ScaleUp | None) -> None:
        if waiting := self._cache.waiting.get(key):
            self._cache.want_scale_up(waiting, scale_up)
            self._carried[waiting] = condition_of(scale_up) if scale_up else {"type": CONDITION, "$patch": "delete"}
            self._has_news.set()

    async def _pass_conditions_on(self) -> None:
        """Hands them to the writer in bursts, and forgets the pods that wait no more."""
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            self._carried = {pod: each for pod, each in self._carried.items() if self._cache.is_current(pod)}
            self._conditions.want({Target(each.pod.key, each.pod.uid): it for each, it in self._carried.items()})
            await asyncio.sleep(1)

    async def _write(self, pod: Target, condition: object) -> None:
        if (waiting := self._cache.waiting.get(pod.key)) and waiting.pod.uid == pod.uid:
            patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
            await self._api.patch(f"{POD.path_of(pod.key)}/status", patch)

    def _amend(self, request: NodeRequest, change: Callable[[ScaleUp], ScaleUp]) -> None:
        """Changes what a request's pod carries, unless the gang has moved on since the request was made."""
        waiting = self._cache.waiting.get(request.pod.key)
        was = waiting.as_planned().scale_up if waiting else None
        if was and request.scale_up and _attempt(was) == _attempt(request.scale_up) and change(was) != was:
            self._record(request.pod.key, change(was))

    def _ask_by_its_own_pods(self, request: NodeRequest) -> None:
        """Without placeholders, a gang whose pods are hidden would ask for nothing."""
        if request.scale_up and request.scale_up.key:
            self._amend(request, lambda was: replace(was, key="", domain="", is_last=True))

    def _heard_a_grant(self, pod: wire.Metadata, time: float) -> None:
        request, waiting = self._placeholders.request_behind(pod), self._cache.waiting.get(pod.key)
        member = request.pod if request else waiting.pod if waiting and waiting.pod.uid == pod.uid else None
        planned = self._cache.engine.pods.get(member.key) if member else None
        gang = self._cache.engine.waiting_gangs.get(planned.membership.gang) if planned else None
        for carrier in gang.schedulable if gang and gang.scale_up and not gang.scale_up.is_granted else ():
            if (was := carrier.scale_up) and time > was.since - 1 and not was.is_paused:
                self._record(carrier.key, replace(was, is_granted=True))

    def _heard_a_refusal(self, pod: wire.Metadata, time: float) -> None:
        if pod.key in self._cache.waiting or pod.key in self._cache.signs.placeholders:
            self._refusals.put_nowait((clock.monotonic() + _GRANT_FOLLOWS_SECONDS, pod, time))

    def _note_a_refusal(self, pod: wire.Metadata, time: float) -> None:
        now, waiting = clock.now(), self._cache.waiting.get(pod.key)
        if time < now - _REFUSALS_LAST or not self._cache.engine.settings.cluster_grows:
            return
        if request := self._placeholders.request_behind(pod):
            self._amend(request, lambda was: replace(was, is_declined=True))
        elif waiting and waiting.pod.uid == pod.uid and not waiting.assumed_on:
            if len(self._refused) > 2 * len(self._cache.waiting):
                self._refused = {uid: at for uid, at in self._refused.items() if at >= now - _REFUSALS_LAST}
            self._refused[pod.uid] = time
            self._heard_of_a_member(pod.key)

    def _heard_of_a_member(self, key: str) -> None:
        """A gang is declined once so many of its pods are that the rest could not make its minimum."""
        engine = self._cache.engine
        gang = engine.waiting_gangs.get(engine.pods[key].membership.gang)
        if gang is None or not (members := [pod for pod in gang.schedulable if not pod.is_placeholder]):
            return
        was = gang.scale_up or ScaleUp(math.floor(clock.now()))
        since = was.since if gang.scale_up else -math.inf
        if not (was.is_declined or was.is_paused or was.key):
            refused = sum(self._refused.get(pod.uid, -math.inf) > since - 1 for pod in members)
            if refused > len(gang.schedulable) - gang.missing.total:
                carrier = next((pod for pod in members if pod.scale_up), members[0])
                self._record(carrier.key, replace(was, is_declined=True))


def _attempt(scale_up: ScaleUp) -> ScaleUp:
    """It less what the autoscaler has answered."""
    return replace(scale_up, is_declined=False, is_granted=False)


def _log(request: NodeRequest) -> None:
    gang, scale_up = str(request.pod.membership.gang), request.scale_up
    if scale_up and scale_up.is_paused:
        log.info("stopped asking for nodes", gang=gang, pauses=scale_up.pauses)
    elif scale_up and request.placeholders:
        count = sum(each.count for each in request.placeholders)
        log.info("asking for nodes", gang=gang, placeholders=count, domain=scale_up.domain or "any")
