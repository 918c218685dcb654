"""A pool's devices, from its slices: which of them count, which nodes they reach, and what using one takes."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from gangline.engine.plugins.devices.allocator import Use
from gangline.engine.plugins.devices.selectors import Selector
from gangline.model.devices import (
    NVIDIA_DRIVER,
    AllocatedDevice,
    Amounts,
    Capacity,
    Device,
    DeviceId,
    DeviceRequest,
    DeviceTaintRule,
    ResourceSlice,
    full_name,
)
from gangline.model.gpus import PARTS, part_of_a_profile
from gangline.model.nodes import Node
from gangline.model.resources import GPU
from gangline.model.selectors import NodeTerm, matches

PoolId = tuple[str, str]  # its driver and its name
Reach = str | NodeTerm | None
Verdicts = tuple[int, str]  # a bit for each device that is selected, and the first error

# The drivers whose devices are GPUs, whether or not a class says so.
DRIVER_RESOURCES = {NVIDIA_DRIVER: GPU, "gpu.amd.com": "amd.com/gpu"}
_NONE = "", ""


class Group:
    """The devices of one pool that reach the same nodes. It is made anew whenever any of that changes."""

    def __init__(
        self,
        pool: PoolId,
        reach: Reach,
        devices: list[Device],
        counters: Mapping[tuple[str, str], int],
        is_wide: bool,
        rules: Collection[DeviceTaintRule],
    ) -> None:
        (self.driver, self.pool), self.reach, self.devices, self.is_wide = pool, reach, devices, is_wide
        self.index_of = {each.name: index for index, each in enumerate(devices)}
        self.taints = [each.taints for each in devices]
        for rule in rules:
            for index, each in enumerate(devices):
                if rule.taint and rule.covers(DeviceId(*pool, each.name)):
                    self.taints[index] += (rule.taint,)
        self.cards: dict[str, int] = {}  # how many units of each resource it adds to its nodes
        self.has_parts = False  # of nvidia.com/gpu
        self.verdicts: dict[tuple[Selector, ...], Verdicts] = {}
        self._counters, self._named = counters, "" if self.pool == reach and not is_wide else self.pool
        self._wholes: list[Use] = []
        self.layout: Hashable = None  # equal for groups that only selectors and constraints can tell apart

    def count_as(self, resources: Mapping[str, tuple[Selector, ...]], shared: Callable[[Hashable], Hashable]) -> None:
        """Works out which resources its devices are. `shared` gives the one copy that is kept of equal values."""
        selected = {resource: self.selected(selectors)[0] for resource, selectors in resources.items()}
        parents = {
            self._text(each, "uuid"): each.name for each in self.devices if each.counters and not self._is_mig(each)
        }
        cards: dict[str, set[str]] = {}
        wholes = []
        for index, device in enumerate(self.devices):
            use = self._whole(device, tuple([r for r, mask in selected.items() if mask >> index & 1]), parents)
            wholes.append(use)
            for resource in use.counted_as:
                cards.setdefault(resource, set()).add(use.card)
            self.has_parts |= GPU in use.charged_as and (device.is_shareable or use.part < PARTS)
        self._wholes = wholes
        self.cards = {resource: len(theirs) for resource, theirs in cards.items()}
        sizes = tuple([(each.is_shareable, *each.capacity.items()) for each in self.devices])
        self.layout = shared(_Layout((tuple(wholes), sizes, tuple(self.taints))))

    @property
    def model(self) -> str:
        """The GPUs' product, spelt as in the label that NVIDIA's feature discovery gives a node."""
        name = self._text(self.devices[0], "productName") if self.driver == NVIDIA_DRIVER else ""
        return re.sub(r"[^A-Za-z0-9_.-]", "", name.replace(" ", "-"))

    def selected(self, selectors: tuple[Selector, ...]) -> Verdicts:
        """The devices that pass them all. Each selector sees only those that have passed the ones before it."""
        if not selectors:
            return 2 ** len(self.devices) - 1, ""
        if selectors not in self.verdicts:
            (before, error), mask = self.selected(selectors[:-1]), 0
            for index in bits_of(before):
                verdict = selectors[-1].problem or selectors[-1].verdict(self.driver, self.devices[index])
                if isinstance(verdict, str):
                    error = error or f"on the device {self.id_of(index)}: {verdict}"
                else:
                    mask |= verdict << index
            self.verdicts[selectors] = mask, error
        return self.verdicts[selectors]

    def id_of(self, index: int) -> DeviceId:
        return DeviceId(self.driver, self.pool, self.devices[index].name)

    def is_tolerated(self, index: int, request: DeviceRequest) -> bool:
        return all(any(each.tolerates(taint) for each in request.tolerations) for taint in self.taints[index])

    def use_for(self, index: int, request: DeviceRequest) -> Use | None:
        """What a request would take of a device. None if the device is too small, or its policy refuses the amount."""
        device = self.devices[index]
        asked = {full_name(self.driver, name): amount for name, amount in request.capacity}
        if any(name not in device.capacity or amount > device.capacity[name].value for name, amount in asked.items()):
            return None
        if not device.is_shareable:
            return self._wholes[index]
        consumed = [(each.name, _rounded(asked.get(name), each)) for name, each in device.capacity.items()]
        taken = tuple(sorted((name, amount) for name, amount in consumed if amount is not None))
        return self.use_of(index, taken) if len(taken) == len(consumed) else None

    def use_of(self, index: int, consumed: Amounts | None) -> Use:
        """What an allocation takes of a device."""
        device, whole = self.devices[index], self._wholes[index]
        if consumed is None or not device.is_shareable:
            return whole
        return _share(whole, tuple(device.capacity.items()), consumed)

    def _whole(self, device: Device, of_classes: tuple[str, ...], parents: dict[str, str]) -> Use:
        prefix, card, part = f"{self.driver}/{self._named}/", device.name, PARTS
        resources = tuple(sorted({*of_classes, *filter(None, [DRIVER_RESOURCES.get(self.driver)])}))
        if self._is_mig(device):
            part = int(part_of_a_profile(self._text(device, "profile"), self._text(device, "productName")) * PARTS)
            if of_classes:  # pods count it as a unit of those resources
                resources = of_classes if any(each.startswith("nvidia.com/mig-") for each in of_classes) else resources
            else:
                parent = self._text(device, "parentUUID")
                card = (device.counters and parent and parents.get(parent)) or parents.setdefault(
                    f"of {parent}", card + " parent"
                )
        elif device.counters and not resources:
            card = f"set {device.counters[0][0]}"
        # A counter that the pool lacks has nothing to give.
        counters = [(f"{prefix}{x} {y}", n, self._counters.get((x, y), 0)) for x, y, n in device.counters]
        conditions = device.binding_conditions, device.failure_conditions
        counted = of_classes if self._is_mig(device) and of_classes else resources
        return _use(
            prefix,
            DeviceId(self.driver, self._named, device.name),
            conditions,
            tuple(counters),
            card,
            part,
            self.is_wide,
            counted,
            resources,
        )

    def _is_mig(self, device: Device) -> bool:
        return self.driver == NVIDIA_DRIVER and self._text(device, "type") == "mig"

    def _text(self, device: Device, name: str) -> str:
        return str(device.attributes.get(f"{self.driver}/{name}", _NONE)[1])


class _Layout:
    """A large value with its hash worked out once."""

    __slots__ = ("_hash", "_value")

    def __init__(self, value: Hashable) -> None:
        self._value, self._hash = value, hash(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Layout) and self._value == other._value


class Pool:
    """The slices of a pool's latest generation. An incomplete or invalid pool has no groups."""

    def __init__(self, slices: Collection[ResourceSlice], rules: Collection[DeviceTaintRule]) -> None:
        generation = max(each.generation for each in slices)
        latest = sorted((each for each in slices if each.generation == generation), key=lambda each: each.key)
        devices = [device for each in latest for device in each.devices]
        self.id = latest[0].driver, latest[0].pool
        is_complete = all(each.slices_in_pool == len(latest) for each in latest)
        self.is_usable = is_complete and len({each.name for each in devices}) == len(devices)
        by_reach: dict[Reach, list[Device]] = {}
        for device in devices:
            by_reach.setdefault(device.reach, []).append(device)
        self.reaches: set[Reach] = {*by_reach, *(each.node for each in latest if each.node)}
        counters = {(counters, name): amount for each in latest for counters, name, amount in each.counters}
        spans = len(by_reach) > 1 and bool(counters)
        self.groups = [
            Group(self.id, reach, theirs, counters, spans or not isinstance(reach, str), rules)
            for reach, theirs in (by_reach.items() if self.is_usable else ())
        ]

    def find(self, name: str) -> tuple[Group, int] | None:
        return next(((each, each.index_of[name]) for each in self.groups if name in each.index_of), None)


