"""Which queues there are, and which one a pod is in: our Queues, merged with those of other schedulers."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec.structs import replace

from gangline.model.cluster import Namespace
from gangline.model.owners import SCHEDULER_NAMES, Dialect
from gangline.model.pods import Pod
from gangline.model.queues import (
    DEFAULT_QUEUE,
    QUEUE_LABEL,
    UNLIMITED,
    ForeignQueue,
    JobLimits,
    Queue,
    inherited_limits,
    inherited_repair_timeout,
)
from gangline.model.resources import CPU, MEMORY, Requests, add_to, as_kai_counts, is_device
from gangline.model.settings import Settings

_KAI_DEFAULT_QUEUE = "default-queue"


class QueueSources:
    """The objects that define queues, and the queues that they come to.

    Another scheduler's queues count only once we have been given its work, so our pods are counted here too.
    """

    def __init__(self, settings: Settings) -> None:
        self.foreign: dict[str, ForeignQueue] = {}
        # As of the last `refresh`:
        self.queues: dict[str, Queue] = {}
        self.home_queues: dict[str, str] = {}  # by namespace: its pods may name no other, unless that lists it
        self.default_queues: dict[str, str] = {}  # by namespace, for pods that name none; under "", for all others
        self.counting_all_gpus: frozenset[str] = frozenset()  # the queues that count GPUs as KAI does
        self.limits: dict[str, JobLimits] = {}  # of the queues that have any
        self._settings = settings
        self._own: dict[str, Queue] = {}
        self._namespaces: dict[str, Namespace] = {}  # those that name a queue
        self._pods_by_namespace: Counter[str] = Counter()
        self._pods_by_dialect: Counter[str] = Counter()
        self._homes: dict[str, str] = {}  # the namespaces that a foreign queue takes, with its dialect
        self._dialects: frozenset[str] | None = None  # those whose queues count; None after a change

    def set_queue(self, key: str, queue: Queue | None) -> None:
        self._own.pop(key, None)
        if queue:
            self._own[key] = queue
        self._dialects = None

    def set_foreign_queue(self, key: str, queue: ForeignQueue | None) -> None:
        self.foreign.pop(key, None)
        if queue:
            self.foreign[key] = queue
        self._homes = {each.home_of: each.dialect for each in self.foreign.values() if each.home_of}
        self._dialects = None

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._namespaces.pop(name, None)
        if namespace and (namespace.queue or QUEUE_LABEL in namespace.labels):
            self._namespaces[name] = namespace
        self._dialects = None

    def add_pod(self, pod: Pod) -> None:
        self._pods_by_namespace[pod.namespace] += 1
        if pod.link:
            self._pods_by_dialect[pod.link.dialect] += 1

    def remove_pod(self, pod: Pod) -> None:
        self._pods_by_namespace[pod.namespace] -= 1
        if not self._pods_by_namespace[pod.namespace]:
            del self._pods_by_namespace[pod.namespace]
        if pod.link:
            self._pods_by_dialect[pod.link.dialect] -= 1

    def refresh(self) -> bool:
        """Merges the queues again if need be, and tells whether they, or who goes to which, have changed."""
        dialects = self._dialects_in_use()
        if dialects == self._dialects:
            return False
        self._dialects, before = dialects, (self.queues, self.home_queues, self.default_queues)
        foreign, namespaces = [each for each in self.foreign.values() if each.dialect in dialects], self._namespaces
        self.queues = merge(self._own, foreign)
        self.limits = {name: limits for name in self.queues if (limits := inherited_limits(name, self.queues))}
        self.counting_all_gpus = frozenset(name for name, queue in self.queues.items() if queue.counts_all_gpus)
        self.home_queues = {name: home for name, each in namespaces.items() if (home := each.labels.get(QUEUE_LABEL))}
        is_kai = SCHEDULER_NAMES[Dialect.KAI] in self._settings.scheduler_names and _KAI_DEFAULT_QUEUE in self.queues
        self.default_queues = {"": _KAI_DEFAULT_QUEUE if is_kai else DEFAULT_QUEUE}
        self.default_queues |= {each.home_of: each.queue.name for each in foreign if each.home_of and each.queue}
        if Dialect.VOLCANO in dialects:
            self.default_queues |= {name: each.queue for name, each in namespaces.items() if each.queue}
        self.default_queues |= self.home_queues
        return before != (self.queues, self.home_queues, self.default_queues)

    def queue_of(self, pod: Pod) -> str:
        """The name of the pod's queue: the one that it names, or else its namespace's default. It need not exist."""
        return pod.policy.queue or self.default_queues.get(pod.namespace) or self.default_queues[""]

    def limits_of(self, queue: str) -> JobLimits | None:
        return self.limits.get(queue)

    def charge_of(self, pod: Pod) -> Requests:
        """What the pod costs its queue."""
        is_kais = self.counting_all_gpus and self.queue_of(pod) in self.counting_all_gpus
        requests = pod.spec.requests if pod.spec.charged is None else pod.spec.charged
        return as_kai_counts(requests) if is_kais else requests

    def repair_timeout_of(self, pod: Pod) -> float:
        """How long the pod's gang may run below its minimum, by its queue or else by the settings."""
        timeout = inherited_repair_timeout(self.queue_of(pod), self.queues)
        return self._settings.repair_timeout if timeout is None else timeout

    def ignored_fields(self) -> Iterator[tuple[str, str]]:
        """The fields that we do not honour, of the foreign queues that we schedule by: whose, and which."""
        for each in self.foreign.values():
            if each.dialect in (self._dialects or ()) and not (each.queue and each.queue.name in self._own):
                yield from ((each.key, name) for name in each.ignored)

    def _dialects_in_use(self) -> frozenset[str]:
        """The schedulers whose queues count. The quotas of one that is still at work beside us do not."""
        if not self._own and not self._pods_by_namespace:
            return frozenset(Dialect)
        named = {dialect for dialect, name in SCHEDULER_NAMES.items() if name in self._settings.scheduler_names}
        homes = {dialect for namespace, dialect in self._homes.items() if namespace in self._pods_by_namespace}
        return frozenset({*named, *homes, *+self._pods_by_dialect})


