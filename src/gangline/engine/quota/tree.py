"""The queues as a hierarchy. A faulty queue is named and left out, and harms no other."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gangline.model.gpus import AT, stand_for_each_other, without_model
from gangline.model.queues import DEFAULT_QUEUE, MAX_DEPTH, Amounts, Fault, FaultKind, Queue, inherited_repair_timeout
from gangline.model.resources import is_device


@dataclass(slots=True, eq=False)
class QuotaNode:
    """A queue in the hierarchy, with its figures. Every amount covers the queues below it too."""

    spec: Queue
    is_implicit: bool = False  # it stands for the work that runs in its parent itself, and has the parent's name
    path: tuple["QuotaNode", ...] = ()  # itself, then its ancestors
    children: list["QuotaNode"] = field(default_factory=list)
    quota: dict[str, int] = field(default_factory=dict)  # no higher than its limit
    reserve: dict[str, int] = field(default_factory=dict)  # no higher than its quota
    governed: tuple[str, ...] = ()  # the resources on which it is compared with its siblings
    left_out: frozenset[str] = frozenset()  # of those here and above, what its quota does not name; but for devices
    # Of those, each GPU model where its quota names the total, and each total where it names models: what it does name.
    stand_ins: dict[str, tuple[str, ...]] = field(default_factory=dict)
    model_quota_of: "QuotaNode | None" = None  # itself, or the nearest queue above it, whose quota names a model
    is_compared_by_model: bool = False
    only_by_model: tuple[str, ...] = ()  # the GPU resources of which some models are governed, and the total is not
    has_quotas: bool = False  # whether it or a sibling has one
    # Its own, or else those of the nearest queue above it:
    suspended_by: str = ""
    min_runtime: float = 0
    repair_timeout: float | None = None
    patience: float | None = None
    max_grace_period: float | None = None
    user_limit: Amounts = field(default_factory=dict)
    is_movable: bool = False
    # Kept by the quota tree:
    share: dict[str, int] = field(default_factory=dict)
    work: dict[str, int] = field(default_factory=dict)  # running and waiting
    demand: dict[str, int] = field(default_factory=dict)  # that, or its reserve if that is more
    use: dict[str, int] = field(default_factory=dict)
    protected_use: dict[str, int] = field(default_factory=dict)
    use_by_priority: dict[int, dict[str, int]] = field(default_factory=dict)  # on leaves only
    use_by_user: dict[str, dict[str, int]] = field(default_factory=dict)  # on those with a limit for each

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def parent(self) -> "QuotaNode | None":
        return self.path[1] if len(self.path) > 1 else None

    def counts(self, resource: str, charge: Amounts) -> bool:
        """Whether work with this charge answers for a resource here. One that the quota leaves out may be waived."""
        return resource not in self.left_out or not any(map(charge.get, self.stand_ins.get(resource, self.quota)))

    def judged_on(self, resources: Iterable[str], charge: Amounts) -> list[str]:
        """What such work answers for here, in place of these resources: those that count, and stand-ins for others."""
        judged: list[str] = []
        for r in resources:
            judged += [r] if self.counts(r, charge) else filter(charge.get, self.stand_ins.get(r, ()))
        return judged

    def promised(self, resource: str) -> int:
        """Its quota. Where that names only models, they add up to its quota of the total."""
        if resource in self.quota or AT in resource:
            return self.quota.get(resource, 0)
        return sum([amount for named, amount in self.quota.items() if without_model(named) == resource])

    def least_share(self, resource: str) -> int:
        """Its fair share, as far as a bound may rely on it. Some work is judged on a stand-in."""
        return 0 if resource in self.stand_ins else self.share.get(resource, 0)

    @property
    def is_above_quota(self) -> bool:
        """Whether it uses more than its quota of anything on which it, or a queue above it, is compared."""
        return any(self.use.get(r, 0) > self.quota.get(r, 0) for queue in self.path for r in queue.governed)


class QueueHierarchy:
    """The queues that are in service, linked to their parents, and the faults of the others."""

    def __init__(self, declared: Mapping[str, Queue], ungoverned: tuple[str, ...]) -> None:
        """`ungoverned` is what siblings are compared on when none of them has a quota."""
        self.specs = {DEFAULT_QUEUE: Queue(DEFAULT_QUEUE), **declared}
        self.broken = {name: fault for name in sorted(self.specs) if (fault := _out_of_service(name, self.specs))}
        self.nodes = {name: QuotaNode(spec) for name, spec in sorted(self.specs.items()) if name not in self.broken}
        self.roots: list[QuotaNode] = []
        for queue in self.nodes.values():
            (self.nodes[queue.spec.parent].children if queue.spec.parent else self.roots).append(queue)
        self.leaves = dict(self.nodes)  # where the work that names each queue counts
        for name, queue in self.nodes.items():
            if queue.children:
                self.leaves[name] = QuotaNode(Queue(name, parent=name, quota=_not_handed_down(queue)), is_implicit=True)
                queue.children.append(self.leaves[name])
        default = self.nodes.get(DEFAULT_QUEUE)
        if default is None or default.children:  # running work whose queue is gone must be counted somewhere
            default = QuotaNode(Queue(""))
            self.roots.append(default)
        self.default = default
        _link(self.roots, (), ungoverned)

    def walk(self, siblings: list[QuotaNode] | None = None) -> Iterator[QuotaNode]:
        """Every queue, parents before their children."""
        for queue in self.roots if siblings is None else siblings:
            yield queue
            yield from self.walk(queue.children)

    def siblings_of(self, queue: QuotaNode) -> list[QuotaNode]:
        """The queues with the same parent, this one included."""
        return queue.parent.children if queue.parent else self.roots


def _not_handed_down(parent: QuotaNode) -> dict[str, int]:
    """What its children's quotas leave of a queue's, in the resources that they name."""
    quotas = [_quota_of(child.spec) for child in parent.children]
    return {
        r: max(amount - sum(quota.get(r, 0) for quota in quotas), 0)
        for r, amount in _quota_of(parent.spec).items()
        if any(r in quota for quota in quotas)
    }


def _quota_of(spec: Queue) -> dict[str, int]:
    return {r: min(amount, spec.limit.get(r, amount)) for r, amount in spec.quota.items()}


def _link(siblings: list[QuotaNode], above: tuple[QuotaNode, ...], ungoverned: tuple[str, ...]) -> None:
    """Fills in what each queue gets from its siblings and ancestors."""
    named = tuple(sorted({resource for queue in siblings for resource in queue.spec.quota}))
    by_model = any(AT in resource for resource in named)
    only_by_model = tuple(sorted(set(map(without_model, named)).difference(named)))
    for queue in siblings:
        spec = queue.spec
        queue.path, queue.governed, queue.has_quotas = (queue, *above), named or ungoverned, bool(named)
        queue.quota = _quota_of(spec)
        if queue.quota:
            queue.left_out = frozenset(r for each in queue.path for r in each.governed if not is_device(r)) - set(
                queue.quota
            )
        if queue.quota and (by_model or any(each.is_compared_by_model for each in above)):
            queue.stand_ins = _stand_ins(queue)
            queue.left_out |= queue.stand_ins.keys()
        queue.is_compared_by_model, queue.only_by_model = by_model, only_by_model
        queue.model_quota_of = next((each for each in queue.path if any(AT in r for r in each.quota)), None)
        queue.reserve = _reserve_of(queue)
        specs = [each.spec for each in queue.path]
        queue.suspended_by = next((each.name for each in specs if each.suspend), "")
        queue.min_runtime = next((each.min_runtime for each in specs if each.min_runtime is not None), 0)
        queue.repair_timeout = inherited_repair_timeout(spec.name, {each.name: each for each in specs})
        queue.patience = next((each.patience for each in specs if each.patience is not None), None)
        queue.max_grace_period = next((s.max_grace_period for s in specs if s.max_grace_period is not None), None)
        queue.user_limit = next((each.user_limit for each in specs if each.user_limit is not None), {})
        queue.is_movable = next((each.movable for each in specs if each.movable is not None), False)
        _link(queue.children, queue.path, ungoverned)


def _reserve_of(queue: QuotaNode) -> dict[str, int]:
    """Up to its quota. Models that the quota leaves out get what is left of its total, by their names."""
    spec, left, reserve = queue.spec, dict(queue.quota), {}
    for r in sorted(spec.reserve, key=lambda r: (r not in queue.quota, r)):
        total = without_model(r)
        most = queue.promised(r) if r in queue.quota or r == total else max(left.get(total, 0), 0)
        reserve[r] = min(spec.reserve[r], most, spec.limit.get(r, most))
        if r != total:
            left[total] = left.get(total, 0) - reserve[r]
    return reserve


def _stand_ins(queue: QuotaNode) -> dict[str, tuple[str, ...]]:
    left_out = {r for each in queue.path for r in each.governed} - queue.quota.keys()
    named = {r: tuple(x for x in sorted(queue.quota) if stand_for_each_other(x, r)) for r in left_out}
    return {resource: theirs for resource, theirs in named.items() if theirs}


def _out_of_service(name: str, specs: Mapping[str, Queue]) -> Fault | None:
    path = [name]
    while len(path) <= MAX_DEPTH:
        spec = specs[path[-1]]
        if spec.unreadable:
            return Fault(FaultKind.UNREADABLE, spec.name, spec.unreadable)
        if not spec.parent:
            return None
        if spec.parent not in specs:
            return Fault(FaultKind.MISSING_PARENT, spec.name, spec.parent)
        if spec.parent in path:
            return Fault(FaultKind.CYCLE, spec.parent, " -> ".join([*path[path.index(spec.parent) :], spec.parent]))
        path.append(spec.parent)
    return Fault(FaultKind.TOO_DEEP, name, bound=MAX_DEPTH)
