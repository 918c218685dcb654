"""Keeps each owner group's pods in step with the owners and PodGroups that they link to."""

import math
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gangline.engine.gangs.directory import Directory, Item, Listed, Lookups, Name
from gangline.engine.gangs.grouper import PodGrouper
from gangline.model.owners import SCHEDULER_NAMES, Dialect, PodGroup, Workload
from gangline.model.pods import GangId, Link, Pod


class OwnerIndex:
    """The owners and PodGroups, and our pods by owner group: the pods that are grouped together.

    It notes which objects each grouping looked up, so that a change has only those owner groups grouped again.
    """

    def __init__(self, scheduler_names: frozenset[str], repair_timeout: Callable[[Pod], float]) -> None:
        self.pod_groups: dict[str, PodGroup] = {}
        self.members: dict[GangId, dict[str, Pod]] = {}  # as given
        self._scheduler_names, self._repair_timeout = scheduler_names, repair_timeout
        self._directory = Directory()
        self._unlinked: dict[GangId, dict[str, Pod]] = {}  # members with no link, for whom another may speak
        # What the last grouping of each owner group made, read and left out:
        self._grouped: dict[GangId, set[str]] = {}
        self._asked: dict[GangId, set[Name]] = {}
        self._askers: dict[Name, set[GangId]] = {}
        self._holds_until: dict[GangId, float] = {}
        self._ignored: dict[GangId, set[tuple[str, str]]] = {}
        self._outdated: set[GangId] = set()
        self._now = -math.inf

    def find(self, kind: type[Item], name: str) -> Item | None:
        """The object of this kind that goes by this key, UID or alias."""
        return self._directory.find(kind, name)

    def is_ours(self, group: PodGroup) -> bool:
        """Whether we schedule this PodGroup.

        That can be known before it has pods: it is for a scheduler that we stand in for, or its owner's templates
        name us.
        """
        owner, names = self.find(Workload, group.controller), self._scheduler_names
        if group.gang in self.members or (owner and owner.schedulers & names):
            return True
        return SCHEDULER_NAMES.get(Dialect(group.gang.tie)) in names and not (owner and owner.schedulers)

    def ignored_fields(self) -> Iterator[tuple[str, str]]:
        """The fields that we do not honour, of our pods and their owners: whose, and which."""
        for fields in self._ignored.values():
            yield from fields

    def set_object(self, old: Listed | None, new: Listed | None) -> None:
        """Replaces one value of an object by another. Either may be None."""
        names = self._directory.remove(old) if old else []
        names += self._directory.add(new) if new else []
        for name in names:
            self._outdated.update(self._askers.get(name, ()))
        if isinstance(old, PodGroup):
            del self.pod_groups[old.key]
        if isinstance(new, PodGroup):
            self.pod_groups[new.key] = new

    def add_pod(self, pod: Pod) -> None:
        if pod.link:
            self._outdated.add(pod.link.owner_group)
            self.members.setdefault(pod.link.owner_group, {})[pod.key] = pod
        elif not (gang := pod.membership.gang).is_lone:
            if gang in self.members:
                self._outdated.add(gang)
            self._unlinked.setdefault(gang, {})[pod.key] = pod

    def remove_pod(self, pod: Pod) -> None:
        if pod.link:
            table, owner_group = self.members, pod.link.owner_group
        elif not pod.membership.gang.is_lone:
            table, owner_group = self._unlinked, pod.membership.gang
        else:
            return
        if owner_group in self.members:
            self._outdated.add(owner_group)
        self._grouped.get(owner_group, set()).discard(pod.key)
        del table[owner_group][pod.key]
        if not table[owner_group]:
            del table[owner_group]

    def outdate_holds(self) -> None:
        """Has the owner groups whose placeholders depend on a repair timeout grouped again, as a queue has changed."""
        self._outdated.update(self._holds_until)

    def advance(self, now: float) -> None:
        """Moves the clock, which may end the time for which placeholders hold room."""
        self._outdated.update(key for key, until in self._holds_until.items() if (self._now < until) != (now < until))
        self._now = now

    @property
    def next_deadline(self) -> float | None:
        """The next time at which some placeholders cease to hold room."""
        return min((until for until in self._holds_until.values() if until > self._now), default=None)

    def refresh(self) -> Iterator[tuple[str, Pod | None]]:
        """Yields each pod of the outdated owner groups as it should be now, or None for a placeholder that is gone."""
        while self._outdated:
            owner_group = self._outdated.pop()
            members, unlinked = self.members.get(owner_group, {}), self._unlinked.get(owner_group, {})
            before, pods = self._forget(owner_group), dict[str, Pod]()
            if members:
                lookups, given = Lookups(self._directory), list(members.values())
                if unlinked and any(pod.link and pod.link.topology_request.gang for pod in given):
                    given += (replace(pod, link=Link(owner_group)) for pod in unlinked.values())
                grouper = PodGrouper(given, lookups, self._now, self._repair_timeout)
                self._remember(owner_group, grouper, lookups.asked)
                pods = grouper.pods
            yield from ((key, members.get(key) or unlinked.get(key)) for key in before - pods.keys())
            yield from pods.items()

    def _remember(self, owner_group: GangId, grouper: PodGrouper, asked: set[Name]) -> None:
        self._grouped[owner_group], self._asked[owner_group] = set(grouper.pods), asked
        for name in asked:
            self._askers.setdefault(name, set()).add(owner_group)
        if grouper.holds_until is not None:
            self._holds_until[owner_group] = grouper.holds_until
        if grouper.ignored:
            self._ignored[owner_group] = grouper.ignored

    def _forget(self, owner_group: GangId) -> set[str]:
        """Drops the last grouping, and returns the keys of the pods that it made."""
        for name in self._asked.pop(owner_group, ()):
            self._askers[name].remove(owner_group)
            if not self._askers[name]:
                del self._askers[name]
        self._holds_until.pop(owner_group, None)
        self._ignored.pop(owner_group, None)
        return self._grouped.pop(owner_group, set())
