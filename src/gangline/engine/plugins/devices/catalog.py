"""What drivers offer: classes, pools and taint rules, as the devices that reach each node."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from gangline.engine.plugins.devices.allocator import Use
from gangline.engine.plugins.devices.candidates import ClaimCandidates, Weight
from gangline.engine.plugins.devices.like_nodes import AttributesRead, LikeNodes, NodeDevices
from gangline.engine.plugins.devices.pools import DRIVER_RESOURCES, Group, Pool, PoolId, reaches
from gangline.engine.plugins.devices.selectors import MAX_TOTAL_COST, Selector, are_too_dear
from gangline.model.devices import (
    CLASS_RESOURCE,
    AllocatedDevice,
    ClaimSpec,
    DeviceClass,
    DeviceRequest,
    DeviceTaintRule,
    ResourceSlice,
)
from gangline.model.nodes import Node
from gangline.model.reasons import ClaimTrouble

Trouble = tuple[ClaimTrouble, str]


class CatalogChanges(NamedTuple):
    """What a refresh has changed."""

    nodes: set[str]
    pools: set[PoolId]
    claims: set[ClaimSpec]  # those that weigh otherwise, or have or had errors
    is_everything: bool  # a class has changed, or which resources devices count as


class Catalog:
    """The devices on offer, whoever has them. Filters find it through `NodeTable.offer`."""

    def __init__(self) -> None:
        self.version, self.batching = 0, True
        self.classes: dict[str, DeviceClass] = {}
        self.answering: dict[str, str] = {}  # the class that answers for each extended resource
        self.resources: frozenset[str] = frozenset()  # those, and all others that devices count as
        self.nodes: dict[str, Node] = {}  # as given
        self.devices: dict[str, NodeDevices] = {}  # of the nodes that have any
        self.pools: dict[PoolId, Pool] = {}
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._rules: dict[str, DeviceTaintRule] = {}
        self._pools_on: dict[str, set[PoolId]] = {}  # by the node that they name
        self._selecting: set[PoolId] = set()  # those that reach nodes otherwise
        self._totals: Counter[str] = Counter()  # of devices, of groups with parts of GPUs, and of each driver's pools
        self._selectors: dict[str, Selector] = {}
        self._too_dear: dict[frozenset[Selector], bool] = {}  # by a claim's
        self._claims: dict[ClaimSpec, ClaimCandidates | Trouble] = {}
        self._attributes: set[str] = set()  # the names that any device has had, of capacities too
        self._distinct: dict[tuple[str, ...], int] = {}  # devices, as told apart by these
        self._like_nodes: dict[AttributesRead, LikeNodes] = {}
        self._layouts: dict[Hashable, Hashable] = {}
        self._stale_pools: set[PoolId] = set()
        self._stale_nodes: set[str] = set()
        self._classes_changed = False

    @property
    def is_stale(self) -> bool:
        return bool(self._stale_pools or self._stale_nodes or self._classes_changed)

    @property
    def has_parts(self) -> bool:
        """Whether a claim could get less than a whole GPU."""
        return self._totals["parts"] > 0

    def set_object(self, old: Any, new: Any) -> None:
        match item := new or old:
            case DeviceClass():
                _set(self.classes, item.key, new)
                self._classes_changed = True
            case DeviceTaintRule():
                _set(self._rules, item.key, new)
                selectors = [each.selector for each in (old, new) if each and each.selector]
                self._stale_pools.update(
                    pool
                    for pool in self._slices
                    for x in selectors
                    if x.driver in ("", pool[0]) and x.pool in ("", pool[1])
                )
            case ResourceSlice():
                for each, value in ((old, None), (new, new)):
                    if each:
                        _set(self._slices.setdefault((each.driver, each.pool), {}), item.key, value)
                        self._stale_pools.add((each.driver, each.pool))

    def set_node(self, name: str, node: Node | None) -> None:
        old = self.nodes.get(name)
        _set(self.nodes, name, node)
        if self._selecting or name in self._pools_on:
            is_alike = old and node and old.allocatable == node.allocatable
            if not (is_alike and old and node and (old.labels == node.labels or not self._selecting)):
                self._stale_nodes.add(name)

    def with_devices(self, node: Node) -> Node:
        """The node with its cards among its allocatable resources."""
        groups = self.devices[node.name].groups if node.name in self.devices else ()
        if not any(group.cards for group in groups):
            return node
        allocatable = Counter(node.allocatable)
        for group in groups:
            allocatable.update(group.cards)
        model = next(filter(None, (group.model for group in groups)), "")
        return replace(node, allocatable=dict(allocatable), device_model=model)

    def own(self, node: str, resource: str) -> int:
        """How much of a resource the node's device plugin offers."""
        return self.nodes[node].allocatable.get(resource, 0) if node in self.nodes else 0

    def claim_for(self, resource: str, amount: int) -> ClaimSpec | None:
        """The claim that stands for a request of an extended resource, if a class answers for that."""
        name = (
            resource.removeprefix(CLASS_RESOURCE)
            if resource.startswith(CLASS_RESOURCE)
            else self.answering.get(resource)
        )
        return ClaimSpec(((DeviceRequest(resource, name, amount),),)) if name else None

    def candidates(self, spec: ClaimSpec) -> ClaimCandidates | Trouble:
        """A claim's candidates, or what keeps it from having any."""
        if (found := self._claims.get(spec)) is None:
            found = self._claims[spec] = self._look_up(spec)
        return found

    def has_looked_up(self, spec: ClaimSpec) -> bool:
        return spec in self._claims

    def find(self, result: AllocatedDevice) -> tuple[Group, int] | None:
        pool = self.pools.get(result.device[:2])
        return pool.find(result.device.name) if pool else None

    def use_of(self, result: AllocatedDevice) -> tuple[str, Use] | None:
        """What an allocated device takes, and on which node, unless it is wide. None if it is not on offer."""
        if not (found := self.find(result)):
            return None
        group, index = found
        return "" if group.is_wide else str(group.reach), group.use_of(index, result.consumed)

    def refresh(self) -> CatalogChanges:
        had_resources, answering = self.resources, self.answering
        if is_everything := self._classes_changed:
            self._forget_claims()
            newest_last = sorted(self.classes.values(), key=lambda each: (-each.created, each.key), reverse=True)
            self.answering = {each.extended_resource: each.key for each in newest_last if each.extended_resource}
        changes = CatalogChanges(self._stale_nodes, self._stale_pools, set(), is_everything)
        self._stale_nodes, self._stale_pools, self._classes_changed = set(), set(), False
        if is_everything and (answering or self.answering):
            changes.pools.update(self._slices)
        self._rebuild_pools(changes)
        for name in changes.nodes:
            _set(self.devices, name, self._devices_on(name))
        of_drivers = (resource for driver, resource in DRIVER_RESOURCES.items() if self._totals[driver])
        self.resources, self.version = frozenset([*self.answering, *of_drivers]), self.version + 1
        self._update_claims(changes)
        return changes._replace(is_everything=is_everything or self.resources != had_resources)

    def keep_only(self, in_use: Collection[ClaimSpec]) -> None:
        """Forgets the other claims, and their selectors, once there are many."""
        if len(self._claims) > 2 * len(in_use) + 64:
            self._claims = {spec: each for spec, each in self._claims.items() if spec in in_use}
            texts = {
                text for spec in in_use for request in spec.requests for each in request for text in each.selectors
            }
            texts.update(text for each in self.classes.values() for text in each.selectors)
            self._selectors = {text: each for text, each in self._selectors.items() if text in texts}
            self._too_dear.clear()
            kept = {each.like_nodes for each in self._claims.values() if isinstance(each, ClaimCandidates)}
            self._like_nodes = {read: each for read, each in self._like_nodes.items() if each in kept}
            for group in self._groups():
                group.verdicts.clear()

    def _rebuild_pools(self, changes: CatalogChanges) -> None:
        resources, selects = self._class_selectors(), False
        if len(self._layouts) > 2 * len(self.pools) + 64:
            self._layouts.clear()
        for key in changes.pools:
            old, new = self.pools.pop(key, None), None
            if self._slices.get(key):
                new = self.pools[key] = Pool(self._slices[key].values(), self._rules.values())
                for group in new.groups:
                    group.count_as(resources, lambda layout: self._layouts.setdefault(layout, layout))
            else:
                self._slices.pop(key, None)
            for pool, sign in ((old, -1), (new, 1)):
                if pool:
                    selects |= self._index(pool, sign)
                    changes.nodes.update(each for each in pool.reaches if isinstance(each, str))
        if selects:
            changes.nodes.update(self.nodes)

    def _index(self, pool: Pool, sign: int) -> bool:
        """Enters a pool or, with a negative sign, takes it out. Tells whether it selects nodes other than by name."""
        names = [each for each in pool.reaches if isinstance(each, str)]
        for name in names:
            _set(self._pools_on, name, self._pools_on.get(name, set()) ^ {pool.id} or None)
        if selects := len(names) < len(pool.reaches):
            self._selecting ^= {pool.id}
        self._totals[pool.id[0]] += sign
        for group in pool.groups:
            self._totals.update(devices=sign * len(group.devices), parts=sign * group.has_parts)
        return selects

    def _devices_on(self, name: str) -> NodeDevices | None:
        if (node := self.nodes.get(name)) is None:
            return None
        pools = [self.pools[key] for key in sorted(self._selecting.union(self._pools_on.get(name, ())))]
        groups = [group for pool in pools for group in pool.groups if reaches(group.reach, node)]
        broken = (
            f"the pool {'/'.join(x.id)} is incomplete or invalid"
            for x in pools
            if not x.is_usable and any(reaches(each, node) for each in x.reaches)
        )
        found = NodeDevices(tuple(sorted(groups, key=lambda group: group.is_wide)), next(broken, ""))
        return found if any(found) else None

    def _update_claims(self, changes: CatalogChanges) -> None:
        were_dear, self._too_dear, self._distinct, known = self._too_dear, {}, {}, len(self._attributes)
        groups = (group for key in changes.pools if key in self.pools for group in self.pools[key].groups)
        self._attributes.update(
            *(x for group in groups for each in group.devices for x in (each.attributes, each.capacity))
        )
        if len(self._attributes) > known or any(self._are_too_dear(x) != was for x, was in were_dear.items()):
            changes.claims.update(self._claims)
            self._forget_claims()
        changed = {
            each: [number for name in changes.nodes for number in each.update(name, self.devices.get(name))]
            for each in self._like_nodes.values()
        }
        for spec, claim in self._claims.items():
            if isinstance(claim, ClaimCandidates):
                weight: Weight | None = None if claim.has_errors else claim.weight
                for number in changed[claim.like_nodes]:
                    claim.update(number)
                if claim.has_errors or claim.weight != weight:
                    changes.claims.add(spec)

    def _forget_claims(self) -> None:
        self._claims.clear()
        self._like_nodes.clear()

    def _look_up(self, spec: ClaimSpec) -> ClaimCandidates | Trouble:
        if spec.unsupported:
            return ClaimTrouble.UNSUPPORTED, spec.unsupported
        selectors = {}
        for request in (each for alternatives in spec.requests for each in alternatives):
            if request.device_class not in self.classes:
                return ClaimTrouble.NO_CLASS, request.device_class
            selectors[request] = self._compiled((*self.classes[request.device_class].selectors, *request.selectors))
            if problem := next((each.problem for each in selectors[request] if each.problem), ""):
                return ClaimTrouble.UNSUPPORTED, f"a selector in request {request.name} ({problem})"
        if self._are_too_dear(every_selector := frozenset(each for its in selectors.values() for each in its)):
            return ClaimTrouble.UNSUPPORTED, "selectors that cost too much on so many different devices"
        read = AttributesRead(
            self._read_by(every_selector),
            tuple(sorted(self._attributes.intersection(each.attribute for each in spec.constraints))),
        )
        if read not in self._like_nodes:
            self._like_nodes[read] = LikeNodes(read, self.devices, self.batching)
        return ClaimCandidates(spec, selectors, self._like_nodes[read])

    def _are_too_dear(self, selectors: frozenset[Selector]) -> bool:
        if selectors not in self._too_dear:
            could_be = sum(each.cost for each in selectors) * self._totals["devices"] > MAX_TOTAL_COST
            self._too_dear[selectors] = could_be and are_too_dear(selectors, self._count_distinct)
        return self._too_dear[selectors]

    def _count_distinct(self, selector: Selector) -> int:
        if (read := self._read_by([selector])) not in self._distinct:
            devices = ((group.driver, each) for group in self._groups() for each in group.devices)
            self._distinct[read] = selector.count_distinct(devices)
        return self._distinct[read]

    def _read_by(self, selectors: Collection[Selector]) -> tuple[str, ...]:
        return tuple(sorted(name for name in self._attributes if any(each.reads(name) for each in selectors)))

    def _class_selectors(self) -> dict[str, tuple[Selector, ...]]:
        """By the extended resource that each class answers for."""
        named = sorted((r, self.classes[name]) for r, name in self.answering.items())
        return {resource: self._compiled(its.selectors) for resource, its in named}

    def _compiled(self, texts: Iterable[str]) -> tuple[Selector, ...]:
        return tuple(self._selectors.get(text) or self._selectors.setdefault(text, Selector(text)) for text in texts)

    def _groups(self) -> Iterator[Group]:
        return (group for pool in self.pools.values() for group in pool.groups)


def _set(table: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
