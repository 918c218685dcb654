"""The binds that are planned and not yet concluded: a line of batches for each tenant, in the order planned."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count

from gangline.live.cache import Cache, WaitingPod
from gangline.live.outbox.bind_backoff import Problems
from gangline.live.outbox.claim_writer import ClaimWrite
from gangline.model.pods import GangId, Pod


@dataclass(slots=True)
class Bind:
    """One pod's bind. One that is neither bound nor has a problem was never sent."""

    waiting: WaitingPod
    pod: Pod  # as the plan saw it
    node: str
    bound: bool = False
    problem: str = ""


@dataclass(slots=True, eq=False)
class Batch:
    """The binds that one pass planned for one gang."""

    gang: GangId
    binds: list[Bind]
    line: "Line"
    number: int  # in the order planned, across lines
    planned_at: int = 0  # the cache's `generation` then
    awaited: "dict[Line, int]" = field(default_factory=dict)  # in other lines, the last batch whose pods it may need
    claims: list[ClaimWrite] = field(default_factory=list)  # they are written as the last step of its dry run
    dry_run: asyncio.Task[Problems] | None = None
    dry_run_problems: Problems | None = None  # None until the dry run is done, or known not to be needed
    is_overdue: bool = False  # its dry run has taken long
    has_failed_claims: bool = False  # those are the problems
    devices_checked_at: int = 0  # likewise a `generation`
    has_flaws: bool = False  # some of its devices had then gone, or been tainted
    sent: int = 0
    answered: int = 0
    any_bound: bool = False
    problem: str = ""
    is_refused: bool = False

    @property
    def may_be_refused_in_part(self) -> bool:
        return len(self.binds) > 1 or self.binds[0].waiting.bind_failures > 0

    @property
    def depends_on_pods(self) -> bool:
        return any(bind.pod.spec.affinity or bind.pod.spec.spread for bind in self.binds)

    def targets(self) -> dict[WaitingPod, str]:
        """The planned node of each pod that is not bound yet."""
        return {bind.waiting: bind.node for bind in self.binds if not bind.bound}


@dataclass(slots=True, eq=False)
class Line:
    """One tenant's batches. It sends one batch at a time, though the answers to earlier ones may be outstanding."""

    tenant: str
    queued: OrderedDict[Batch, None] = field(default_factory=OrderedDict)
    pods: int = 0  # in those
    untried: deque[Batch] = field(default_factory=deque)  # whose dry runs have not begun
    dry_runs: int = 0  # that are under way
    sending: Batch | None = None
    in_flight: int = 0
    retrying: int = 0  # binds that the server is failing to judge
    dependents: set[Batch] = field(default_factory=set)  # queued batches, of any line, that may need its pods

    def first_ready(self) -> Batch | None:
        """The first batch whose dry run is done, if it may go ahead of those before it.

        A dry run can hang on a dead webhook. Others then overtake it, unless they may depend on its pods.
        """
        passed: set[GangId] = set()
        for batch in self.queued:
            if batch.dry_run_problems is None:
                if not batch.is_overdue:
                    break
            elif not (passed and (batch.gang in passed or batch.depends_on_pods)):
                return batch
            passed.add(batch.gang)
        return None

    def has_sent(self, number: int) -> bool:
        """Whether every batch up to this one has been sent or withdrawn."""
        unsent = (self.sending, next(iter(self.queued), None))
        return min((batch.number for batch in unsent if batch), default=math.inf) > number


