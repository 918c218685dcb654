"""Which PodGroup an operator's gang is in. A grouper links pods one by one, and the rest are in that gang already."""

from collections.abc import Collection

from gangline.engine.gangs.members import is_live, link_of
from gangline.model.pods import GangId, Pod


class GroupLinks:
    """The operators' gangs whose linked pods all name one PodGroup. Each is known by its own owner group."""

    def __init__(self) -> None:
        self.group_of: dict[GangId, GangId] = {}  # as of the last `refresh`
        self._gangs_in: dict[GangId, set[GangId]] = {}
        self._linked: dict[GangId, dict[str, Pod]] = {}
        self._changed: set[GangId] = set()

    def add(self, pod: Pod) -> None:
        if (link := link_of(pod)).group and link.workload_gang:
            self._linked.setdefault(link.workload_gang, {})[pod.key] = pod
            self._changed.add(link.workload_gang)

    def remove(self, pod: Pod) -> None:
        if (link := link_of(pod)).group and (gang := link.workload_gang):
            del self._linked[gang][pod.key]
            if not self._linked[gang]:
                del self._linked[gang]
            self._changed.add(gang)

    def is_linked(self, gang: GangId) -> bool:
        return gang in self._linked

    def gangs_in(self, group: GangId) -> Collection[GangId]:
        return self._gangs_in.get(group, ())

    def refresh(self, outdated: set[GangId]) -> set[GangId]:
        """Takes in the changes. Returns these owner groups, with the others that must be grouped again."""
        for gang in self._changed:
            pods = self._linked.get(gang, {}).values()
            groups = {link_of(pod).owner_group for pod in [pod for pod in pods if is_live(pod)] or pods}
            if old := self.group_of.pop(gang, None):
                outdated.add(old)
                self._gangs_in[old].remove(gang)
                if not self._gangs_in[old]:
                    del self._gangs_in[old]
            if len(groups) == 1:
                self.group_of[gang] = group = min(groups)
                self._gangs_in.setdefault(group, set()).add(gang)
            outdated.add(gang)
        self._changed.clear()
        return outdated | {self.group_of[gang] for gang in outdated if gang in self.group_of}
