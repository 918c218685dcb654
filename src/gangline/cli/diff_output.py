"""The difference between two plans, as JSON and as tables with a row for each gang."""

from collections.abc import Iterable, Sized

from gangline.cli.diff_command import Difference
from gangline.cli.gang_tables import first_cells, gathered, row_of, section
from gangline.cli.terminal import nodes_with_counts, say, write_json
from gangline.engine.api.comparison import Wait, code
from gangline.formats.quantities import format_amount, format_roughly
from gangline.model.plans import Eviction
from gangline.model.pods import Pod
from gangline.render.messages import counted, message

_Line = tuple[Pod, tuple[str, ...], str]  # with the cells that its row shares, and its node


def print_json(difference: Difference) -> None:
    found = difference.comparison

    def of(pod: Pod) -> dict[str, object]:
        return {"pod": pod.key, "gang": str(pod.membership.gang)}

    def eviction(each: Eviction) -> dict[str, object]:
        return of(each.pod) | {"node": each.pod.node, "for": str(each.preemptor), "reason": each.reason}

    def wait(each: Wait) -> dict[str, object]:
        return of(each.pod) | {"before": code(each.before), "after": code(each.after), "message": _message(each)}

    write_json(
        {
            "starts": [of(each.pod) | {"node": each.node} for each in found.starts],
            "noLongerStarts": list(map(wait, found.no_longer_starts)),
            "moves": [of(new.pod) | {"before": old.node, "after": new.node} for old, new in found.moves],
            "evicted": list(map(eviction, found.evicted)),
            "spared": list(map(eviction, found.spared)),
            "reasons": list(map(wait, found.reasons)),
            "drained": [of(pod) | {"node": pod.node, "comesBack": bool(pod.controller)} for pod in difference.drained],
            "shares": [
                {"queue": queue, "resource": r, "before": format_amount(r, old), "after": format_amount(r, new)}
                for queue, r, old, new in found.shares
            ],
        }
    )


def print_table(difference: Difference) -> None:
    found, ledger = difference.comparison, difference.ledger

    def table(title: str, headings: tuple[str, ...], lines: Iterable[_Line]) -> None:
        rows = gathered(lines, lambda line: (row_of(line[0]), line[1]))
        section((title, "PODS", "GPUS", *headings), [row(cells, alike) for (_, cells), alike in rows.items()])

    def row(cells: tuple[str, ...], alike: list[_Line]) -> tuple[str, ...]:
        pods, nodes = [pod for pod, _, _ in alike], [node for _, _, node in alike if node]
        return *first_cells(pods, ledger), *cells, *[nodes_with_counts(nodes)] * bool(nodes)

    def fate(pod: Pod) -> str:
        if not pod.controller:
            return "gone: it has no controller"
        return "comes back" if ledger.is_ours(pod) else f"comes back for {pod.scheduler}"

    table("DRAINED", ("THEN", "NODES"), ((pod, (fate(pod),), pod.node) for pod in difference.drained))
    table("NOW STARTS", ("NODES",), ((each.pod, (), each.node) for each in found.starts))
    stopped = ((each.pod, (code(each.after) or "-", _message(each)), "") for each in found.no_longer_starts)
    table("NO LONGER STARTS", ("REASON", "MESSAGE"), stopped)
    for title, evictions in (("NOW EVICTED", found.evicted), ("SPARED", found.spared)):
        table(title, ("REASON", "FOR", "NODES"), ((e.pod, (e.reason, str(e.preemptor)), e.pod.node) for e in evictions))
    waits = ((w.pod, (code(w.before) or "-", code(w.after) or "-", _message(w)), "") for w in found.reasons)
    table("WAITS", ("BEFORE", "AFTER", "MESSAGE"), waits)
    section(
        ("FAIR SHARE", "RESOURCE", "BEFORE", "AFTER"),
        [(queue, r, format_roughly(r, old), format_roughly(r, new)) for queue, r, old, new in found.shares],
    )
    say(_summary(difference))


def _message(wait: Wait) -> str:
    return message(wait.after) if wait.after else ""


def _summary(difference: Difference) -> str:
    found = difference.comparison
    counts: dict[str, Sized] = {
        "be drained": difference.drained,
        "now start": found.starts,
        "no longer start": found.no_longer_starts,
        "start on another node": found.moves,
        "now be evicted": found.evicted,
        "be spared": found.spared,
        "wait for a new reason": found.reasons,
    }
    parts = [f"{counted(len(pods), 'pod')} would {what}" for what, pods in counts.items() if pods]
    if found.shares:
        parts.append(f"the fair share of {counted(len({move.queue for move in found.shares}), 'queue')} would move")
    text = "; ".join(parts) or "nothing would change"
    return f"{text[0].upper()}{text[1:]}."