class Lines:
    """The lines of all tenants. A batch is queued, and then begun or withdrawn."""

    def __init__(self, cache: Cache) -> None:
        self.pods = 0  # that are queued
        self.begun: dict[GangId, Batch] = {}
        self._cache, self._numbers = cache, count()
        self._lines: dict[str, Line] = {}
        self._queued: dict[GangId, list[Batch]] = {}

    def add(self, gangs: dict[GangId, list[Bind]]) -> list[Batch]:
        """Queues a batch for each gang. Call it before the pods are assumed onto their nodes."""
        batches = []
        for gang, binds in gangs.items():
            # An elastic pod must not overtake its gang's minimum, even if the gang has changed its queue since.
            earlier = self._queued[gang][0] if gang in self._queued else self.begun.get(gang)
            line = earlier.line if earlier else self._line_of(binds[0].waiting.tenant)
            batches.append(batch := Batch(gang, binds, line, next(self._numbers)))
            line.queued[batch] = None
            line.pods, self.pods = line.pods + len(binds), self.pods + len(binds)
            self._queued.setdefault(gang, []).append(batch)
        dependents = [batch for batch in batches if batch.depends_on_pods]
        if dependents and len(self._lines) > 1:
            self._find_awaited(dependents)
        for batch in dependents:
            for line in (batch.line, *batch.awaited):
                line.dependents.add(batch)
        return batches

    def queued(self) -> list[Batch]:
        return [batch for batches in self._queued.values() for batch in batches]

    def queued_of(self, gang: GangId) -> list[Batch]:
        return list(self._queued.get(gang, ()))

    def begin(self, batch: Batch) -> None:
        self._dequeue(batch)
        batch.line.sending = self.begun[batch.gang] = batch

    def conclude(self, batch: Batch) -> None:
        del self.begun[batch.gang]
        self._drop_if_idle(batch.line)

    def withdraw(self, batches: Iterable[Batch]) -> list[Batch]:
        """Drops these batches, and those that may rest on them. Returns them all."""
        withdrawn, pending = [], list(batches)
        lines: set[Line] = set()
        while pending:
            batch = pending.pop()
            if batch in batch.line.queued:
                self._dequeue(batch)
                withdrawn.append(batch)
                pending += self.queued_of(batch.gang)
                if batch.line not in lines:
                    lines.add(batch.line)
                    pending += batch.line.dependents
        for line in lines:
            self._drop_if_idle(line)
        return withdrawn

    def _line_of(self, tenant: str) -> Line:
        return self._lines.get(tenant) or self._lines.setdefault(tenant, Line(tenant))

    def _drop_if_idle(self, line: Line) -> None:
        if not (line.queued or line.sending or line.in_flight) and self._lines.get(line.tenant) is line:
            del self._lines[line.tenant]

    def _dequeue(self, batch: Batch) -> None:
        del batch.line.queued[batch]
        batch.line.pods -= len(batch.binds)
        self.pods -= len(batch.binds)
        self._queued[batch.gang].remove(batch)
        if not self._queued[batch.gang]:
            del self._queued[batch.gang]
        for line in (batch.line, *batch.awaited):
            line.dependents.discard(batch)

    def _find_awaited(self, dependents: list[Batch]) -> None:
        """Notes, for each of these, the earlier batches of other lines that its affinity or spread selects."""
        engine = self._cache.engine
        needs = {batch: {tag for bind in batch.binds for tag in engine.relies_on(bind.pod)} for batch in dependents}
        if not any(needs.values()):
            return
        last: dict[Hashable, dict[Line, int]] = {}  # by tag
        for batch in sorted(chain(self.begun.values(), self.queued()), key=lambda batch: batch.number):
            for tag in needs.get(batch, ()):
                for line, number in last.get(tag, {}).items():
                    if line is not batch.line:
                        batch.awaited[line] = max(number, batch.awaited.get(line, 0))
            for tag in self._tags_of(batch):
                last.setdefault(tag, {})[batch.line] = batch.number

    def _tags_of(self, batch: Batch) -> Iterator[Hashable]:
        """They are looked up anew, since a pod has a tag only while some term selects it."""
        current = (bind.pod for bind in batch.binds if self._cache.is_current(bind.waiting))
        return chain.from_iterable({self._cache.engine.tags_of(pod) for pod in current})
