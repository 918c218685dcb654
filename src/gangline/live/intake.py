"""Paces the objects that take long to take in, so that one namespace's do not delay another's binds.

A selector or a claim that the engine has not met must be matched with all pods or devices. An object that brings one
is held until just before the next pass, and then taken in if its namespace has time left. To the rest of the scheduler
that is no different from a watch that lags, except that a held pod counts at once toward an enforced end.
"""

import math
from collections import OrderedDict
from collections.abc import Callable

from gangline.live import clock, metrics
from gangline.live.cache import Cache, Key
from gangline.live.logs import RecurringWarning
from gangline.model.cluster import ClusterObject
from gangline.model.devices import ResourceClaim
from gangline.model.pods import Pod

_SECONDS_A_PASS = 0.05  # of CPU time, in even parts for the namespaces that have objects held
_SECONDS_AT_THE_START = 5  # the first plan should know every gang, if it can
_REST_PER_SECOND_OVER = 4  # one object may take longer than a namespace's whole part

_Held = OrderedDict[Key, tuple[ClusterObject, Callable[[], None]]]


class Intake:
    """The objects that are held, by namespace and in the order of their arrival."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._held: dict[str, _Held] = {}
        self._rests_until: dict[str, float] = {}
        self._seconds: float = _SECONDS_AT_THE_START
        self._warning = RecurringWarning("taking objects in slowly")

    @property
    def seconds_until_due(self) -> float:
        """Until `take` has work to do."""
        now = clock.monotonic()
        return min((self._rests_until.get(namespace, now) - now for namespace in self._held), default=math.inf)

    def offer(self, item: ClusterObject, put: Callable[[], None]) -> bool:
        """Calls `put`, now or in `take`, unless it is offered again or discarded first. Tells whether it is held."""
        if (self._cache.engine.must_look_up(item) or self._has_a_held_claim(item)) and self._may_wait(item):
            self._held.setdefault(_namespace_of(item.key), OrderedDict())[type(item), item.key] = item, put
            self._cache.changed.set()
            self._cache.has_arrivals |= _namespace_of(item.key) not in self._rests_until
            return True
        self.discard(type(item), item.key)
        put()
        return False

    def discard(self, kind: type, key: str) -> None:
        if self._held and (held := self._held.get(_namespace_of(key))):
            held.pop((kind, key), None)

    def take(self) -> None:
        """Takes in as much as there is time for."""
        now, seconds, self._seconds = clock.monotonic(), self._seconds, _SECONDS_A_PASS
        self._rests_until = {namespace: until for namespace, until in self._rests_until.items() if until > now}
        if due := [namespace for namespace in self._held if namespace not in self._rests_until]:
            self._cache.engine.refresh()  # what others have changed is not counted
        for namespace in due:
            if (over := self._take_from(self._held[namespace], seconds / len(due))) > 0:
                self._rests_until[namespace] = clock.monotonic() + _REST_PER_SECOND_OVER * over
        self._held = {namespace: held for namespace, held in self._held.items() if held}
        metrics.HELD_OBJECTS.set(sum(map(len, self._held.values())))
        if self._held:
            most = max(self._held, key=lambda namespace: len(self._held[namespace]))
            self._warning.report(f"{len(self._held[most])} have selectors or claims of their own", namespace=most)
        else:
            self._warning.clear()

    def _take_from(self, held: _Held, seconds: float) -> float:
        """Returns by how much that took longer."""
        engine, left = self._cache.engine, seconds
        while held:
            item, put = next(iter(held.values()))
            is_new = engine.must_look_up(item)  # else an earlier one, such as a fellow member, has brought the same
            if is_new and left <= 0:
                break
            held.popitem(last=False)
            began = clock.cpu()
            put()
            if is_new:
                engine.refresh()
                left -= clock.cpu() - began
        return -left

    def _has_a_held_claim(self, item: ClusterObject) -> bool:
        """Such a pod would be told that its claim does not exist."""
        if not isinstance(item, Pod) or not (held := self._held.get(item.namespace)):
            return False
        return any((ResourceClaim, f"{item.namespace}/{each.name}") in held for each in item.claims)

    def _may_wait(self, item: ClusterObject) -> bool:
        """Whether no room could be given twice meanwhile."""
        seen = self._cache.seen.get((type(item), item.key))
        if isinstance(item, Pod):
            has_room = not item.waits or item.nominated or self._cache.engine.has_devices(item)
            return not has_room and (not isinstance(seen, Pod) or seen.uid == item.uid)
        return seen is None


def _namespace_of(key: str) -> str:
    return key.partition("/")[0]
