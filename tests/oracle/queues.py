"""The queue tree, what its queues use, and the caps on that, by docs/guides/queues.md."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gangline.model.queues import Queue

TOP = None  # stands above the queues that have no parent
_DEEPEST = 32
_OWN = "/"  # after a parent's name, it names the child that stands for the work that runs in the parent


class QueueTree:
    """The queues that are in service."""

    def __init__(self, declared: Iterable[Queue], basics: Iterable[str]) -> None:
        """`basics` are the governed resources of siblings that have no quota."""
        queues = {queue.name: queue for queue in declared}
        self.is_declared = bool(queues)
        queues.setdefault("default", Queue("default"))
        self.paths = {name: path for name in sorted(queues) if (path := _path_to_the_top(name, queues))}
        if "default" not in self.paths or any(queues[name].parent == "default" for name in self.paths):
            queues[""], self.paths[""] = Queue(""), ("",)  # what would count under it must count somewhere
        self.queues = {name: queues[name] for name in self.paths}
        self.children: dict[str | None, list[str]] = {name: [] for name in (TOP, *self.queues)}
        for name, queue in self.queues.items():
            self.children[queue.parent or TOP].append(name)
        self._named = {
            parent: {resource for name in siblings for resource in self.queues[name].quota}
            for parent, siblings in self.children.items()
        }
        self._basics = set(basics)
        for name in [name for name in self.queues if self.children[name]]:
            self._add_own_child(name)
        self.reserved = {resource for name, q in self.queues.items() for resource in q.reserve if q.reserve[resource]}

    def _add_own_child(self, name: str) -> None:
        left = {
            resource: max(self.quota(name, resource) - sum(self.quota(c, resource) for c in self.children[name]), 0)
            for resource in self._named[name].intersection(self.queues[name].quota)
        }
        own = name + _OWN
        self.queues[own], self.paths[own], self.children[own] = Queue(own, name, left), (own, *self.paths[name]), []
        self.children[name].append(own)

    def is_own(self, name: str) -> bool:
        """Whether it stands for the work that runs in a parent."""
        return name.endswith(_OWN)

    def leaf(self, name: str) -> str:
        """The queue under which work that names this one counts."""
        if name in self.queues:
            return name + _OWN if self.children[name] else name
        return "" if "" in self.queues else "default"

    def has_quotas(self, name: str) -> bool:
        """Whether it or a sibling has one."""
        return bool(self._named[self.queues[name].parent or TOP])

    def governed(self, name: str) -> set[str]:
        return self._named[self.queues[name].parent or TOP] or self._basics

    def counted(self, name: str, resources: Iterable[str], work: Counter[str]) -> list[str]:
        """Those of the resources on which this work is held to the queue's quota and share."""
        named = self.queues[name].quota
        uses_a_named_one = any(work[resource] for resource in named)
        return [
            r
            for r in resources
            if r in named or (not self.stand_ins(name, r, work) if is_device(r) else not uses_a_named_one)
        ]

    def stand_ins(self, name: str, resource: str, work: Counter[str]) -> list[str]:
        """What the quota names and the work uses in place of a resource: a model's total, or a total's models."""
        named = self.queues[name].quota
        related = (r for r in named if r.split("@")[0] == resource or resource.split("@")[0] == r)
        return [] if resource in named else [r for r in related if work[r]]

    def judged_on(self, name: str, resources: Iterable[str], work: Counter[str]) -> list[str]:
        return [each for r in resources for each in self.counted(name, [r], work) or self.stand_ins(name, r, work)]

    def promised(self, name: str, resource: str) -> int:
        """The quota by which shares are divided. Models add up to a total that it does not name."""
        named = self.queues[name].quota
        models = [] if resource in named else [r for r in named if r.startswith(resource + "@")]
        return sum(self.quota(name, r) for r in models or [resource])

    def up_to_limit(self, name: str, resource: str, amount: int) -> int:
        return min(amount, self.queues[name].limit.get(resource, amount))

    def quota(self, name: str, resource: str) -> int:
        return self.up_to_limit(name, resource, self.queues[name].quota.get(resource, 0))

    def reserve(self, name: str, resource: str) -> int:
        queue, plain = self.queues[name], resource.split("@")[0]
        most = self.promised(name, resource)
        if resource != plain and resource not in queue.quota:
            before = (r for r in queue.reserve if r.startswith(plain + "@") and (r in queue.quota or r < resource))
            most = max(self.quota(name, plain) - sum(self.reserve(name, r) for r in before), 0)
        return self.up_to_limit(name, resource, min(queue.reserve.get(resource, 0), most))

    def inherited(self, name: str, field: str, default: float) -> float:
        """The queue's own setting, else that of the nearest queue above it that has one."""
        values = (getattr(self.queues[each], field) for each in self.paths[name])
        return next((value for value in values if value is not None), default)

    def branches(self, ours: str, theirs: str) -> tuple[str, str]:
        """The two queues at which the paths down to two leaves part."""
        pairs = zip(reversed(self.paths[ours]), reversed(self.paths[theirs]), strict=False)
        return next((one, other) for one, other in pairs if one != other)


