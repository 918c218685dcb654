"""Queues that allow what Kueue's ClusterQueues and cohorts do. docs/guides/from-kueue.md has the rules."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.pod_spec import read_selector
from gangline.formats.kueue.flavors import FlavorModels
from gangline.formats.kueue.objects import ClusterQueue, Cohort, KueueObjects, LocalQueue, Quantity, ResourceQuota
from gangline.formats.quantities import parse_thousandths, to_amount
from gangline.model.gpus import AT, of_model, without_model
from gangline.model.nodes import Node
from gangline.model.queues import MAX_DEPTH, QUEUE_LABEL, Conversion, Queue
from gangline.model.resources import MAX_AMOUNT
from gangline.model.selectors import Labels, Operator, matches
from gangline.model.settings import Settings

_NAME_LABEL = "kubernetes.io/metadata.name"
_DEFAULT_LOCAL_QUEUE = "default"  # jobs that name none go to it
_MAX_WEIGHT = 1_000_000


class _Quota(NamedTuple):
    """The figures of one flavor and resource, with those of the queues below."""

    nominal: int
    borrowing: int | None = None
    lending: int | None = None


_Quotas = dict[tuple[str, str], _Quota]  # by flavor and resource


@dataclass(eq=False)
class _Member:
    """A ClusterQueue or a cohort, in its tree."""

    item: ClusterQueue | Cohort
    name: str  # of its Queue
    parent: "_Member | None" = None
    children: list["_Member"] = field(default_factory=list)

    @property
    def source(self) -> str:
        return f"{type(self.item).__name__} {self.item.metadata.name}"

    def walk(self) -> Iterator["_Member"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def quotas(self) -> _Quotas:
        """A cohort's own nominal quota is on top of its members'."""
        with concerning(self.source):
            flavors = (flavor for group in self.item.spec.resource_groups for flavor in group.flavors)
            quotas = {(flavor.name, each.name): _quota_of(each) for flavor in flavors for each in flavor.resources}
        for key, theirs in (each for child in self.children for each in child.quotas().items()):
            own = quotas.get(key, _Quota(0))
            quotas[key] = own._replace(nominal=own.nominal + theirs.nominal)
        return quotas


class Converter:
    """Makes a Queue of each ClusterQueue and cohort."""

    def __init__(
        self,
        objects: KueueObjects,
        nodes: Sequence[Node],
        namespaces: Mapping[str, Labels],
        settings: Settings,
        is_gpu: Callable[[str], bool],
    ) -> None:
        self._objects, self._namespaces, self._roots = objects, namespaces, _trees(objects)
        self._with_gpus = sorted({key for root in self._roots for key in root.quotas() if is_gpu(key[1])})
        gpu_nodes = [node for node in nodes if any(n and is_gpu(r) for r, n in node.allocatable.items())]
        self._models = FlavorModels(objects.flavors, {flavor for flavor, _ in self._with_gpus}, gpu_nodes, settings)
        self._in_total = {resource for flavor, resource in self._with_gpus if flavor not in self._models.of}
        self._local_queues: dict[str, list[LocalQueue]] = {}  # by namespace
        for _, each in sorted(objects.local_queues.items()):
            self._local_queues.setdefault(each.metadata.namespace_or_default, []).append(each)

    def conversions(self) -> Iterator[Conversion]:
        """Parents come before their children."""
        steps = [f"set gpuModelLabel: {self._models.label} in the settings, as its flavors name their models by that"]
        for root in self._roots:
            evicting = {each for each in root.walk() if _evicts_others(each)}
            for member in root.walk():
                conversion = self._conversion(
                    member, is_reclaimable=bool(evicting - {member}), is_evicting=bool(evicting)
                )
                yield conversion._replace(steps=(*steps * self._models.needs_a_setting, *conversion.steps))
                steps = []

    def _conversion(self, member: _Member, is_reclaimable: bool, is_evicting: bool) -> Conversion:
        item, quotas = member.item, member.quotas()
        quota, limit, reserve = self._amounts(quotas, may_borrow=member.parent is not None)
        queue = Queue(member.name, member.parent.name if member.parent else "", quota, limit, reserve, _weight(member))
        if not isinstance(item, ClusterQueue):
            return Conversion(queue, member.source)
        namespaces, losses = self._admitted(item), list(_losses(item, is_evicting))
        losses += (
            loss for flavor in dict.fromkeys(flavor for flavor, _ in quotas) for loss in self._models.losses(flavor)
        )
        if namespaces is None and item.spec.namespace_selector != wire.LabelSelector():
            losses.append("its namespaceSelector, since no Namespace or LocalQueue was read; all may submit")
        homes, steps = [], []
        for namespace in sorted(namespaces or ()):
            for local in (
                x for x in self._local_queues.get(namespace, ()) if x.spec.cluster_queue == item.metadata.name
            ):
                losses += _losses_of_local(local)
                if self._is_home(local):
                    homes.append(namespace)
                else:
                    label = f"{keys.KUEUE_QUEUE}={local.metadata.name}"
                    steps.append(
                        f"in the namespace {namespace}, label jobs {QUEUE_LABEL}={queue.name} in place of {label}"
                    )
        queue = replace(
            queue,
            limit=self._closed_models(quotas) | limit,
            reclaimable=is_reclaimable or not member.parent,
            namespaces=namespaces,
            suspend=item.spec.stop_policy != "None",
        )
        return Conversion(queue, member.source, tuple(losses), tuple(steps), tuple(dict.fromkeys(homes)))

    def _amounts(self, quotas: _Quotas, may_borrow: bool) -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
        """Its quota, limit and reserve. Flavors that come to one resource are added up."""
        alike: dict[str, list[_Quota]] = {}
        for (flavor, resource), each in quotas.items():
            for name in self._names(flavor, resource):
                alike.setdefault(name, []).append(each)
        quota, limit, reserve = {}, {}, {}
        for name, theirs in alike.items():
            quota[name] = min(sum(each.nominal for each in theirs), MAX_AMOUNT)
            borrowing = [each.borrowing if may_borrow else 0 for each in theirs]
            if None not in borrowing:
                limit[name] = min(quota[name] + sum(filter(None, borrowing)), MAX_AMOUNT)
            if kept := sum(max(each.nominal - each.lending, 0) for each in theirs if each.lending is not None):
                reserve[name] = min(kept, MAX_AMOUNT)
        return quota, limit, reserve

    def _names(self, flavor: str, resource: str) -> list[str]:
        """What a flavor's resource counts as in a Queue."""
        model = self._models.of.get(flavor) if (flavor, resource) in self._with_gpus else None
        return [resource] if not model else [of_model(resource, model), *[resource] * (resource in self._in_total)]

    def _closed_models(self, quotas: _Quotas) -> dict[str, int]:
        """Limits of 0, since a ClusterQueue gets nothing of a flavor that it does not list."""
        listed = {name for key in quotas for name in self._names(*key)}
        every = {name for key in self._with_gpus for name in self._names(*key)}
        every |= {
            of_model(without_model(name), model) for name in every if AT in name for model in self._models.on_nodes
        }
        # A flavor with no known model may be on nodes of any.
        open_ = {resource for flavor, resource in quotas if flavor not in self._models.of}
        return {name: 0 for name in sorted(every - listed) if without_model(name) not in open_}

    def _admitted(self, queue: ClusterQueue) -> frozenset[str] | None:
        """The namespaces that its selector admits and that have a LocalQueue for it. None for all."""
        if queue.spec.namespace_selector is None:
            return frozenset()
        with concerning(f"ClusterQueue {queue.metadata.name}"):
            selector = read_selector(queue.spec.namespace_selector)
        by_name = tuple(each for each in selector if each.key == _NAME_LABEL)
        if self._local_queues:
            theirs = (x for x in self._objects.local_queues.values() if x.spec.cluster_queue == queue.metadata.name)
            names: Iterable[str] = (each.metadata.namespace_or_default for each in theirs)
        else:
            names = [*self._namespaces, *(name for x in by_name if x.operator is Operator.IN for name in x.values)]
            if not selector or not names:
                return None

        def admits(name: str) -> bool:
            labels = self._namespaces.get(name)
            return matches(by_name if labels is None else selector, {**(labels or {}), _NAME_LABEL: name})

        return frozenset(filter(admits, names))

    def _is_home(self, local: LocalQueue) -> bool:
        """Whether its ClusterQueue is where the jobs of its namespace go, unless they say otherwise."""
        beside = self._local_queues[local.metadata.namespace_or_default]
        default = [each for each in beside if each.metadata.name == _DEFAULT_LOCAL_QUEUE] or beside
        return {each.spec.cluster_queue for each in default} == {local.spec.cluster_queue}


