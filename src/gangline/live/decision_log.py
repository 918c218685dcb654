"""Logs what passes decide. A gang that goes on waiting for the same reason is logged once."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial

from gangline.formats.quantities import format_time
from gangline.live.logs import log
from gangline.live.slices import Deferred
from gangline.model.plans import Eviction, Plan, Waiting
from gangline.model.pods import GangId
from gangline.model.queues import Fault
from gangline.render.messages import ignored_in_words, waiting_message
from gangline.render.queue_messages import budgets_broken, fault_in_words, gpu_hours_lost, incomplete_in_words

_NAMES_SHOWN = 16


class DecisionLog:
    """Logs each decision when it is new, and remembers why each gang waits."""

    def __init__(self, dry_run: bool) -> None:
        self.waiting: dict[GangId, list[Waiting]] = {}  # why each gang waits; a plan leaves parked gangs out
        self._dry_run = dry_run
        self._logged: set[Hashable] = set()
        self._ignored: set[tuple[str, str]] = set()
        self._faults: set[Fault] = set()
        self._resting: set[str] = set()
        self._lines = Deferred()  # one pass can have thousands

    def record_faults(self, faults: set[Fault]) -> None:
        for text in sorted(map(fault_in_words, faults - self._faults)):
            log.warning("faulty queue", problem=text)
        self._faults = faults

    def record_rests(self, resting: Mapping[str, float]) -> None:
        for node in sorted(resting.keys() - self._resting):
            log.warning("node rests", node=node, until=format_time(resting[node]), problem="its kubelet rejects pods")
        self._resting = set(resting)

    def record_ignored(self, ignored: Iterable[tuple[str, str]]) -> None:
        before, self._ignored = self._ignored, set(ignored)
        for text in ignored_in_words(self._ignored - before):
            log.warning("field not honoured", problem=text)

    def record(self, plan: Plan) -> None:
        logged: set[Hashable] = set()
        self._record_waiting(plan)
        if self._dry_run:
            logged |= self._record_intentions(plan)
        for broken in plan.incomplete:
            logged.add((broken.gang, "incomplete"))
            if (broken.gang, "incomplete") not in self._logged:
                log.info("incomplete", gang=str(broken.gang), message=incomplete_in_words(broken))
        self._logged = logged
        self._lines.start()

    def forget_all_but(self, gangs: Collection[GangId]) -> None:
        for gang in self.waiting.keys() - gangs:
            del self.waiting[gang]

    def _record_intentions(self, plan: Plan) -> set[Hashable]:
        """Logs the binds and evictions that a dry run would make, if they are new. Returns the keys of them all."""
        logged: set[Hashable] = set()
        for gang, nodes in _nodes_by_gang(plan).items():
            logged.add((gang, len(nodes)))
            if (gang, len(nodes)) not in self._logged:
                self._lines.put((gang, "would bind"), partial(_log_intended_binds, gang, nodes))
        for preemptor, evictions in _evictions_by_preemptor(plan).items():
            logged.add((preemptor, "evicts", len(evictions)))
            if (preemptor, "evicts", len(evictions)) not in self._logged:
                victims = sorted({str(eviction.pod.membership.gang) for eviction in evictions})
                log_evictions("would evict", evictions, ",".join(victims[:_NAMES_SHOWN]))
        return logged

    def _record_waiting(self, plan: Plan) -> None:
        news: dict[GangId, list[Waiting]] = {}
        for entry in plan.changed:
            known = (*self.waiting.get(entry.gang, ()), *news.setdefault(entry.gang, []))
            news[entry.gang].append(entry)
            if all(type(other.reason) is not type(entry.reason) for other in known):
                self._lines.put((entry.gang, type(entry.reason)), partial(self._log_waiting, entry))
        for bind in plan.binds:
            self.waiting.pop(bind.pod.membership.gang, None)
        self.waiting |= news

    def _log_waiting(self, entry: Waiting) -> None:
        if entry.gang in self.waiting:  # else it has been bound since
            log.info("waiting", gang=str(entry.gang), reason=entry.reason.code, message=waiting_message(entry))


def _log_intended_binds(gang: GangId, nodes: list[str]) -> None:
    log.info("would bind", gang=str(gang), pods=len(nodes), nodes=",".join(sorted(set(nodes))[:_NAMES_SHOWN]))


def log_evictions(event: str, evictions: Sequence[Eviction], gangs: str) -> None:
    """Logs one preemptor's evictions, with their cost."""
    budgets, gone = budgets_broken(evictions), [each.pod.key for each in evictions if not each.comes_back]
    if_any = {
        "queue": evictions[0].queue,
        "right": ",".join(sorted({each.right for each in evictions if each.right})),
        "breaks_budget": ",".join(budgets[:_NAMES_SHOWN]),
        "not_coming_back": ",".join(gone[:_NAMES_SHOWN]),
    }
    log.info(
        event,
        pods=len(evictions),
        gangs=gangs,
        reason=",".join(sorted({each.reason for each in evictions})),
        taker=str(evictions[0].preemptor),
        gpu_hours_lost=gpu_hours_lost(evictions),
        **{key: value for key, value in if_any.items() if value},
    )


def _evictions_by_preemptor(plan: Plan) -> dict[GangId, list[Eviction]]:
    evictions: dict[GangId, list[Eviction]] = {}
    for eviction in plan.evictions:
        evictions.setdefault(eviction.preemptor, []).append(eviction)
    return evictions


def _nodes_by_gang(plan: Plan) -> dict[GangId, list[str]]:
    nodes: dict[GangId, list[str]] = {}
    for bind in plan.binds:
        nodes.setdefault(bind.pod.membership.gang, []).append(bind.node)
    return nodes
