"""Devices and claims with their names replaced.

A selector's text cannot be renamed word by word, so it is replaced by its verdicts. Devices on which all selectors
agree get one number, and each selector lists the numbers that it passes and those on which it fails.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gangline.formats.kubernetes import devices, wire
from gangline.formats.snapshots.renaming import Renaming
from gangline.model.devices import NVIDIA_DRIVER, Device, full_name

# A text's verdict on each device of a driver, where None is an error. It is None itself if the text cannot be used.
Judge = Callable[[str, Sequence[tuple[str, Device]]], list[bool | None] | None]

_DOMAIN = "redacted.gangline.dev"
_OF_NVIDIA = {f"{NVIDIA_DRIVER}/{name}" for name in ("type", "profile", "uuid", "parentUUID", "productName")}


class DeviceRedactor:
    """Replaces the parts of these kinds that are no plain names."""

    def __init__(self, renaming: Renaming, items: Sequence[wire.Object], judge: Judge) -> None:
        self._renaming = renaming
        self._nodes = {each.metadata.name for each in items if isinstance(each, wire.Node)}
        slices = [each for each in items if isinstance(each, devices.ResourceSlice)]
        self._nodes.update(each.spec.node_name for each in slices)
        claims = list(_claims_in(items))
        self._constrained = {x.match_attribute or x.distinct_attribute for each in claims for x in each.constraints}
        every = [(each.driver, device) for each in map(devices.read_slice, slices) for device in each.devices]
        verdicts = {text: judge(text, every) for text in sorted(set(_texts_in(items, claims)))}
        usable = {text: theirs for text, theirs in verdicts.items() if theirs is not None}
        numbers: dict[tuple[bool | None, ...], int] = {}
        self._number_of = {
            id(device): numbers.setdefault(tuple(each[place] for each in usable.values()), len(numbers))
            for place, device in enumerate(device for each in slices for device in each.spec.devices)
        }
        self._texts = {text: _listing([each[place] for each in numbers]) for place, text in enumerate(usable)}

    def whole(self, item: Struct) -> Struct | None:
        """The part with its names replaced, unless it is one that can be gone through field by field."""
        renaming = self._renaming
        match item:
            case devices.Cel():
                return devices.Cel(self._texts.get(item.expression, "redacted"))
            case devices.Capacity():  # amounts alone
                return item
            case devices.Opaque():
                domain = renaming.uid(devices.compute_domain_of([devices.Config(item)]))
                return devices.Opaque(item.driver, devices.channel_of(domain))
            case devices.Constraint():
                attributes = map(renaming.key, (item.match_attribute, item.distinct_attribute))
                return devices.Constraint(list(map(renaming.name, item.requests)), *attributes)
        return None

    def amend(self, old: Any, new: Any) -> None:
        """Puts right what going through a part field by field has got wrong."""
        renaming = self._renaming
        match old:
            case devices.SliceSpec():
                new.pool.name = self._pool(old.pool.name)
                for given, device in zip(old.devices, new.devices, strict=True):
                    device.attributes = self._attributes(old.driver, given)
                    device.capacity = {renaming.key(name): each for name, each in given.capacity.items()}
            case devices.Result():
                new.pool, new.share_id = self._pool(old.pool), "share" * bool(old.share_id)
                new.consumed_capacity = old.consumed_capacity and self._amounts(old.consumed_capacity)
            case devices.RuleSelector():
                new.pool = self._pool(old.pool)
            case devices.CapacityRequests():
                new.requests = self._amounts(old.requests)
            case devices.Exact():
                new.device_class_name = renaming.key(old.device_class_name)
            case devices.ClassSpec():
                new.extended_resource_name = old.extended_resource_name and renaming.resource(
                    old.extended_resource_name
                )

    def _pool(self, name: str) -> str:
        return self._renaming.node(name) if name in self._nodes else self._renaming.name(name)

    def _amounts(self, amounts: dict[str, devices.Quantity]) -> dict[str, devices.Quantity]:
        return {self._renaming.key(name): amount for name, amount in amounts.items()}

    def _attributes(self, driver: str, device: devices.Device) -> dict[str, devices.Attribute]:
        """Only those that something other than a selector reads."""
        renaming, kept = self._renaming, {f"{_DOMAIN}/number": devices.Attribute(self._number_of[id(device)])}
        for name, value in device.attributes.items():
            if (name := full_name(driver, name)) in self._constrained or name in _OF_NVIDIA:
                text = value.string or ""
                if name == f"{NVIDIA_DRIVER}/profile":
                    renaming.name.keep(text.partition(".")[0] if text[:1].isdigit() else "")
                is_product = name == f"{NVIDIA_DRIVER}/productName"
                string = value.string and (
                    renaming.product(text.replace(" ", "-")) if is_product else renaming.name(text)
                )
                kept[renaming.key(name)] = replace(
                    value, string=string, version=value.version and renaming.name(value.version)
                )
        return kept


def _listing(verdicts: list[bool | None]) -> str:
    ours = f"device.attributes['{_DOMAIN}']"
    passing, failing = ([number for number, x in enumerate(verdicts) if x is wanted] for wanted in (True, None))
    return f"{ours}.number in {passing}" + f" || {ours}.number in {failing} && {ours}.error" * bool(failing)


def _claims_in(items: Sequence[wire.Object]) -> Iterator[devices.DeviceClaim]:
    for item in items:
        if isinstance(item, devices.ResourceClaim):
            yield item.spec.devices
        elif isinstance(item, devices.ClaimTemplate):
            yield item.spec.spec.devices


def _texts_in(items: Sequence[wire.Object], claims: list[devices.DeviceClaim]) -> Iterator[str]:
    requests = (request for claim in claims for request in claim.requests or ())
    exact = [each for request in requests for each in (request.exactly, *request.first_available) if each]
    classes = [item.spec for item in items if isinstance(item, devices.DeviceClass)]
    selectors = [each.selectors for each in exact] + [each.selectors for each in classes]
    return (each.cel.expression for theirs in selectors for each in theirs if each.cel)
