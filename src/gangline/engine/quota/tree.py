"""The queues as a tree of accounts. A faulty queue is named and left out, and harms no other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gangline.model.queues import DEFAULT_QUEUE, MAX_DEPTH, UNLIMITED, Fault, FaultKind, Queue, inherited_repair_timeout


@dataclass(slots=True, eq=False)
class QuotaNode:
    """A queue in the books. Every amount covers the queues below it too."""

    queue: Queue
    path: tuple["QuotaNode", ...] = ()  # itself, then its ancestors
    children: list["QuotaNode"] = field(default_factory=list)
    quota: dict[str, int] = field(default_factory=dict)  # no higher than its limit
    reserve: dict[str, int] = field(default_factory=dict)  # no higher than its quota
    governed: tuple[str, ...] = ()  # the resources on which it is compared with its siblings
    has_quotas: bool = False  # whether it or a sibling has one
    # Its own, or else those of the nearest queue above it:
    suspended_by: str = ""
    min_runtime: float = 0
    repair_timeout: float | None = None
    # The books' figures:
    share: dict[str, int] = field(default_factory=dict)
    demand: dict[str, int] = field(default_factory=dict)
    asked: dict[str, int] = field(default_factory=dict)  # its demand, before its reserve raises that
    use: dict[str, int] = field(default_factory=dict)
    protected_use: dict[str, int] = field(default_factory=dict)
    use_by_priority: dict[int, dict[str, int]] = field(default_factory=dict)  # on leaves only

    @property
    def name(self) -> str:
        return self.queue.name

    @property
    def parent(self) -> "QuotaNode | None":
        return self.path[1] if len(self.path) > 1 else None

    @property
    def is_above_quota(self) -> bool:
        """On anything on which it, or a queue above it, is compared."""
        return any(self.use.get(r, 0) > self.quota.get(r, 0) for account in self.path for r in account.governed)


class Tree:
    def __init__(self, declared: Mapping[str, Queue], ungoverned: tuple[str, ...]) -> None:
        """`ungoverned` is what siblings are compared on when none of them has a quota."""
        self.queues = {DEFAULT_QUEUE: Queue(DEFAULT_QUEUE), **declared}
        self.broken = {name: fault for name in sorted(self.queues) if (fault := _out_of_service(name, self.queues))}
        self.accounts = {
            name: QuotaNode(queue) for name, queue in sorted(self.queues.items()) if name not in self.broken
        }
        self.roots: list[QuotaNode] = []
        for account in self.accounts.values():
            parent = account.queue.parent
            (self.accounts[parent].children if parent else self.roots).append(account)
        default = self.accounts.get(DEFAULT_QUEUE)
        if default is None or default.children:  # running work whose queue is gone must be counted somewhere
            default = QuotaNode(Queue(""))
            self.roots.append(default)
        self.default = default
        self._settle(self.roots, (), ungoverned)

    def walk(self, siblings: list[QuotaNode] | None = None) -> Iterator[QuotaNode]:
        """Parents before their children."""
        for account in self.roots if siblings is None else siblings:
            yield account
            yield from self.walk(account.children)

    def siblings_of(self, account: QuotaNode) -> list[QuotaNode]:
        """With itself."""
        return account.parent.children if account.parent else self.roots

    def faults(self) -> Iterator[Fault]:
        yield from self.broken.values()
        for account in self.walk():
            yield from warnings_on(account)

    def _settle(self, siblings: list[QuotaNode], above: tuple[QuotaNode, ...], ungoverned: tuple[str, ...]) -> None:
        named = tuple(sorted({resource for account in siblings for resource in account.queue.quota}))
        for account in siblings:
            queue = account.queue
            account.path, account.governed, account.has_quotas = (account, *above), named or ungoverned, bool(named)
            account.quota = {r: min(amount, queue.limit.get(r, amount)) for r, amount in queue.quota.items()}
            account.reserve = {r: min(amount, account.quota.get(r, 0)) for r, amount in queue.reserve.items()}
            queues = [each.queue for each in account.path]
            account.suspended_by = next((each.name for each in queues if each.suspend), "")
            account.min_runtime = next((each.min_runtime for each in queues if each.min_runtime is not None), 0)
            account.repair_timeout = inherited_repair_timeout(queue.name, self.queues)
            self._settle(account.children, account.path, ungoverned)


def warnings_on(account: QuotaNode) -> Iterator[Fault]:
    queue = account.queue
    for resource, amount in sorted(queue.quota.items()):
        if amount > queue.limit.get(resource, amount):
            yield Fault(FaultKind.QUOTA_ABOVE_LIMIT, queue.name, resource, amount, queue.limit[resource])
    for resource, amount in sorted(queue.reserve.items()):
        if amount > account.reserve[resource]:
            yield Fault(FaultKind.RESERVE_ABOVE_QUOTA, queue.name, resource, amount, account.reserve[resource])
    for resource in account.governed if account.has_quotas else ():
        promised, own = sum(child.quota.get(resource, 0) for child in account.children), account.quota.get(resource, 0)
        if UNLIMITED > promised > own:
            yield Fault(FaultKind.CHILDREN_PROMISED_MORE, queue.name, resource, promised, own)
        if queue.quota and resource not in queue.quota:
            yield Fault(FaultKind.QUOTA_LEAVES_OUT, queue.name, resource)


def _out_of_service(name: str, queues: Mapping[str, Queue]) -> Fault | None:
    path = [name]
    while len(path) <= MAX_DEPTH:
        queue = queues[path[-1]]
        if queue.unreadable:
            return Fault(FaultKind.UNREADABLE, queue.name, queue.unreadable)
        if not queue.parent:
            return None
        if queue.parent not in queues:
            return Fault(FaultKind.MISSING_PARENT, queue.name, queue.parent)
        if queue.parent in path:
            return Fault(FaultKind.CYCLE, queue.parent, " -> ".join([*path[path.index(queue.parent) :], queue.parent]))
        path.append(queue.parent)
    return Fault(FaultKind.TOO_DEEP, name, bound=MAX_DEPTH)
