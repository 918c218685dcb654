"""A snapshot that can be shown in public, and still leads to the same plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from random import Random

import re2
from msgspec.structs import replace

from gangline.formats.dialects import volcano
from gangline.formats.kubernetes import wire
from gangline.formats.snapshots.document import Heading, Snapshot
from gangline.formats.snapshots.memory import Memory
from gangline.formats.snapshots.pseudonyms import words_in
from gangline.formats.snapshots.redacted_devices import DeviceRedactor, Judge
from gangline.formats.snapshots.redacted_objects import ObjectRedactor
from gangline.formats.snapshots.redacted_settings import redacted_settings
from gangline.formats.snapshots.renaming import Renaming
from gangline.model.pods import GangId, Pod


def redacted(snapshot: Snapshot, pods: Iterable[Pod], chance: Random, judge: Judge) -> tuple[Snapshot, Renaming]:
    """Returns the snapshot with its names replaced, and the renaming. `pods` are those in it, as read."""
    (captured, settings, memory), records = snapshot
    renaming, items = Renaming(settings.workloads), [record.decoded() for record in records]
    redact = ObjectRedactor(renaming, DeviceRedactor(renaming, items, judge))
    _resolve_patterns(items)

    def heading() -> Heading:
        return Heading(captured, redacted_settings(settings, renaming, redact.row_name), _memory(memory, renaming))

    for item in items:
        redact(item)
    heading()
    for word in _words_that_order_members(pods):
        renaming.name.keep_length(word)
    renaming.fix(chance)
    return Snapshot(heading(), [r.holding(redact(item)) for r, item in zip(records, items, strict=True)]), renaming


def _words_that_order_members(pods: Iterable[Pod]) -> Iterator[str]:
    """The words in which the names of a gang's members differ.

    Members go by the length of their names, so these must keep their length.
    """
    first_of: dict[GangId, Counter[str]] = {}
    for pod in pods:
        words = Counter(words_in(pod.name))
        first = first_of.setdefault(pod.link.owner_group if pod.link else pod.membership.gang, words)
        yield from (words - first) + (first - words)


def _resolve_patterns(items: Sequence[wire.Object]) -> None:
    """Replaces each HyperNode's patterns by the names that they match, since they would match no new name."""
    hypernodes = [item for item in items if isinstance(item, volcano.HyperNode)]
    names = {
        "Node": [item.metadata.name for item in items if isinstance(item, wire.Node)],
        "HyperNode": [item.metadata.name for item in hypernodes],
    }
    for hypernode in hypernodes:
        for member in list(hypernode.spec.members):
            if regex := member.selector.regex_match:
                member.selector.regex_match = None
                hypernode.spec.members += [
                    replace(member, selector=type(member.selector)(wire.Named(name)))
                    for name in filter(re2.compile(regex.pattern).search, names[member.type])
                ]


def _memory(memory: Memory, renaming: Renaming) -> Memory:
    def pods(keys: list[str]) -> list[str]:
        return list(map(renaming.name, keys))

    return Memory(
        pods(memory.barred_takers),
        pods(memory.refused_victims),
        list(map(renaming.node, memory.shunned_nodes)),
        pods(memory.binding),
        memory.evicted_lately,
        pods(memory.backing_off),
        pods(memory.awaiting_group),
        {renaming.name(key): list(map(renaming.node, nodes)) for key, nodes in memory.refused_on.items()},
        {renaming.node(node): times for node, times in memory.rejections.items()},
        {renaming.node(node): pods(names) for node, names in memory.rejected_namespaces.items()},
        pods(memory.left_out),
        {renaming.name(key): count for key, count in memory.turns.items()},
        pods(memory.not_reserving),
        pods(memory.withheld),
    )
