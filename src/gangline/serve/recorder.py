"""Hands the watched pods to a tracker, and its batches to the database."""

import asyncio
import math
from collections.abc import Iterable

from msgspec.structs import replace

from gangline.formats.kubernetes.kinds import POD
from gangline.history.database import DatabaseError
from gangline.history.records import Batch
from gangline.history.tracker import Sighting, Tracker
from gangline.history.writer import ReplacedError, Writer
from gangline.live import clock
from gangline.live.logs import RecurringWarning, log
from gangline.model.pods import GangId, Phase, Pod
from gangline.serve.watched import WatchedCluster

_TICK_SECONDS = 0.5
_HEARTBEAT_SECONDS = 10  # with no news; a crash leaves a gap that begins up to so long before it
_RETRY_SECONDS = 5
_CLAIM_SECONDS = 10
_SILENT_WRITER_SECONDS = 60
_REMOVAL_SECONDS = 3600
_LAST_WRITE_SECONDS = 10


class Recorder:
    """Records while it is the database's writer, and otherwise waits for that one to fall silent."""

    def __init__(self, cluster: WatchedCluster, writer: Writer) -> None:
        self._cluster, self._writer = cluster, writer
        self._tracker: Tracker | None = None
        self._new: dict[str, float] = {}  # the pods on nodes that the tracker has yet to see, and since when
        self._first_stops: dict[str, Pod] = {}  # those of them that have stopped, as they first showed it
        self._unsaved: Batch | None = None  # while the database is down, the tracker keeps what comes after it
        self._storing = asyncio.Lock()
        self._watched_until, self._is_in_a_gap = 0.0, False
        self._next_heartbeat = self._next_removal = -math.inf
        cluster.on_pod, cluster.before_pod_goes = self._on_pod, self._before_pod_goes
        cluster.before_pod_stops = self._before_pod_stops

    async def take_over(self, if_silent_for: float = 0) -> None:
        """Becomes the writer, and records what has changed since the last one. The cluster must have been read."""
        if taken := await asyncio.to_thread(self._writer.take_over, clock.now(), if_silent_for):
            (tracker, recorded_until), now = taken, clock.now()
            self._tracker, self._unsaved, self._new, self._watched_until = tracker, None, {}, now
            self._first_stops = {}
            pods = [item for item in self._cluster.seen.values() if isinstance(item, Pod)]
            if recorded_until is not None:
                tracker.note_gap(recorded_until, now)
                for uid in set(tracker.uids).difference(pod.uid for pod in pods):
                    tracker.remove(uid, None, now, last_seen=recorded_until)
            for pod in pods:
                self._on_pod(pod)
            log.info("recording")

    async def run(self) -> None:
        """Runs until it is cancelled, and then stores what is left."""
        warning = RecurringWarning("cannot record; what happens meanwhile is kept in memory")
        try:
            while True:
                try:
                    await self.tick()
                    warning.clear()
                except DatabaseError as error:
                    warning.report(str(error))
                    await self._watch_for(_RETRY_SECONDS)
                except ReplacedError:
                    log.warning("another process has taken over the recording")
                    self._tracker = None
                await asyncio.sleep(_TICK_SECONDS if self._tracker else _RETRY_SECONDS)
        finally:
            await self._finish()

    @property
    def _is_watching(self) -> bool:
        return POD.path not in self._cluster.out_of_sync

    async def tick(self) -> None:
        """One round of the work."""
        if self._tracker is None:
            if self._is_watching:
                await self.take_over(_SILENT_WRITER_SECONDS)
            return
        self._follow_the_watch(self._tracker)
        if self._unsaved or self._tracker.has_news or clock.monotonic() >= self._next_heartbeat:
            await self._store(self._tracker)
        if clock.monotonic() >= self._next_removal:
            self._tracker.kept_since, has_more = await asyncio.to_thread(self._writer.remove_old, clock.now())
            self._next_removal = clock.monotonic() + (0 if has_more else _REMOVAL_SECONDS)

    async def _watch_for(self, seconds: float) -> None:
        for _ in range(int(seconds / _TICK_SECONDS)):
            if self._tracker:
                self._follow_the_watch(self._tracker)
            await asyncio.sleep(_TICK_SECONDS)

    def _follow_the_watch(self, tracker: Tracker) -> None:
        """Moves the time up to which all has been seen, unless the watch is broken."""
        if not self._is_watching:
            self._is_in_a_gap = True
            return
        now = clock.now()
        if self._is_in_a_gap:
            tracker.note_gap(self._watched_until, now)
        self._watched_until, self._is_in_a_gap = now, False
        self._add(tracker, self._known_enough())

    async def _store(self, tracker: Tracker) -> None:
        """A write is not abandoned half way, since only its end tells whether to send it again."""

        async def store() -> None:
            async with self._storing:
                self._unsaved = self._unsaved or tracker.take_batch(self._watched_until)
                await asyncio.to_thread(self._writer.store, self._unsaved)
                self._unsaved, self._next_heartbeat = None, clock.monotonic() + _HEARTBEAT_SECONDS

        await asyncio.shield(store())

    async def _finish(self) -> None:
        try:
            async with asyncio.timeout(_LAST_WRITE_SECONDS):
                for _ in range(2 if self._tracker else 0):  # the first may be one that had failed
                    assert self._tracker
                    self._follow_the_watch(self._tracker)
                    await self._store(self._tracker)
        except (DatabaseError, TimeoutError) as error:
            log.warning("cannot record the last changes", problem=str(error) or "no answer in time")
        except ReplacedError:
            pass

    def _on_pod(self, pod: Pod) -> None:
        if self._tracker and self._tracker.knows(pod):
            self._tracker.update(pod, self._cluster.disruption(pod), clock.now())
        elif self._tracker and pod.node and self._cluster.engine.is_ours(pod):
            self._new.setdefault(pod.key, clock.monotonic())
            if pod.deleted is not None or pod.phase is not Phase.ACTIVE:
                self._first_stops.setdefault(pod.key, pod)

    def _before_pod_stops(self, pod: Pod) -> None:
        """Pods' times are whole seconds, so afterwards its gang's other new pods could pass for the next run's."""
        if self._tracker and pod.key in self._new and self._is_watching:
            self._add(self._tracker, self._known_enough())

    def _before_pod_goes(self, pod: Pod) -> None:
        if self._tracker is None:
            return
        if pod.key in self._new:
            self._add(self._tracker, {pod.key, *(self._known_enough() if self._is_watching else ())})
        last_seen = None if self._is_watching else self._watched_until
        self._tracker.remove(pod.uid, self._cluster.disruption(pod), clock.now(), last_seen)

    def _known_enough(self) -> list[str]:
        """The new pods, less those whose GPUs may be in a resource claim that its own watch has yet to show."""
        engine, due = self._cluster.engine, clock.monotonic() - _CLAIM_SECONDS
        pods = ((engine.pods[key], since) for key, since in self._new.items())
        return [
            pod.key
            for pod, since in pods
            if not pod.claims or since <= due or (engine.cards_of(pod) if pod.occupies else self._cards_of(pod, set()))
        ]

    def _cards_of(self, pod: Pod, counted: set[tuple[GangId, str]]) -> float:
        """Also of a pod that the engine charges nothing for its claims. `counted` has those that others answer for."""
        engine, gang = self._cluster.engine, pod.membership.gang
        if not pod.claims or (pod.occupies and engine.cards_of(pod)) or not (given := engine.pod_as_given(pod.key)):
            return engine.cards_of(pod)
        own = tuple(each for each in given.claims if each.template or (gang, each.name) not in counted)
        counted.update((gang, each.name) for each in own)
        return engine.cards_it_ran_with(replace(given, claims=own))

    def _add(self, tracker: Tracker, keys: Iterable[str]) -> None:
        """New pods wait for this, since grouping them costs as much as their gangs are large."""
        engine, sightings = self._cluster.engine, list[Sighting]()
        pods, gangs, counted = engine.pods, engine.gangs, set[tuple[GangId, str]]()
        for key in keys:
            del self._new[key]
            gang = gangs.get((pod := pods[key]).membership.gang)
            sightings.append(
                Sighting(
                    pod,
                    gang.queue if gang else engine.queue_of(pod),
                    gang.user if gang else pod.user,
                    gang.priority if gang else pod.priority,
                    not (gang.protection if gang else pod.policy.protection),
                    engine.model_of(pod.node),
                    self._cards_of(pod, counted),
                    self._cluster.disruption(pod),
                    self._first_stops.pop(key, None),
                )
            )
        tracker.add(sightings, clock.now())