def reaches(reach: Reach, node: Node) -> bool:
    if isinstance(reach, NodeTerm):
        is_named = all(each.accepts(node.name) for each in reach.names)
        return bool(reach.labels or reach.names) and is_named and matches(reach.labels, node.labels)
    return reach is None or reach == node.name


def bits_of(mask: int) -> Iterator[int]:
    return (index for index in range(mask.bit_length()) if mask >> index & 1)


@lru_cache(maxsize=4096)
def _use(
    prefix: str,
    device: DeviceId,
    conditions: tuple[tuple[str, ...], tuple[str, ...]],
    counters: tuple[tuple[str, int, int], ...],
    card: str,
    part: int,
    is_wide: bool,
    counted_as: tuple[str, ...],
    charged_as: tuple[str, ...],
) -> Use:
    """Like nodes share these values."""
    result = AllocatedDevice("", device, None, False, *conditions)
    return Use(prefix + device.name, result, True, (), counters, prefix + card, part, is_wide, counted_as, charged_as)


@lru_cache(maxsize=4096)
def _share(whole: Use, capacity: tuple[tuple[str, Capacity], ...], consumed: Amounts) -> Use:
    """A share is as much of a card as it has of its memory; without such a capacity, of what it has most of."""
    driver = whole.result.device.driver
    taken = {full_name(driver, name): amount for name, amount in consumed}
    draws = {name: (f"{whole.device} {name}", taken.get(name, 0), each.value) for name, each in sorted(capacity)}
    is_whole = bool(draws) and all(amount >= limit > 0 for _, amount, limit in draws.values())
    telling = [draws[memory]] if (memory := f"{driver}/memory") in draws else draws.values()
    part = max((-(-whole.part * min(n, limit) // limit) for _, n, limit in telling if limit), default=whole.part)
    result = replace(whole.result, consumed=consumed)
    return replace(whole, result=result, is_whole=is_whole, capacities=tuple(draws.values()), part=max(part, 1))


def _rounded(asked: int | None, capacity: Capacity) -> int | None:
    """What a request takes of a capacity, by its policy. None if that is more than the policy or the device has."""
    if asked is None:
        asked = capacity.value if capacity.default is None else capacity.default
    elif capacity.valid_values:
        asked = next((each for each in capacity.valid_values if each >= asked), None)
    elif capacity.valid_range:
        least, most, step = capacity.valid_range
        asked = max(asked, least)
        asked += -(asked - least) % step if step else 0
        asked = asked if most is None or asked <= most else None
    return asked if asked is not None and asked <= capacity.value else None
