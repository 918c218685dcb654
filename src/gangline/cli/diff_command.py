"""`gangline diff`: from flags to the cluster as it would be, and a comparison of the two plans."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gangline.cli import inputs
from gangline.cli.inputs import Loaded
from gangline.engine.api import WITHOUT, Engine, broken_gangs, compare, copies_of, drained, is_drained
from gangline.formats.errors import InputError, concerning
from gangline.formats.selectors import parse_selector
from gangline.formats.settings import read_changes
from gangline.model.cluster import ClusterObject
from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.reports import BrokenGang, Comparison
from gangline.model.selectors import matches
from gangline.model.settings import Settings

_NO_CHANGE = (
    "give a change to compare: --with FILE, --with-config FILE, --drain NODE, --drain-selector SELECTOR,"
    " --add-nodes N --like NODE, or --without KIND"
)


@dataclass(frozen=True)
class Change:
    """The change whose effect `diff` shows, as its flags give it."""

    files: list[str]
    config: Path | None
    drain: list[str]
    drain_selector: str | None
    add_nodes: int
    like: str | None
    without: list[str]

    def __post_init__(self) -> None:
        if bool(self.add_nodes) != (self.like is not None):
            raise InputError("--add-nodes N and --like NODE go together")
        if not any(vars(self).values()) and self.drain_selector is None:
            raise InputError(_NO_CHANGE)
        for kind in self.without:
            if kind not in WITHOUT:
                raise InputError(f"--without: {kind[:60]!r} is not one of {', '.join(WITHOUT)}")


class Difference(NamedTuple):
    """What a change does: the two plans compared, the pods that it drains, and the gangs that it breaks."""

    comparison: Comparison
    drained: list[Pod]  # as they were
    broken: list[BrokenGang]
    engine: Engine  # after the change


def difference(before: Loaded, change: Change, settled: bool) -> Difference:
    objects = inputs.with_files(before.engine, change.files)
    nodes = {item.name: item for item in objects if isinstance(item, Node)}
    if change.like is not None:
        objects += copies_of(objects, _node("--like", change.like, nodes), change.add_nodes)
    for kind in change.without:
        objects = list(map(WITHOUT[kind], objects))
    emptied = _to_drain(change, nodes)
    grouped = before.engine.pods
    pods = {
        item.key: grouped.get(item.key, item) for item in objects if isinstance(item, Pod) and is_drained(item, emptied)
    }
    after = _loaded(before, list(drained(objects, emptied, before.now)), change.config)
    reports = [side.engine.report(side.now) for side in (before, after)]  # first, since settling changes the objects
    gangs = {**after.engine.gangs, **before.engine.gangs}
    old, new = (inputs.plan_of(side, settled) for side in (before, after))
    inputs.warn_about(after.engine, new)
    broken = broken_gangs(old, new, gangs, pods, after.engine.settings, before.now)
    return Difference(compare(old, new, *reports), list(pods.values()), broken, after.engine)


def _loaded(before: Loaded, objects: list[ClusterObject], config: Path | None) -> Loaded:
    settings: Settings = replace(before.engine.settings, **read_changes(config) if config else {})
    if settings.for_readers != before.engine.settings.for_readers:
        raise InputError(
            f"{config}: diff cannot compare a change of workloads or userKeys; run `plan --config` with each file"
        )
    return Loaded(Engine(settings, objects), before.now, memory=before.memory)


def _to_drain(change: Change, nodes: dict[str, Node]) -> set[str]:
    names = {_node("--drain", name, nodes).name for name in change.drain}
    if change.drain_selector is None:
        return names
    with concerning("--drain-selector"):
        selector = parse_selector(change.drain_selector)
    if selected := {name for name, node in nodes.items() if matches(selector, node.labels)}:
        return names | selected
    raise InputError("--drain-selector: no node matches it")


def _node(flag: str, name: str, nodes: dict[str, Node]) -> Node:
    if name not in nodes:
        raise InputError(f"{flag}: there is no node {name[:253]!r}")
    return nodes[name]
