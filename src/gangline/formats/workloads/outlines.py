"""An operator's object, by way of the table, into an *outline*: the same few facts for every kind."""

import math
from collections import ChainMap
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec
from msgspec import field

from gangline.formats import dialects
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.owner_keys import ignored_on_owner
from gangline.formats.kubernetes.pod_policy import read_policy
from gangline.formats.kubernetes.pod_spec import read_pod_spec
from gangline.formats.kubernetes.topology_requests import read_topology_request
from gangline.formats.kubernetes.unsupported import unsupported_in_template
from gangline.formats.quantities import parse_time
from gangline.formats.workloads.expressions import Scope, as_text, evaluate
from gangline.formats.workloads.rows import PartRow, Row
from gangline.formats.workloads.table import alias
from gangline.formats.workloads.templates import with_final_templates
from gangline.model.owners import Part, Workload
from gangline.model.pods import GangId

MAX_PARTS = 1000
MAX_GANGS = 10_000


class PartOutline(wire.Wire):
    """The pods of one role in an outline."""

    role: str
    count: wire.Count
    minimum: wire.Count
    template: wire.Pod = field(default_factory=wire.Pod)
    after_ready: list[str] = []
    after_complete: list[str] = []
    near: bool = False
    followers: wire.Count = 0
    done: wire.Count = 0
    bundle: wire.Count = 1
    keeps: wire.Count | None = None
    hosts_rendezvous: bool = False


class Outline(wire.Object):
    """What the table makes of an operator's object."""

    source: str = ""  # its kind
    row: str = ""
    called: str = ""
    parts: list[PartOutline] = []
    minimum: wire.Count = 0
    queue: str = ""
    priority_class: str = ""
    gangs: wire.Count = 1
    is_suspended: bool = False
    is_begun: bool = False  # its operator has written a status
    is_numbered: bool = False  # its gangs are named NAME-0, NAME-1 and so on
    active: wire.Count = 0
    restarts: wire.Count = 0
    is_restarting: bool = False
    is_finished: bool = False
    finished_at: str | None = None
    comes_back: bool = True


def outline_of(row: Row, kind: str, data: wire.Json) -> Outline:
    whole = with_final_templates(kind, wire.decode(data, dict[str, Any]))
    metadata, scope = wire.decode(data, wire.Object).metadata, _let(row.let, whole | {"kind": kind})
    called, minimum, queue, gangs, suspended, scheduler = (
        evaluate(text, scope) for text in (row.called, row.minimum, row.queue, row.gangs, row.suspended, row.scheduler)
    )
    facts = {"parts": list(_parts(row, scope)), "minimum": minimum or 0, "gangs": gangs}
    facts |= {name: evaluate(getattr(row, name), scope) or 0 for name in ("active", "restarts")}
    outline = wire.decode(msgspec.json.encode(facts), Outline)
    outline.metadata, outline.source, outline.row, outline.called = metadata, kind, row.name, as_text(called)
    outline.queue = dialects.queue_of_owner(metadata) or as_text(queue)
    outline.priority_class = dialects.class_of_owner(metadata) or as_text(evaluate(row.priority_class, scope))
    outline.is_suspended, outline.is_begun = bool(suspended), is_begun(whole.get("status"))
    finished = evaluate(row.finished, scope)
    outline.is_finished, outline.finished_at = bool(finished), finished if isinstance(finished, str) else None
    outline.is_restarting, outline.is_numbered = bool(evaluate(row.restarting, scope)), row.gangs != "1"
    outline.comes_back = bool(evaluate(row.comes_back, scope))
    for part in outline.parts:
        part.template.spec.scheduler_name = part.template.spec.scheduler_name or as_text(scheduler)
        part.template.metadata.labels = part.template.metadata.labels | _common_labels(row, outline.called, part.role)
    return outline


