"""Our pods that link to something, by family, and what each family was last cast as."""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gangline.engine.gangs.directory import Directory, Listed, Lookups, Name
from gangline.engine.gangs.grouper import PodGrouper
from gangline.model.pods import GangId, Link, Pod


class OwnerIndex:
    def __init__(self, repair_timeout: Callable[[Pod], float]) -> None:
        self.directory = Directory()
        self.members: dict[GangId, dict[str, Pod]] = {}  # as given
        self.dialects: Counter[str] = Counter()  # how many pods use each
        self.ignored: dict[GangId, set[tuple[str, str]]] = {}
        self._repair_timeout = repair_timeout
        self._unlinked: dict[GangId, dict[str, Pod]] = {}  # members that say nothing, for whom a fellow may speak
        self._cast: dict[GangId, set[str]] = {}
        self._asked: dict[GangId, set[Name]] = {}
        self._askers: dict[Name, set[GangId]] = {}
        self._holds_until: dict[GangId, float] = {}
        self._outdated: set[GangId] = set()
        self._now = -float("inf")

    def count(self, pod: Pod, sign: int) -> None:
        assert pod.link
        family = pod.link.family
        self._outdated.add(family)
        self.dialects[pod.link.dialect] += sign
        self._file(self.members, family, pod, sign)

    def count_unlinked(self, pod: Pod, sign: int) -> None:
        gang = pod.membership.gang
        if gang in self.members:
            self._outdated.add(gang)
        self._file(self._unlinked, gang, pod, sign)

    def count_listed(self, item: Listed, sign: int) -> None:
        for name in self.directory.count(item, sign):
            self._outdated.update(self._askers.get(name, ()))

    def outdate_holds(self) -> None:
        """A queue's repair timeout may have changed."""
        self._outdated.update(self._holds_until)

    def advance(self, now: float) -> None:
        self._outdated.update(key for key, until in self._holds_until.items() if (self._now < until) != (now < until))
        self._now = now

    @property
    def next_deadline(self) -> float | None:
        return min((until for until in self._holds_until.values() if until > self._now), default=None)

    def refresh(self) -> Iterator[tuple[str, Pod | None]]:
        """Each pod of the families that have changed, as it should be now. None for one that is no longer expected."""
        while self._outdated:
            family = self._outdated.pop()
            members, before, pods = self.members.get(family, {}), self._forget(family), dict[str, Pod]()
            unlinked = self._unlinked.get(family, {})
            if members:
                lookups, given = Lookups(self.directory), list(members.values())
                if unlinked and any(pod.link and pod.link.topology_request.gang for pod in given):
                    given += (replace(pod, link=Link(family)) for pod in unlinked.values())
                cast = PodGrouper(given, lookups, self._now, self._repair_timeout)
                self._remember(family, cast, lookups.asked)
                pods = cast.pods
            yield from ((key, members.get(key) or unlinked.get(key)) for key in before - pods.keys())
            yield from pods.items()

    def _file(self, table: dict[GangId, dict[str, Pod]], family: GangId, pod: Pod, sign: int) -> None:
        if sign > 0:
            table.setdefault(family, {})[pod.key] = pod
            return
        self._cast.get(family, set()).discard(pod.key)
        del table[family][pod.key]
        if not table[family]:
            del table[family]

    def _remember(self, family: GangId, cast: PodGrouper, asked: set[Name]) -> None:
        self._cast[family], self._asked[family] = set(cast.pods), asked
        for name in asked:
            self._askers.setdefault(name, set()).add(family)
        if cast.holds_until is not None:
            self._holds_until[family] = cast.holds_until
        if cast.ignored:
            self.ignored[family] = cast.ignored

    def _forget(self, family: GangId) -> set[str]:
        for name in self._asked.pop(family, ()):
            self._askers[name].remove(family)
            if not self._askers[name]:
                del self._askers[name]
        self._holds_until.pop(family, None)
        self.ignored.pop(family, None)
        return self._cast.pop(family, set())
