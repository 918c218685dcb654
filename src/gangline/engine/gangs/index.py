"""Who belongs to which gang, and what each gang still lacks before it may start."""

from collections.abc import Callable, Container, Iterable, Mapping

from gangline.engine.gangs.assembly import Assembler
from gangline.engine.gangs.holdings import Holdings
from gangline.engine.gangs.runtimes import EnforcedEnds
from gangline.engine.gangs.usage import UsageByQueue
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.gangs import Gang
from gangline.model.pods import GangId, Pod
from gangline.model.queues import JobLimits
from gangline.model.resources import Requests


class GangIndex:
    """Our own pods, assembled into gangs. After changes, `refresh` assembles again just the gangs that they touched."""

    def __init__(
        self,
        queue_of: Callable[[Pod], str],
        charge_of: Callable[[Pod], Requests],
        repair_timeout_of: Callable[[Pod], float],
        limits_of: Callable[[str], JobLimits | None],
    ) -> None:
        self.gangs: dict[GangId, Gang] = {}  # those with a waiting or running member
        self.waiting: dict[GangId, Gang] = {}  # those with a waiting member
        self.incomplete: dict[GangId, Gang] = {}  # those that run below their minimum
        self.giving_way: dict[GangId, Gang] = {}  # those that are finished or stalled, and so will give way
        self.usage, self.holdings, self.enforced_ends = UsageByQueue(), Holdings(), EnforcedEnds()
        self._charge_of = charge_of
        self.outside: set[str] = set()  # nodes that are not in the pool; pods there are neither charged nor evicted
        self._members: dict[GangId, dict[str, Pod]] = {}
        self._owners_created: dict[str, float] = {}
        self._gangs_of_owner: dict[str, dict[str, GangId]] = {}  # by the owner's UID, then by pod
        self._outdated: set[GangId] = set()
        self._assembler = Assembler(queue_of, repair_timeout_of, self._owners_created, self.outside, limits_of)

    def add(self, pod: Pod) -> None:
        gang = pod.membership.gang
        self._members.setdefault(gang, {})[pod.key] = pod
        self._outdated.add(gang)
        if pod.controller:
            self._gangs_of_owner.setdefault(pod.controller, {})[pod.key] = gang

    def remove(self, pod: Pod) -> None:
        gang = pod.membership.gang
        del self._members[gang][pod.key]
        self._outdated.add(gang)
        if not self._members[gang]:
            del self._members[gang]
        if pod.controller:
            del self._gangs_of_owner[pod.controller][pod.key]
            if not self._gangs_of_owner[pod.controller]:
                del self._gangs_of_owner[pod.controller]

    def set_owner(self, uid: str, created: float | None) -> None:
        """Sets when a Job was created, which is the age of its pods' gang. None forgets the Job."""
        if created is None:
            self._owners_created.pop(uid, None)
        else:
            self._owners_created[uid] = created
        self._outdated.update(self._gangs_of_owner.get(uid, {}).values())

    def outdate_queues(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Has the gangs assembled again that read a repair timeout, or whose namespace has another default queue."""
        self._outdated.update(self.giving_way)
        moved = {namespace for namespace, _ in before.items() ^ after.items()}
        self._outdated.update(gang for gang in self._members if moved and ("" in moved or gang.namespace in moved))

    def outdate(self, queues: Container[str]) -> None:
        """Has the gangs of these queues assembled again."""
        self._outdated.update(key for key, gang in self.gangs.items() if gang.queue in queues)

    def set_outside(self, node: str, is_outside: bool, residents: Iterable[Pod]) -> None:
        """Sets whether a node, with these pods on it, is outside the pool."""
        if is_outside != (node in self.outside):
            self.outside ^= {node}
            self._outdated.update(pod.membership.gang for pod in residents)

    def refresh(self, changes: ClusterChanges, returns_all: bool = False) -> list[Gang]:
        """Assembles the outdated gangs, and returns those whose queue, priority, age or protection has changed."""
        moved = []
        for key in self._outdated:
            if self.waiting.pop(key, None):
                changes.gangs.add(key)
            self.incomplete.pop(key, None)
            self.giving_way.pop(key, None)
            if old := self.gangs.pop(key, None):
                self.usage.remove(old)
                self.holdings.remove(old)
            if gang := self._assembler.assemble(key, list(self._members.get(key, {}).values())):
                self.gangs[key] = gang
                charged = [(pod, self._charge_of(pod)) for pod in gang.running if pod.node not in self.outside]
                self.usage.add(gang, charged)
                self.holdings.add(gang, charged)
                if gang.schedulable or gang.blocked:
                    self.waiting[key] = gang
                    changes.gangs.add(key)
                if gang.is_incomplete:
                    self.incomplete[key] = gang
                if gang.running and (gang.is_finished or gang.stalled):
                    self.giving_way[key] = gang
                if old and (returns_all or _eviction_inputs(old) != _eviction_inputs(gang)):
                    moved.append(gang)
            self.enforced_ends.replace(old, gang)
            for each in (old, gang):
                if each and each.running:
                    changes.queues.add(each.queue)
                    changes.running.add(key)
        self._outdated.clear()
        return moved


def _eviction_inputs(gang: Gang) -> tuple[object, ...]:
    return gang.queue, gang.priority, gang.created, gang.protection
