"""An object with its names replaced. A text that nothing here lists counts as a name, so a new field cannot leak."""

from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, get_origin

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import fields, replace

from gangline.formats.dialects import volcano
from gangline.formats.kubernetes import devices, scale_ups, volumes, wire
from gangline.formats.snapshots.redacted_devices import DeviceRedactor
from gangline.formats.snapshots.renaming import Renaming
from gangline.formats.snapshots.trimming import NOT_KEPT
from gangline.formats.workloads.rows import rows
from gangline.model.pods import EVICTION_SIGNATURE
from gangline.model.scale_ups import ScaleUp
from gangline.model.topologies import WITHIN

Rename = Callable[[str], str]

# Fields, by what they hold.
_LABEL_MAPS = {"labels", "annotations", "match_labels", "node_selector"}
_KEYS = {
    *("key", "topology_key", "match_label_keys", "mismatch_label_keys", "node_label", "alias", "scheduling_gates"),
    *("required_topology_level", "preferred_topology_level", "driver", "drivers", "provisioner", "attacher"),
}
_LITERALS = {
    *("time", "finished_at", "allocation_timestamp", "start", "end", "expires"),
    *("creation_timestamp", "deletion_timestamp", "last_transition_time", "start_time", "resource_version"),
    *("min_runtime", "repair_timeout", "preempt_min_runtime", "reclaim_min_runtime", "preemption_delay"),
    *("patience", "max_grace_period", "staleness_grace_period", "capacity", "maximum_volume_size"),
    *("default_runtime", "max_runtime", "last_submitted", "last_started"),
    *("quantity", "per_pod", "per_container"),
}
_NODES = {"node_name", "nominated_node_name", "nodes"}


class ObjectRedactor:
    """Replaces the names in an object, field by field."""

    def __init__(self, renaming: Renaming, of_devices: DeviceRedactor) -> None:
        self._renaming, self._of_devices = renaming, of_devices
        self._built_in_rows = {row.name for row in rows("[]")}
        self._by_field: dict[str, Rename] = {
            **dict.fromkeys(_KEYS, renaming.key),
            **dict.fromkeys(_LITERALS, renaming.literal),
            **dict.fromkeys(_NODES, renaming.node),
            **dict.fromkeys(("uid", "controller_uid"), renaming.uid),
            "message": lambda text: text if text == EVICTION_SIGNATURE else NOT_KEPT,
            "row": self.row_name,
            "source_api_version": str,  # one of ours, or it could not have been read
        }

    def __call__(self, item: wire.Object) -> wire.Object:
        renaming, name, metadata = self._renaming, item.metadata.name, item.metadata
        new: wire.Object = self._struct(replace(item, metadata=replace(metadata, name="")), renaming.name)
        if isinstance(item, wire.Node | volumes.VolumeLimits):
            new.metadata.name = renaming.node(name)
        else:
            new.metadata.name = (
                renaming.key if isinstance(item, volumes.StorageDriver | devices.DeviceClass) else renaming.name
            )(name)
        if isinstance(item, volcano.HyperNode) and isinstance(new, volcano.HyperNode):
            for old, member in zip(item.spec.members, new.spec.members, strict=True):
                if old.type == "Node" and old.selector.exact_match:
                    member.selector.exact_match = wire.Named(renaming.node(old.selector.exact_match.name))
        return new

    def row_name(self, name: str) -> str:
        return name if name in self._built_in_rows else self._renaming.name(name)

    def _struct(self, item: Any, rename: Rename) -> Any:
        if whole := self._of_devices.whole(item):
            return whole
        if isinstance(item, wire.Expression):
            return self._renaming.expression(item)
        if isinstance(item, wire.Condition) and (
            scale_up := scale_ups.read_scale_up(wire.PodStatus(conditions=[item]))
        ):
            return scale_ups.condition_of(self._scale_up(scale_up))
        if isinstance(item, wire.Toleration | wire.Taint):
            self._renaming.note_taint(item)
        if hasattr(item, "key") and hasattr(item, "values"):  # a StorageClass's topology
            values = [self._renaming.value(item.key, value) for value in item.values]
            return replace(item, key=self._renaming.key(item.key), values=values)
        if isinstance(item, wire.ClaimedResource):
            rename = self._renaming.resource
        kind: Any = type(item)
        changed = {
            name: self._field(name, value, holds_amounts, rename)
            for name, holds_amounts in _open_fields(kind)
            if (value := getattr(item, name))
        }
        new = replace(item, **changed)
        self._of_devices.amend(item, new)
        return new

    def _scale_up(self, given: ScaleUp) -> ScaleUp:
        labels = given.key.split(WITHIN)

        def domain(text: str) -> str:
            return text and WITHIN.join(map(self._renaming.value, labels, text.split(WITHIN)))

        key = given.key and WITHIN.join(map(self._renaming.key, labels))
        return replace(given, key=key, domain=domain(given.domain), tried=tuple(map(domain, given.tried)))

    def _field(self, name: str, value: Any, holds_amounts: bool, rename: Rename) -> Any:
        renaming = self._renaming
        if holds_amounts:
            return {renaming.resource(key): renaming.literal(str(amount)) for key, amount in value.items()}
        if name in _LABEL_MAPS and isinstance(value, dict):
            return renaming.labels(value)
        if name == "volumes":
            return list(map(self._volume, value))
        if name == "disrupted_pods":
            return dict.fromkeys(map(renaming.name, value))
        return self._any(value, self._by_field.get(name, rename))

    def _any(self, value: Any, rename: Rename) -> Any:
        match value:
            case Enum():
                return value
            case str():
                return rename(value)
            case Struct():
                return self._struct(value, rename)
            case list():
                return [self._any(each, rename) for each in value]
            case dict():
                return {rename(key): self._any(each, rename) for key, each in value.items()}
        return value

    def _volume(self, volume: dict[str, Raw]) -> dict[str, Raw]:
        parts: dict[str, object] = {**volumes.sources_in(volume)}
        parts |= {"name": wire.decode(volume["name"], str)} if "name" in volume else {}
        return {key: Raw(msgspec.json.encode(self._any(part, self._renaming.name))) for key, part in parts.items()}


@lru_cache(maxsize=256)
def _open_fields(kind: type[Struct]) -> Iterable[tuple[str, bool]]:
    """The fields that can hold more than a few fixed words, each with whether it maps resources to amounts."""
    return [
        (field.name, field.type in (wire.Quantities, wire.Quantities | None))
        for field in fields(kind)
        if get_origin(field.type) is not Literal
    ]
