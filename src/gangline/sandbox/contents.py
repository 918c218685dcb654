"""What a sandbox starts with: the nodes, devices and Queues of `-f`, and plain nodes."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes.kinds import DEVICE_CLASS, NODE, QUEUE, RESOURCE_SLICE, Kind
from gangline.formats.kubernetes.requests import amounts
from gangline.formats.sources import read_items
from gangline.model.devices import NVIDIA_DRIVER
from gangline.model.resources import GPU
from gangline.sandbox.nodes import GPU_CLASS, MAX_IN_A_SLICE, gpu_node, gpu_slice, simulated

_USUAL_NODES = 4
_KINDS: dict[str, Kind[Any]] = {each.name: each for each in (NODE, QUEUE, DEVICE_CLASS, RESOURCE_SLICE)}

Manifest = dict[str, Any]


class Contents(NamedTuple):
    """The manifests to create."""

    nodes: list[Manifest]
    others: list[tuple[Kind[Any], Manifest]]

    @property
    def gpus(self) -> int:
        slices = (each["spec"] for kind, each in self.others if kind is RESOURCE_SLICE)
        as_devices = sum(len(each.get("devices") or ()) for each in slices if each["driver"] == NVIDIA_DRIVER)
        return as_devices + sum(
            amounts(node["status"]["allocatable"], "allocatable").get(GPU, 0) for node in self.nodes
        )


def contents_of(
    files: Sequence[str], plain: int | None, gpus: int, as_devices: bool, warn: Callable[[str], None]
) -> Contents:
    """Reads and checks the files. Of two objects with one name, the later holds."""
    nodes, others, skipped = dict[str, Manifest](), dict[tuple[str, str], Manifest](), Counter[str]()
    for item in read_items(files, warn):
        kind = _KINDS.get(item.kind)
        if kind is None or item.api_version not in ("", kind.api_version):
            skipped[item.kind] += 1
            continue
        with concerning(f"{item.file}: {item.kind} {item.name or 'with no name'}"):
            if not (name := kind.read(given := kind.decode(item.raw)).key):
                raise InputError("it has no `metadata.name`")
        if kind is NODE:
            nodes[name] = simulated(given)
        else:
            spec = msgspec.json.decode(msgspec.json.encode(given.spec))
            if kind is RESOURCE_SLICE:  # the server has no default for it
                spec["pool"]["resourceSliceCount"] = given.spec.pool.resource_slice_count
            others[kind.name, name] = _manifest(kind, name, spec)
    if skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
        warn(f"skipped {kinds}: the sandbox creates nodes, their devices and Queues, and kubectl can apply the rest")
    count = (0 if nodes else _USUAL_NODES) if plain is None else plain
    made = {x["metadata"]["name"]: x for x in (gpu_node(index, 0 if as_devices else gpus) for index in range(count))}
    if as_devices:
        if gpus > MAX_IN_A_SLICE:
            raise InputError(f"--gpus is {gpus}, but with --devices it can be at most {MAX_IN_A_SLICE}")
        others.setdefault((DEVICE_CLASS.name, NVIDIA_DRIVER), _manifest(DEVICE_CLASS, NVIDIA_DRIVER, GPU_CLASS))
        for name in sorted(made.keys() - nodes.keys()):
            others.setdefault((RESOURCE_SLICE.name, name), _manifest(RESOURCE_SLICE, name, gpu_slice(name, gpus)))
    return Contents(list((made | nodes).values()), [(_KINDS[kind], each) for (kind, _), each in others.items()])


def _manifest(kind: Kind[Any], name: str, spec: object) -> Manifest:
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "spec": spec}