def _trees(objects: KueueObjects) -> list[_Member]:
    items: list[Cohort | ClusterQueue] = [*objects.cohorts.values(), *objects.cluster_queues.values()]
    cohorts, taken = {}, {*objects.cluster_queues, *objects.cohorts, *(each.parent for each in items)}
    for name in sorted({*objects.cohorts, *filter(None, (each.parent for each in items))}):
        own = name
        while own in (taken if own != name else objects.cluster_queues):  # Kueue names the two kinds apart
            own += "-cohort"
        cohorts[name] = _Member(objects.cohorts.get(name) or Cohort(metadata=wire.Metadata(name=name)), own)
    members = [*cohorts.values(), *(_Member(each, name) for name, each in sorted(objects.cluster_queues.items()))]
    for member in members:
        member.parent = cohorts.get(member.item.parent)
        if member.parent:
            member.parent.children.append(member)
    for member in members:
        above: _Member | None = member
        for _ in range(MAX_DEPTH):
            above = above and above.parent
        if above:
            raise InputError(f"{member.source}: its cohorts form a cycle, or are more than {MAX_DEPTH} levels deep")
    return [member for member in members if not member.parent]


def _quota_of(given: ResourceQuota) -> _Quota:
    def amount(quantity: Quantity) -> int:
        with concerning(given.name):
            return to_amount(given.name, parse_thousandths(str(quantity)))

    borrowing, lending = (
        None if each is None else amount(each) for each in (given.borrowing_limit, given.lending_limit)
    )
    return _Quota(amount(given.nominal_quota), borrowing, lending)


