"""What a sandbox starts with: the nodes and Queues of `-f`, and plain nodes."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes.kinds import NODE, QUEUE, Kind
from gangline.formats.kubernetes.requests import amounts
from gangline.formats.sources import read_items
from gangline.model.resources import GPU
from gangline.sandbox.nodes import gpu_node, simulated

_USUAL_NODES = 4
_KINDS: dict[str, Kind[Any]] = {NODE.name: NODE, QUEUE.name: QUEUE}

Manifest = dict[str, Any]


class Contents(NamedTuple):
    """The manifests to create."""

    nodes: list[Manifest]
    queues: list[Manifest]

    @property
    def gpus(self) -> int:
        return sum(amounts(node["status"]["allocatable"], "allocatable").get(GPU, 0) for node in self.nodes)


def contents_of(files: Sequence[str], plain: int | None, gpus: int, warn: Callable[[str], None]) -> Contents:
    """Reads and checks the files. Of two objects with one name, the later holds."""
    nodes, queues, skipped = dict[str, Manifest](), dict[str, Manifest](), Counter[str]()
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
            heading = {"apiVersion": QUEUE.api_version, "kind": QUEUE.name, "metadata": {"name": name}}
            queues[name] = heading | {"spec": msgspec.to_builtins(given.spec)}
    if skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
        warn(f"skipped {kinds}: the sandbox creates nodes and Queues, and kubectl can apply the rest")
    count = (0 if nodes else _USUAL_NODES) if plain is None else plain
    made = {node["metadata"]["name"]: node for node in (gpu_node(index, gpus) for index in range(count))}
    return Contents(list((made | nodes).values()), list(queues.values()))
