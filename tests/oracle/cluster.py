"""The objects of a cluster at one moment, sorted into nodes, gangs and queues."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gangline.model.cluster import ClusterObject, DeletedPod, DisruptionBudget, Namespace, PastRejections
from gangline.model.dated import DatedReservation
from gangline.model.nodes import Node
from gangline.model.owners import Job
from gangline.model.pods import GangId, Phase, Pod
from gangline.model.queues import Queue
from gangline.model.settings import Settings
from tests.oracle.dated import Dates
from tests.oracle.filters import Filters, Placed, matches
from tests.oracle.gangs import Gang
from tests.oracle.gpus import Gpus, amounts_charged
from tests.oracle.limits import with_its_queues_runtime
from tests.oracle.queues import Charge, QueueTree, is_device

_DOWN = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
_OPENING = {"pool", "cordon", "rest", "taints", "features", "node affinity"}


class Cluster:
    """What a pass starts from."""

    def __init__(
        self, objects: Sequence[ClusterObject], settings: Settings, time: float, default_queues: Mapping[str, str]
    ) -> None:
        """`default_queues` is where other schedulers' queues send pods that name none, by namespace or else by ""."""

        def every(kind):
            return [item for item in objects if isinstance(item, kind)]

        self.settings, self.time = settings, time
        rejections = [(p.node, p.started, p.namespace) for p in every(Pod) if p.is_rejected and self.is_ours(p)]
        rejections += [(past.key, *each) for past in every(PastRejections) for each in past.by_time()]
        resting = _resting(every(Node), rejections, time)
        self.filters = Filters(objects, settings.pool, resting)
        self.nodes = nodes = self.filters.nodes
        self.budgets = every(DisruptionBudget)
        self.dates = Dates(every(DatedReservation), nodes, every(Queue), settings, time)
        if self.dates.coming:
            self.filters.is_kept_out = self._is_kept_out
        # Sorted, since the searches here are bounded, and a verdict must not depend on the order of the objects.
        self.pods, self.deleted = sorted(every(Pod), key=lambda pod: pod.key), every(DeletedPod)

        # The pods on nodes: now, and once those that are terminating and not stuck have gone.
        self.now = [(pod, nodes[pod.node]) for pod in self.pods if pod.node in nodes and pod.phase is Phase.ACTIVE]
        self.later = [(pod, node) for pod, node in self.now if not self.is_leaving(pod)]
        self.outside = {name for name, node in nodes.items() if not matches(settings.pool, node.labels)}
        self.schedulable = [
            node
            for name, node in nodes.items()
            if name not in self.outside
            and name not in resting
            and not node.cordoned
            and not _DOWN & {taint.key for taint in node.taints}
        ]

        offered = {resource for node in nodes.values() for resource, amount in node.allocatable.items() if amount}
        self.gpus = Gpus(nodes.values(), every(Queue), settings, self.filters.devices.has_parts)
        self.planned: dict[str, Node] = {}  # where the plan that is being judged puts each pod
        self._open_to: dict[object, list[Node]] = {}
        self.tree = QueueTree(map(self.gpus.in_units, every(Queue)), {"cpu", "memory", *filter(is_device, offered)})
        self._kais = {queue.name for queue in every(Queue) if queue.counts_all_gpus}
        self._homes = {each.name: home for each in every(Namespace) if (home := each.labels.get("gangline.dev/queue"))}
        self._default_queues = {"": "default", **default_queues, **self._homes}

        self.pods = [self._under_its_queue(pod) if self.is_ours(pod) else pod for pod in self.pods]
        by_key = {pod.key: pod for pod in self.pods}
        self.now, self.later = ([(by_key[pod.key], node) for pod, node in view] for view in (self.now, self.later))
        members: dict[GangId, list[Pod]] = {}
        for pod in filter(self.is_ours, self.pods):
            members.setdefault(pod.membership.gang, []).append(pod)
        jobs = {job.uid: job.created for job in every(Job)}
        self.gangs = {key: Gang(pods, self._default_queue(key.namespace), jobs) for key, pods in members.items()}

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self.settings.scheduler_names

    def is_leaving(self, pod: Pod) -> bool:
        """Whether it is terminating, and not stuck."""
        if pod.deleted is None:
            return False
        limit, left = self.settings.stuck_after, pod.deleted - self.time
        is_slow = not pod.evicted_by_us and pod.deletion_grace - left >= limit and left > limit
        return -left < limit and not is_slow

    def is_outside(self, pod: Pod) -> bool:
        """Whether it runs on a node that is not in the pool."""
        return pod.node in self.outside

    def gang_of(self, pod: Pod) -> Gang:
        return self.gangs[pod.membership.gang]

    def queue_of(self, pod: Pod) -> str:
        return pod.policy.queue or self._default_queue(pod.namespace)

    def is_on_a_reservation(self, pod: Pod, node: Node | None = None) -> bool:
        """Whether its node, or this one, is reserved for its queue now."""
        name = node.name if node else pod.node or (self.planned[pod.key].name if pod.key in self.planned else "")
        return self.is_ours(pod) and self.dates.is_reserved_for(self.queue_of(pod), name)

    def charge(self, pod: Pod, node: Node | None = None) -> Charge:
        """On a node that is reserved for its queue, it counts only as a pod."""
        usual = self.usual_charge(pod, node)
        is_free = self.dates.active and self.is_on_a_reservation(pod, node)
        return usual._replace(requests=(("pods", 1),)) if is_free else usual

    def usual_charge(self, pod: Pod, node: Node | None = None) -> Charge:
        """A live pod counts with its gang. One that is terminating has left it."""
        if pod.deleted is not None:
            queue, priority = pod.policy.queue or self._default_queue(pod.namespace), pod.priority
        else:
            queue, priority = self.gang_of(pod).queue, self.gang_of(pod).priority
        amounts = _as_kai_counts(dict(pod.spec.requests)) if queue in self._kais else dict(amounts_charged(pod))
        node = node or (self.nodes.get(pod.node) if pod.node else self.planned.get(pod.key))
        user = self.limited_user(self.gang_of(pod)) if pod.deleted is None else ""
        return Charge(self.tree.leaf(queue), priority, tuple(sorted(self.gpus.charge(amounts, node).items())), user)

    def offered(self, amounts: Mapping[str, int], node: Node) -> Counter[str]:
        """What so much of a node's resources counts for in the queues' sums."""
        if not self._kais:
            return self.gpus.charge(amounts, node)
        cards = {"nvidia.com/gpu": _as_kai_counts(amounts)["nvidia.com/gpu"] + amounts.get("nvidia.com/gpu.shared", 0)}
        return self.gpus.charge(amounts, node) | self.gpus.charge(cards, node)

    def is_down(self, name: str) -> bool:
        return name not in self.nodes or bool(_DOWN & {taint.key for taint in self.nodes[name].taints})

    def is_uncharged(self, pod: Pod) -> bool:
        """Whether it is stuck on a node that is down."""
        return pod.deleted is not None and not self.is_leaving(pod) and self.is_down(pod.node)

    def open_to(self, pod: Pod) -> list[Node]:
        """The nodes that are not down, and that it could use but for its requests, its volumes and other pods."""
        if pod.spec not in self._open_to:
            up = (node for name, node in self.nodes.items() if not self.is_down(name))
            self._open_to[pod.spec] = [node for node in up if _OPENING.isdisjoint(self.filters.broken(pod, node, ()))]
        return self._open_to[pod.spec]

    def charges(self, pods: Iterable[Pod]) -> list[Charge]:
        return [self.charge(pod) for pod in pods]

    def on_nodes(self) -> list[Pod]:
        """Our pods that are bound in the pool and have not ended, even if their node is gone."""
        ours = filter(self.is_ours, self.pods)
        return [
            pod
            for pod in ours
            if pod.node and pod.phase is Phase.ACTIVE and not self.is_outside(pod) and not self.is_uncharged(pod)
        ]

    def in_use(self) -> list[Pod]:
        """The pods that count as their queue's use before any nomination does."""
        return [pod for pod in self.on_nodes() if not self.is_leaving(pod)]

    def free(self, placed: Placed) -> Counter[str]:
        """What these pods leave on the nodes that take new ones."""
        left = {
            node.name: Counter(node.allocatable) for node in self.schedulable if not self.dates.is_set_aside(node.name)
        }
        for pod, node in placed:
            if node.name in left:
                left[node.name].subtract(dict(pod.spec.requests))
        free: Counter[str] = Counter()
        for name, amounts in left.items():
            free.update(self.offered(+amounts, self.nodes[name]))
        return free

    def is_admitted(self, gang: Gang) -> bool:
        """Whether its queue takes its waiting members. A parent or a suspended one takes only what mends a gang."""
        if len(gang.queues) != 1 or gang.queue not in self.tree.queues:
            return False
        path, namespace = [self.tree.queues[name] for name in self.tree.paths[gang.queue]], gang.id.namespace
        if any(queue.namespaces is not None and namespace not in queue.namespaces for queue in path):
            return False
        if self._homes.get(namespace, gang.queue) != gang.queue and path[0].namespaces is None:
            return False
        is_broken = bool(gang.running) and not gang.has_minimum(gang.running)
        return is_broken or not (self.tree.children[gang.queue] or any(queue.suspend for queue in path))

    def setting(self, gang: Gang, field: str, default: float) -> float:
        """A field of the gang's queue that is inherited."""
        return self.tree.inherited(self.tree.leaf(gang.queue), field, default)

    def gives_way(self, gang: Gang) -> bool:
        """Whether it is finished or stalled, and its time has come. A protected gang's never does."""
        timeout = self.setting(gang, "repair_timeout", self.settings.repair_timeout)
        return not gang.protection and gang.gives_way(self.time, timeout)

    def eviction_delay(self, gang: Gang) -> float:
        """Three minutes by default where the cluster grows, and none once the autoscaler will add nothing at all."""
        settings, said = self.settings, [pod.scale_up for pod in gang.waiting if pod.scale_up]
        declined = [each for each in said if each.is_declined and (each.is_last or not each.key)]
        if settings.cluster_grows and any(not each.is_granted for each in declined):
            return 0
        return 180 * bool(settings.cluster_grows) if settings.eviction_delay is None else settings.eviction_delay

    def grace(self, pod: Pod) -> float:
        """How long it gets to stop, if it is evicted."""
        return min(pod.policy.grace, self.setting(self.gang_of(pod), "max_grace_period", math.inf))

    def limited_user(self, gang: Gang) -> str:
        """Its user, if its queue has a limit for each."""
        has_limit = gang.queue in self.tree.queues and self.setting(gang, "user_limit", {})
        return (max(pod.policy.user for pod in gang.live) or gang.id.namespace) if has_limit and gang.live else ""

    def _under_its_queue(self, pod: Pod) -> Pod:
        return with_its_queues_runtime(pod, self.tree, pod.policy.queue or self._default_queue(pod.namespace))

    def _is_kept_out(self, pod: Pod, node: Node) -> bool:
        return not pod.node and self.is_ours(pod) and self.dates.keeps_out(pod, self.queue_of(pod), node.name)

    def _default_queue(self, namespace: str) -> str:
        return self._default_queues.get(namespace) or self._default_queues[""]