def read_outline(outline: Outline) -> Workload:
    metadata = outline.metadata
    parts = {
        part.role: Part(
            part.role,
            part.count,
            min(part.minimum, part.count),
            spec,
            labels,
            tuple(part.after_ready),
            tuple(part.after_complete),
            part.near,
            part.followers,
            part.done,
            part.bundle,
            part.template.spec.scheduler_name,
            None if part.keeps is None else min(part.keeps, part.minimum, part.count),
            part.hosts_rendezvous,
            read_policy(part.template, None)[0],
            part.template.spec.priority_class_name,
            unsupported_in_template(part.template, spec),
        )
        for part in outline.parts
        for labels in [part.template.metadata.labels]
        for spec in [
            read_pod_spec(wire.Pod(wire.Metadata(namespace=metadata.namespace, labels=labels), part.template.spec))
        ]
    }
    changed = parse_time(written) if (written := metadata.status_written) else -math.inf
    finished = parse_time(outline.finished_at) if outline.finished_at else max(changed, metadata.created)
    return Workload(
        f"{outline.source} {metadata.key}",
        metadata.uid or f"{outline.source} {metadata.key}",
        alias(outline.row, metadata.namespace_or_default, outline.called),
        metadata.created,
        _in_stages(parts),
        outline.minimum or None,
        outline.queue,
        frozenset(part.scheduler for part in parts.values()) - {""},  # an operator may fill in the rest
        dialects.protection_of_owner(metadata),
        outline.priority_class,
        read_topology_request(metadata.annotations),
        ignored=ignored_on_owner(metadata, gives_minimum=False),
        controller=metadata.controller_uid,
        gangs=_gangs_of(outline),
        generation=metadata.generation,
        active=outline.active,
        restarts=outline.restarts,
        may_be_restarting=outline.is_restarting,
        changed=changed,
        finished=finished if outline.is_finished else None,
        kueue_queue=metadata.labels.get(keys.KUEUE_QUEUE, "") if outline.is_suspended else "",
        comes_back=outline.comes_back,
    )


def is_begun(status: Any) -> bool:
    """Whether an operator has written this status. Tools write an empty one, or one of zeros, into a manifest."""
    return isinstance(status, dict) and any(value not in (None, 0, "0", "", {}, []) for value in status.values())


def _gangs_of(outline: Outline) -> tuple[GangId, ...]:
    """The owner groups that the operator will make pods for."""
    if outline.is_suspended or outline.is_finished or outline.metadata.deletion_timestamp:
        return ()
    numbered = (f"{outline.called}-{index}" for index in range(min(outline.gangs, MAX_GANGS)))
    names = numbered if outline.is_numbered else [outline.called]
    return tuple(GangId(outline.metadata.namespace_or_default, name, outline.row) for name in names)


def _common_labels(row: Row, name: str, role: str) -> dict[str, str]:
    """The labels that the operator gives all the pods of a part. Their affinities may count on them."""
    texts = {key: text for key, text in row.labels.items() if text in ("name", "role")}
    return {key: name if text == "name" else role for key, text in texts.items()}


def _let(names: dict[str, str], scope: Scope) -> Scope:
    local: ChainMap[str, Any] = ChainMap({}, dict(scope))
    for name, text in names.items():
        local[name] = evaluate(text, local)
    return local


def _parts(row: Row, scope: Scope) -> Iterator[dict[str, Any]]:
    previous = None
    for part in row.parts:
        items = evaluate(part.each, scope) or []
        if not isinstance(items, dict | list) or len(items) > MAX_PARTS:
            raise InputError(f"`{part.each[:80]}` must be a list or a map of at most {MAX_PARTS:,} entries")
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            facts = _part(part, _let(part.let, {**scope, "key": key, "it": item, "previous": previous}))
            previous = facts["role"]
            yield facts


def _part(part: PartRow, scope: Scope) -> dict[str, Any]:
    scope = _let({"role": f"lower(first({part.role}, ''))", "count": part.count}, scope)

    def value(text: str) -> Any:
        return evaluate(text, scope)

    def roles(text: str) -> list[str]:
        named = value(text)
        return [as_text(role).lower() for role in (named if isinstance(named, list) else [named]) if role is not None]

    return {
        "role": scope["role"],
        "count": scope["count"],
        **{name: value(getattr(part, name)) for name in ("minimum", "keeps", "followers", "done", "bundle")},
        "template": value(part.template) or {},
        "afterReady": roles(part.after_ready),
        "afterComplete": roles(part.after_complete),
        "hostsRendezvous": bool(value(part.hosts_rendezvous)),
        "near": bool(value(part.near)),
    }


def _in_stages(parts: dict[str, Part]) -> tuple[Part, ...]:
    """The parts, each after those that it waits for."""
    waits_for = {
        role: [r for r in (*part.after_ready, *part.after_complete) if r in parts] for role, part in parts.items()
    }
    try:
        return tuple(parts[role] for role in TopologicalSorter(waits_for).static_order())
    except CycleError as error:
        raise InputError(f"its parts wait for each other: {', '.join(error.args[1])}") from None
