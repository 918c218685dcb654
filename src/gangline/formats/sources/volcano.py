"""Volcano's cache dump: maps of the scheduler's own records, with the API's objects inside them.

The nodes come first and the jobs last. Releases differ in what lies between: the oldest write the nodes alone, and
later ones four, five or six maps. With five or six, the HyperNodes are the last but one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from gangline.formats.dialects.volcano import API_VERSION, TOPOLOGY_API_VERSION
from gangline.formats.errors import InputError, concerning
from gangline.formats.sources.items import ABSENT, Item, decode, entries, is_null, put_on_node, typed_item

MAX_MAPS = 6

# Go's field names begin with a capital, and the API's never do.
_MAP_OF_RECORDS = re.compile(rb'\{\s*+"[^"]{1,600}"\s*+:\s*+\{\s*+"[A-Z]')
_ALLOCATED, _BINDING, _BOUND = 2, 8, 16


class _Record(Struct, rename="pascal", gc=False):
    pass


class _Task(_Record):
    uid: str = field(default="", name="UID")
    node_name: str = ""
    status: int = 0
    pod: Raw = ABSENT


class _Node(_Record):
    node: Raw
    tasks: Raw = ABSENT


class _HyperNode(_Record):
    hyper_node: Raw = ABSENT


class _Job(_Record):
    priority: int = 0
    pod_group: Raw = ABSENT
    tasks: Raw = ABSENT


class _GroupSpec(Struct, rename="camel"):
    queue: str = ""
    priority_class_name: str = ""


class _Group(Struct):
    spec: _GroupSpec = field(default_factory=_GroupSpec)


def is_dump(maps: Sequence[Raw]) -> bool:
    """Whether these documents are a dump. One of a cluster with no ready node is told by its jobs."""
    return any(_MAP_OF_RECORDS.match(memoryview(raw)) for raw in (maps[0], maps[-1]))


class Dumps:
    """Reads dumps, and makes stand-ins for the Queues and PriorityClasses that they name but do not hold.

    The stand-ins wait until every file has had its turn.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._stand_ins: dict[tuple[str, str], Item] = {}
        self._given: set[tuple[str, str]] = set()

    def read(self, file: str, maps: Sequence[Raw]) -> Iterator[Item]:
        if len(maps) > MAX_MAPS:
            raise InputError(f"Volcano's dump has at most {MAX_MAPS} JSON values; give each dump a file of its own")
        if len(maps) in (2, 3):
            raise InputError("Volcano's dump ends before its jobs: the file is cut off")
        with concerning("Volcano's dump"):
            yield from self._objects(file, maps)

    def notice(self, item: Item) -> None:
        if item.kind in ("Queue", "PriorityClass"):
            self._given.add((item.kind, item.name.rpartition("/")[2]))

    def stand_ins(self) -> list[Item]:
        missing = [item for key, item in sorted(self._stand_ins.items()) if key not in self._given]
        for file in dict.fromkeys(item.file for item in missing if item.kind == "Queue"):
            names = ", ".join(item.name for item in missing if (item.file, item.kind) == (file, "Queue"))
            self._warn(
                f"{file}: Volcano's dump has no Queues, so these get weight 1 and no limits: {names}; "
                "add what `kubectl get queues.scheduling.volcano.sh -o json` prints"
            )
        return missing

    def _objects(self, file: str, maps: Sequence[Raw]) -> Iterator[Item]:
        nodes = [decode(raw, _Node) for raw in entries(maps[0])]
        jobs = [decode(raw, _Job) for raw in entries(maps[-1])] if len(maps) > 1 else []
        if not all(job.pod_group or job.tasks for job in jobs):
            raise InputError("it ends before its jobs: the file is cut off")
        self._warn(
            f"{file}: Volcano's dump has no unready nodes, PodDisruptionBudgets, Namespaces, volumes or settings; "
            "plan it with --scheduler-name volcano"
        )
        if not jobs and len(maps) < MAX_MAPS:
            self._warn(f"{file}: Volcano's dump has no jobs, so no pod waits: it is from an old release, or cut off")
        yield from (typed_item(file, "Node", "v1", node.node) for node in nodes if not is_null(node.node))
        hypernodes = entries(maps[-2]) if len(maps) >= 5 else []
        for raw in hypernodes:
            if not is_null(found := decode(raw, _HyperNode).hyper_node):
                yield typed_item(file, "HyperNode", TOPOLOGY_API_VERSION, found)
        for job in jobs:
            if not is_null(job.pod_group):
                yield typed_item(file, "PodGroup", API_VERSION, job.pod_group)
                self._prepare_stand_ins(file, job)
        yield from _pods(file, [node.tasks for node in nodes] + [job.tasks for job in jobs])

    def _prepare_stand_ins(self, file: str, job: _Job) -> None:
        spec = decode(job.pod_group, _Group).spec
        self._prepare(file, "Queue", API_VERSION, spec.queue or "default", spec={"weight": 1}, status={"state": "Open"})
        if spec.priority_class_name:
            self._prepare(file, "PriorityClass", "scheduling.k8s.io/v1", spec.priority_class_name, value=job.priority)

    def _prepare(self, file: str, kind: str, api_version: str, name: str, **fields: Any) -> None:
        whole = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}} | fields
        self._stand_ins[kind, name] = Item(file, kind, api_version, name, Raw(msgspec.json.encode(whole)))


def _pods(file: str, task_maps: Sequence[Raw]) -> Iterator[Item]:
    """Each pod once, although one on a node is listed under the node and under its job."""
    pods: dict[str, Item] = {}
    chosen: dict[str, str] = {}
    for tasks in task_maps:
        for task in (decode(raw, _Task) for raw in entries(tasks)):
            if is_null(task.pod):
                continue
            pod = pods.get(task.uid) or typed_item(file, "Pod", "v1", task.pod)
            key = task.uid or pod.name
            pods[key] = pod
            if task.node_name and task.status in (_ALLOCATED, _BINDING, _BOUND):
                chosen[key] = task.node_name
    return (put_on_node(pod, chosen[key]) if key in chosen else pod for key, pod in pods.items())