def _weight(member: _Member) -> int:
    """A whole number. Where Kueue's are fractions, those of all the siblings are scaled alike."""

    def thousandths(each: _Member) -> int:
        with concerning(f"{each.source}: fairSharing.weight"):
            return parse_thousandths(str(each.item.spec.fair_sharing.weight))

    if member.parent is None:
        return 1
    siblings = list(map(thousandths, member.parent.children))
    unit = max(math.gcd(1000, *siblings), -(-max(siblings) // _MAX_WEIGHT))
    return -(-thousandths(member) // unit)


def _evicts_others(member: _Member) -> bool:
    return isinstance(member.item, ClusterQueue) and member.item.spec.preemption.reclaim_within_cohort != "Never"


def _losses(queue: ClusterQueue, cohort_evicts: bool) -> Iterator[str]:
    spec, preemption = queue.spec, queue.spec.preemption
    reclaims = preemption.reclaim_within_cohort if queue.parent and cohort_evicts else "Any"
    losses = {
        "reclaimWithinCohort: Never (it may evict borrowers for its quota)": reclaims == "Never",
        "reclaimWithinCohort: LowerPriority (priorities are not compared across queues)": reclaims == "LowerPriority",
        "borrowWithinCohort (beyond its quota, it evicts only for its fair share)": (
            preemption.borrow_within_cohort.policy != "Never"
        ),
        "withinClusterQueue: Never (a pod preempts lower priorities, unless it has preemptionPolicy: Never)": (
            preemption.within_cluster_queue == "Never"
        ),
        "withinClusterQueue: LowerOrNewerEqualPriority (equal priorities are not preempted)": (
            preemption.within_cluster_queue == "LowerOrNewerEqualPriority"
        ),
        "StrictFIFO (later work may pass a gang, until that reserves its room)": spec.queueing_strategy == "StrictFIFO",
        "HoldAndDrain (it is suspended, and its work runs on)": spec.stop_policy == "HoldAndDrain",
        "its admission checks": bool(spec.admission_checks or spec.admission_checks_strategy),
        "admissionScope": spec.admission_scope is not None,
        "concurrentAdmissionPolicy": spec.concurrent_admission_policy is not None,
        "the order of its flavors (a pod's own preferred node affinity decides among equal models)": any(
            len(group.flavors) > 1 for group in spec.resource_groups
        ),
    }
    return (loss for loss, applies in losses.items() if applies)


def _losses_of_local(local: LocalQueue) -> Iterator[str]:
    if local.spec.stop_policy != "None":
        yield f"the stopPolicy of LocalQueue {local.metadata.key}"
    if str(local.spec.fair_sharing.weight) != "1":
        yield f"the weight of LocalQueue {local.metadata.key}"