def merge(own: Mapping[str, Queue], foreign: Iterable[ForeignQueue]) -> dict[str, Queue]:
    """All the queues, by name. Of two with one name ours holds, so that a converted Queue replaces its source."""
    chosen = {each.queue.name: each for each in sorted(foreign, key=lambda each: each.key) if each.queue}
    queues = {name: each.queue for name, each in chosen.items() if each.queue}
    queues = _implied_parents(chosen.values()) | queues | dict(own)
    governed: dict[str, set[str]] = {}
    for queue in queues.values():
        governed.setdefault(queue.parent, set()).update(queue.quota)
    for name, each in chosen.items():
        if name not in own and each.dialect == Dialect.KAI:  # its quota of 0 tells against a sibling's unlimited one
            borrowed = (r for r in (CPU, MEMORY) if r not in each.unlimited and queues[name].limit.get(r) != 0)
            governed[queues[name].parent].update(borrowed)
    for name, each in chosen.items():
        if name not in own and each.unlimited:
            queues[name] = _with_unlimited(queues[name], each.unlimited, governed[queues[name].parent])
    return queues


def _implied_parents(foreign: Iterable[ForeignQueue]) -> dict[str, Queue]:
    """The queues that exist only as steps in others' paths. Each is promised what all those below it are."""
    parents: dict[str, Queue] = {}
    for each in foreign:
        for step in each.above:
            assert each.queue
            parent = parents.get(step.name, step)
            quota, reserve = dict(parent.quota), dict(parent.reserve)
            add_to(quota, each.queue.quota.items())
            add_to(reserve, each.queue.reserve.items())
            parents[step.name] = replace(parent, quota=quota, reserve=reserve)
    return parents


def _with_unlimited(queue: Queue, unlimited: Iterable[str], governed: Container[str]) -> Queue:
    """The queue with its unlimited resources written into its quota.

    A resource that a quota names is governed, so cpu and memory are named only where a sibling has less.
    """
    named = [resource for resource in unlimited if is_device(resource) or resource in governed]
    return replace(queue, quota={**queue.quota, **{r: queue.limit.get(r, UNLIMITED) for r in sorted(named)}})
