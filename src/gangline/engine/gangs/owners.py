"""Keeps each owner group's pods in step with the owners and PodGroups that they link to."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from gangline.engine.gangs.directory import Directory, Item, Listed, Lookups, Name
from gangline.engine.gangs.group_links import GroupLinks
from gangline.engine.gangs.grouper import PodGrouper
from gangline.engine.gangs.members import link_of
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.engine.gangs.replacements import as_lost_member, stand_in_for
from gangline.engine.gangs.surroundings import Clock, Surroundings
from gangline.model.cluster import DeletedPod
from gangline.model.owners import SCHEDULER_NAMES, Dialect, PodGroup, Workload
from gangline.model.pods import GangId, Link, Pod


class OwnerIndex:
    """The owners and PodGroups, and our pods by owner group: the pods that are grouped together.

    It notes which objects each grouping looked up, so that a change has only those owner groups grouped again.
    """

    def __init__(self, scheduler_names: frozenset[str], surroundings: Surroundings) -> None:
        self.pod_groups: dict[str, PodGroup] = {}
        self.members: dict[GangId, dict[str, Pod]] = {}  # as given, with stand-ins for deleted ones
        self._scheduler_names, self._surroundings = scheduler_names, surroundings
        self._directory = Directory()
        self._unlinked: dict[GangId, dict[str, Pod]] = {}  # members with no link, for whom another may speak
        self._links = GroupLinks()
        self._restarting: dict[GangId, dict[str, Workload]] = {}  # those that may have room held while they lack pods
        # What the last grouping of each owner group made, read and left out:
        self._grouped: dict[GangId, set[str]] = {}
        self._asked: dict[GangId, set[Name]] = {}
        self._askers: dict[Name, set[GangId]] = {}
        self._clocks: dict[GangId, Clock] = {}
        self._reading_nodes: set[GangId] = set()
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
        for gang in self._gangs_to_hold_for(old):
            assert old
            del self._restarting[gang][old.key]
            if not self._restarting[gang]:
                del self._restarting[gang]
        for gang in self._gangs_to_hold_for(new):
            assert isinstance(new, Workload)
            self._restarting.setdefault(gang, {})[new.key] = new
            self._outdated.add(gang)

    def add_pod(self, pod: Pod) -> None:
        if pod.link:
            self._outdated.add(pod.link.owner_group)
            self.members.setdefault(pod.link.owner_group, {})[pod.key] = pod
            self._links.add(pod)
        elif not (gang := pod.membership.gang).is_lone:
            if gang in self.members:
                self._outdated.add(gang)
            self._unlinked.setdefault(gang, {})[pod.key] = pod

    def remove_pod(self, pod: Pod) -> None:
        if pod.link:
            table, owner_group = self.members, pod.link.owner_group
            self._links.remove(pod)
        elif not pod.membership.gang.is_lone:
            table, owner_group = self._unlinked, pod.membership.gang
        else:
            return
        if owner_group in self.members:
            self._outdated.add(owner_group)
            self._grouped.get(self._links.group_of.get(owner_group, owner_group), set()).discard(pod.key)
        else:
            self._grouped.get(owner_group, set()).discard(pod.key)
        del table[owner_group][pod.key]
        if not table[owner_group]:
            del table[owner_group]

    def set_deleted_pod(self, old: DeletedPod | None, new: DeletedPod | None) -> None:
        """Replaces one record of a deleted pod by another. Either may be None."""
        for deleted, change in ((old, self.remove_pod), (new, self.add_pod)):
            if deleted and deleted.pod.link and deleted.pod.scheduler in self._scheduler_names:
                change(as_lost_member(deleted))

    def outdate_holds(self) -> None:
        """Has the owner groups that may depend on a repair timeout grouped again, as a queue has changed."""
        self._outdated.update(self._clocks)

    def outdate_fits(self) -> None:
        """Has the owner groups whose later stages may or may not fit grouped again, as a node has changed."""
        self._outdated |= self._reading_nodes

    def advance(self, now: float) -> None:
        """Moves the clock, which may end the time for which placeholders hold room."""
        self._outdated.update(key for key, clock in self._clocks.items() if not clock.since <= now < clock.until)
        self._now = now

    @property
    def next_deadline(self) -> float | None:
        """The next time at which some owner group must be grouped again."""
        return min((clock.until for clock in self._clocks.values() if clock.until < math.inf), default=None)

    def refresh(self) -> Iterator[tuple[str, Pod | None]]:
        """Yields each pod of the outdated owner groups as it should be now, or None for a placeholder that is gone."""
        outdated, self._outdated = self._links.refresh(self._outdated), set()
        # A pod may pass from one owner group to another, so all are grouped before any is given back as it came.
        before, pods = dict[str, Pod | None](), dict[str, Pod]()
        for key in outdated:
            members, unlinked = self.members.get(key, {}), self._unlinked.get(key, {})
            before.update((name, members.get(name) or unlinked.get(name)) for name in self._forget(key))
            if given := self._pods_of(key):
                pods |= self._group(key, given)
        yield from ((key, pod) for key, pod in before.items() if key not in pods)
        yield from pods.items()

    def _gangs_to_hold_for(self, item: Listed | None) -> tuple[GangId, ...]:
        is_restarting = isinstance(item, Workload) and item.may_be_restarting and item.parts
        return (
            item.gangs
            if isinstance(item, Workload) and is_restarting and item.schedulers & self._scheduler_names
            else ()
        )

    def _pods_of(self, key: GangId) -> list[Pod]:
        if key in self._links.group_of:
            return []
        if key not in self.members:
            if key not in self._restarting or self._links.is_linked(key):
                return []
            workload = self._restarting[key][min(self._restarting[key])]
            return [stand_in_for(workload, key, min(workload.schedulers & self._scheduler_names))]
        linked = (pod for each in (key, *self._links.gangs_in(key)) for pod in self.members.get(each, {}).values())
        return [*linked, *(replace(pod, link=Link(key)) for pod in self._unlinked.get(key, {}).values())]

    def _group(self, key: GangId, pods: list[Pod]) -> dict[str, Pod]:
        lookups, clock = Lookups(self._directory), Clock(self._now)
        has_whole_workload = bool(self._links.gangs_in(key)) or link_of(pods[0]).workload_gang == key
        grouper = PodGrouper(OwnerGroup(pods, lookups, has_whole_workload), lookups, self._surroundings, clock)
        self._grouped[key], self._asked[key] = set(grouper.pods), lookups.asked
        for name in lookups.asked:
            self._askers.setdefault(name, set()).add(key)
        if clock.was_read:
            self._clocks[key] = clock
        if grouper.reads_nodes:
            self._reading_nodes.add(key)
        if grouper.ignored:
            self._ignored[key] = grouper.ignored
        return grouper.pods

    def _forget(self, owner_group: GangId) -> set[str]:
        """Drops the last grouping, and returns the keys of the pods that it made."""
        for name in self._asked.pop(owner_group, ()):
            self._askers[name].remove(owner_group)
            if not self._askers[name]:
                del self._askers[name]
        self._clocks.pop(owner_group, None)
        self._reading_nodes.discard(owner_group)
        self._ignored.pop(owner_group, None)
        return self._grouped.pop(owner_group, set())