def is_device(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _path_to_the_top(name: str, queues: Mapping[str, Queue]) -> tuple[str, ...]:
    """The queue and then its ancestors, or nothing if it is out of service."""
    path: list[str] = []
    while name in queues and not queues[name].unreadable and len(path) < _DEEPEST:
        path.append(name)
        if not (name := queues[name].parent):
            return tuple(path)
    return ()


class Charge(NamedTuple):
    """What one pod counts for."""

    leaf: str
    priority: int
    requests: tuple[tuple[str, int], ...]
    user: str = ""  # where its queue has a limit for each

    def of(self, resource: str) -> int:
        return next((amount for name, amount in self.requests if name == resource), 0)


def total(charges: Iterable[Charge]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for charge in charges:
        amounts.update(dict(charge.requests))
    return amounts


class Usage:
    """What each queue uses, with the queues below it. One that has a `base` holds only the difference from that."""

    def __init__(self, tree: QueueTree, charges: Iterable[Charge] = (), base: "Usage | None" = None) -> None:
        self.tree, self._base = tree, base
        self._by_queue: Counter[tuple[str, str]] = Counter()
        self._by_priority: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        self.add(charges)

    def add(self, charges: Iterable[Charge], times: int = 1) -> None:
        for charge, count in Counter(charges).items():
            for resource, amount in charge.requests:
                self._by_priority[charge.leaf, resource][charge.priority] += amount * count * times
                for name in (*self.tree.paths[charge.leaf], *[(charge.leaf, charge.user)] * bool(charge.user)):
                    self._by_queue[name, resource] += amount * count * times

    def changed(self, more: Iterable[Charge] = (), less: Iterable[Charge] = ()) -> "Usage":
        """A view of it with these added and those taken off."""
        view = Usage(self.tree, more, base=self)
        view.add(less, -1)
        return view

    def resources(self) -> set[str]:
        return {resource for _, resource in self._by_queue}

    def of(self, name: str | tuple[str, str], resource: str) -> int:
        """The use of a queue, or of one user in a leaf."""
        return self._by_queue[name, resource] + (self._base.of(name, resource) if self._base else 0)

    def below(self, leaf: str, priority: int, resource: str) -> int:
        """What the leaf's work of lower priority uses."""
        own = sum(amount for each, amount in self._by_priority.get((leaf, resource), {}).items() if each < priority)
        return own + (self._base.below(leaf, priority, resource) if self._base else 0)

    def spoken_for(self, resource: str, name: str | None = TOP) -> int:
        """All use, and the reserves that lie idle."""
        children = self.tree.children[name]
        amount = sum(self.spoken_for(resource, child) for child in children) if children else self.of(name, resource)
        return amount if name is TOP else max(amount, self.tree.reserve(name, resource))


def broken_caps(usage: Usage, new: Counter[Charge], reservable: Mapping[str, int]) -> Iterator[str]:
    """The limits and reserves that this new work, which `usage` includes, breaks.

    `reservable` is what is idle or in a queue's use. Work that its own reserve covers takes nothing from others.
    """
    tree = usage.tree
    asked = {(name, r) for charge in new for name in tree.paths[charge.leaf] for r, _ in charge.requests}
    for name, resource in sorted(asked):
        if (used := usage.of(name, resource)) > tree.up_to_limit(name, resource, used):
            yield f"queue {name} would be over its limit of {resource}"
    for leaf, user, resource in sorted(
        {(each.leaf, each.user, r) for each in new if each.user for r, _ in each.requests}
    ):
        if usage.of((leaf, user), resource) > tree.inherited(leaf, "user_limit", {}).get(resource, math.inf):
            yield f"user {user} would be over the userLimit of {resource} in queue {leaf}"
    for resource in sorted(tree.reserved & {resource for _, resource in asked}):
        if usage.spoken_for(resource) > max(reservable[resource], usage.changed(less=new).spoken_for(resource)):
            yield f"a reserve of {resource} would be lent"
