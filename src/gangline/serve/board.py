"""The last findings about the cluster, and the work that keeps them fresh."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping

from gangline.formats.snapshots.memory import Memory
from gangline.live import clock
from gangline.live.logs import RecurringWarning
from gangline.live.loop import until_set
from gangline.model.cluster import ClusterObject
from gangline.model.listings import JobStatus
from gangline.model.pods import GangId
from gangline.model.settings import Settings
from gangline.serve.findings import Explanations, Listing
from gangline.serve.workers import Copy, Key, Worker, WorkerError
from gangline.simulate.forecast import Forecast

_LEAST_REST_SECONDS = 0.5
_REST_PER_SECOND_OF_WORK = 2
_REST_PER_SECOND_OF_FORECAST = 4
_STALE_AFTER_SECONDS = 20  # reasons and guesses move with the clock
_RESTART_SECONDS = 10
_FORECAST_SECONDS = 10
_MAX_ASKED = 50


class Board:
    """What requests read. Each part is replaced whole, and they may be of slightly different moments."""

    def __init__(
        self,
        objects: Mapping[Key, ClusterObject],
        settings: Settings,
        moment: float | None = None,
        memory: Memory | None = None,
    ) -> None:
        """With a `moment`, the objects are of files: time stands still, and nothing changes."""
        self.listing: Listing | None = None  # until the cluster has been read
        self.explanations = Explanations({}, frozenset(), [])
        self.forecast, self.foreseen = Forecast({}), frozenset[GangId]()  # and the gangs that it was about
        self.settings, self.moment, self._memory = settings, moment, memory or Memory()
        self.is_in_sync: Callable[[], bool] = lambda: True
        self.scheduler_runs: bool | None = None  # None for files, or if we may not know
        self._lister, self._planner = Worker(objects), Worker(objects)
        self._to_list, self._to_plan = asyncio.Event(), asyncio.Event()
        self._asked: dict[GangId, None] = {}  # the last that were looked at
        self._next_forecast = -math.inf

    def now(self) -> float:
        return clock.now() if self.moment is None else self.moment

    def note_change(self, key: Key) -> None:
        self._lister.stale.add(key)
        self._planner.stale.add(key)
        self._to_list.set()

    def apply(self, settings: Settings) -> None:
        if settings != self.settings:
            self.settings = settings
            self._to_list.set()

    def ask_about(self, gang: GangId) -> None:
        """Has the next plans say why nothing is evicted for this gang, which costs too much to say of all."""
        if gang not in self._asked:
            self._asked = dict.fromkeys([*self._asked, gang][-_MAX_ASKED:])
            self._to_plan.set()

    def start_of(self, job: JobStatus) -> float | None:
        """A waiting gang's expected start, if one is in sight."""
        start = 0 if job.gang in self.explanations.starting else self.forecast.starts.get(job.gang)
        return max(start, self.now()) if start is not None and job.waits else None

    async def keep_fresh(self) -> None:
        """Runs until it is cancelled."""
        self._to_list.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                longest = _STALE_AFTER_SECONDS if self.moment is None else None
                tasks.create_task(self._repeat(self._list, self._to_list, longest))
                tasks.create_task(self._repeat(self._plan, self._to_plan, None))
        finally:
            await asyncio.gather(self._lister.stop(), self._planner.stop())

    async def _repeat(self, work: Callable[[], Awaitable[None]], due: asyncio.Event, longest: float | None) -> None:
        warning = RecurringWarning("a worker has died; the page is out of date until it has been replaced")
        is_first = True
        while True:
            await until_set(due, longest)
            while not self.is_in_sync():  # half of a list would show jobs that have gone, or none
                await asyncio.sleep(_LEAST_REST_SECONDS)
            due.clear()
            began = clock.monotonic()
            try:
                await work()
            except WorkerError as error:
                warning.report(str(error))
                due.set()
                await asyncio.sleep(_RESTART_SECONDS)
            # The first time, most went into starting the worker.
            rest = 0 if is_first else _REST_PER_SECOND_OF_WORK * (clock.monotonic() - began)
            await asyncio.sleep(min(max(rest, _LEAST_REST_SECONDS), _STALE_AFTER_SECONDS))
            is_first = False

    async def _list(self) -> None:
        await self._lister.catch_up()
        self.listing = await self._lister.call(Copy.listing, self.settings, self.now())
        self._to_plan.set()

    async def _plan(self) -> None:
        assert self.listing
        await self._planner.catch_up()
        if not any(job.waiting_pods for job in self.listing.jobs):
            self.explanations, self.forecast = Explanations({}, frozenset(), []), Forecast({})
            self.foreseen = frozenset()
            return
        asked = frozenset(self._asked)
        found = await self._planner.call(Copy.explanations, self.settings, self.now(), self._memory, asked)
        self.explanations = found
        if (began := clock.monotonic()) >= self._next_forecast:
            self.forecast = await self._planner.call(Copy.forecast, _FORECAST_SECONDS)
            self.foreseen = frozenset(found.waiting) | found.starting
            rest = _REST_PER_SECOND_OF_FORECAST * (clock.monotonic() - began)
            self._next_forecast = clock.monotonic() + rest if self.moment is None else math.inf