def _as_kai_counts(amounts: Mapping[str, int]) -> Counter[str]:
    counted: Counter[str] = Counter()
    for resource, amount in amounts.items():
        if resource.startswith("nvidia.com/mig-"):
            counted["nvidia.com/gpu"] += amount * int(resource.removeprefix("nvidia.com/mig-").partition("g")[0])
        else:
            counted["nvidia.com/gpu" if resource == "amd.com/gpu" else resource] += amount
    return counted


def _resting(nodes: list[Node], rejections: list[tuple[str, float, str]], now: float) -> set[str]:
    """The nodes that rest. One namespace alone rests a quarter of those with the same devices, or one."""
    devices = {node.name: {r for r, amount in node.allocatable.items() if amount and is_device(r)} for node in nodes}
    names = devices.keys() & {name for name, _, _ in rejections}
    ends = {name: _end_of_rest([when for at, when, _ in rejections if at == name]) for name in names}
    blamed: dict[str, set[str]] = {}
    for name in sorted((name for name in names if now < ends[name]), key=lambda name: (ends[name], name)):
        last = max(when for at, when, _ in rejections if at == name)
        namespaces = {namespace for at, when, namespace in rejections if at == name and last - when <= 1800}
        alike = [other for other in devices if devices[other] == devices[name]]
        if len(namespaces) > 1 or sum(blamed.get(other) == namespaces for other in alike) < max(len(alike) // 4, 1):
            blamed[name] = namespaces
    return set(blamed)


def _end_of_rest(rejections: list[float]) -> float:
    """When a node's last rest ends. It rests for 10 minutes after three rejections in 30.

    A rest that begins within an hour of the last one's end is twice as long, up to 4 hours.
    """
    times, rests = sorted(rejections), []
    for count, time in enumerate(times, 1):
        if sum(time - other <= 1800 for other in times[:count]) < 3:
            continue
        start, doublings = rests[-1] if rests else (-math.inf, 0)
        since_its_end = time - start - _length(doublings)
        rests.append((time, doublings if since_its_end < 0 else doublings + 1 if since_its_end < 3600 else 0))
    return max((start + _length(doublings) for start, doublings in rests[-1:]), default=-math.inf)


def _length(doublings: int) -> float:
    return min(600 * 2**doublings, 4 * 3600)
