"""What the ledger has been given about gangs and queues, and what that comes to."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from gangline.engine.gangs.directory import Listed
from gangline.engine.gangs.owners import OwnerIndex
from gangline.engine.gangs.queues import merge
from gangline.model.cluster import Namespace
from gangline.model.owners import SCHEDULER_NAMES, Dialect, PodGroup, Workload
from gangline.model.pods import Pod
from gangline.model.queues import DEFAULT_QUEUE, QUEUE_LABEL, ForeignQueue, Queue
from gangline.model.settings import Settings

_KAI_DEFAULT_QUEUE = "default-queue"
_MAX_DEPTH = 32

Keyed = TypeVar("Keyed", Queue, ForeignQueue, Namespace, PodGroup)


class Intake:
    def __init__(self, settings: Settings) -> None:
        self.families = OwnerIndex(self._repair_timeout)
        self.groups: dict[str, PodGroup] = {}
        self.foreign_queues: dict[str, ForeignQueue] = {}
        # As of the last `merge_queues`:
        self.queues: dict[str, Queue] = {}
        self.home_queues: dict[str, str] = {}  # by namespace: its pods may name no other, unless that lists it
        self.usual_queues: dict[str, str] = {}  # by namespace, for pods that name none; under "", for all others
        self._settings = settings
        self._own: dict[str, Queue] = {}
        self._namespaces: dict[str, Namespace] = {}
        self._pods_in: Counter[str] = Counter()  # ours, by namespace
        self._homes: dict[str, str] = {}  # the namespaces that a foreign queue takes, with its dialect
        self._dialects: frozenset[str] | None = None  # those whose queues count; None after a change

    def count(self, item: Listed | Queue | ForeignQueue | Namespace, sign: int) -> None:
        if isinstance(item, Queue):
            _enter(self._own, item, sign)
        elif isinstance(item, ForeignQueue):
            _enter(self.foreign_queues, item, sign)
            self._homes = {each.home_of: each.dialect for each in self.foreign_queues.values() if each.home_of}
        elif isinstance(item, Namespace):
            _enter(self._namespaces, item, sign) if item.queue or QUEUE_LABEL in item.labels else None
        else:
            if isinstance(item, PodGroup):
                _enter(self.groups, item, sign)
            self.families.count_listed(item, sign)
            return
        self._dialects = None

    def count_pod(self, pod: Pod, sign: int) -> None:
        """For our own pods."""
        self._pods_in[pod.namespace] += sign
        if not self._pods_in[pod.namespace]:
            del self._pods_in[pod.namespace]
        if pod.link:
            self.families.count(pod, sign)
        elif not pod.membership.gang.is_lone:
            self.families.count_unlinked(pod, sign)

    def merge_queues(self) -> bool:
        """Tells whether the queues, or who goes to which, have changed."""
        dialects = self._dialects_in_use()
        if dialects == self._dialects:
            return False
        self._dialects, before = dialects, (self.queues, self.home_queues, self.usual_queues)
        foreign = [each for each in self.foreign_queues.values() if each.dialect in dialects]
        self.queues = merge(self._own, foreign)
        self.home_queues = {
            n: each.labels[QUEUE_LABEL] for n, each in self._namespaces.items() if each.labels.get(QUEUE_LABEL)
        }
        is_kai = SCHEDULER_NAMES[Dialect.KAI] in self._settings.scheduler_names and _KAI_DEFAULT_QUEUE in self.queues
        self.usual_queues = {"": _KAI_DEFAULT_QUEUE if is_kai else DEFAULT_QUEUE}
        self.usual_queues |= {each.home_of: each.queue.name for each in foreign if each.home_of and each.queue}
        self.usual_queues |= {
            n: each.queue for n, each in self._namespaces.items() if each.queue and Dialect.VOLCANO in dialects
        }
        self.usual_queues |= self.home_queues
        self.families.outdate_holds()
        return before != (self.queues, self.home_queues, self.usual_queues)

    def ignored(self) -> Iterator[tuple[str, str]]:
        """The fields, of what we schedule by, that we do not honour: whose, and which."""
        for fields in self.families.ignored.values():
            yield from fields
        for each in self.foreign_queues.values():
            if each.dialect in (self._dialects or ()) and not (each.queue and each.queue.name in self._own):
                yield from ((each.key, name) for name in each.ignored)

    def is_ours(self, group: PodGroup) -> bool:
        """Even before it has pods, if it is for a scheduler that we stand in for, or its owner's pods will be ours."""
        owner, names = self.families.directory.find(Workload, group.controller), self._settings.scheduler_names
        if group.gang in self.families.members or (owner and owner.schedulers & names):
            return True
        return SCHEDULER_NAMES.get(Dialect(group.gang.tie)) in names and not (owner and owner.schedulers)

    def _dialects_in_use(self) -> frozenset[str]:
        """Beside another scheduler that is still at work, its quotas and reserves are none of our business."""
        if not self._own and not self._pods_in:
            return frozenset(Dialect)
        named = {dialect for dialect, name in SCHEDULER_NAMES.items() if name in self._settings.scheduler_names}
        homes = {dialect for namespace, dialect in self._homes.items() if namespace in self._pods_in}
        return frozenset({*named, *homes, *+self.families.dialects})

    def _repair_timeout(self, pod: Pod) -> float:
        name = pod.policy.queue or self.usual_queues.get(pod.namespace) or self.usual_queues[""]
        for _ in range(_MAX_DEPTH):
            if (queue := self.queues.get(name)) is None:
                break
            if queue.repair_timeout is not None:
                return queue.repair_timeout
            name = queue.parent
        return self._settings.repair_timeout


def _enter(table: dict[str, Keyed], item: Keyed, sign: int) -> None:
    if sign > 0:
        table[item.key] = item
    else:
        del table[item.key]
