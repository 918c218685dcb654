"""The difference between two plans, as JSON and as tables with a row for each gang."""

from collections.abc import Iterable, Sized

from gangline.cli.dated_output import reservation_section, still_running_section
from gangline.cli.diff_command import Difference
from gangline.cli.gang_tables import (
    eviction_section,
    first_cells,
    gathered,
    is_proposed,
    proposed_first,
    row_of,
    section,
)
from gangline.cli.terminal import nodes_with_counts, say, write_json
from gangline.formats.quantities import format_roughly, format_time
from gangline.model.pods import Pod
from gangline.model.reports import Wait
from gangline.render.documents import comparison_document
from gangline.render.messages import counted, message

_Line = tuple[Pod, tuple[str, ...], str]  # with the cells that its row shares, and its node


def print_json(difference: Difference) -> None:
    write_json(comparison_document(difference.comparison, difference.drained, difference.broken))


def print_table(difference: Difference) -> None:
    found, engine = difference.comparison, difference.engine

    def table(title: str, headings: tuple[str, ...], lines: Iterable[_Line]) -> None:
        by_row = gathered(lines, lambda line: (row_of(line[0]), line[1]))
        rows = proposed_first(by_row.values(), lambda alike: is_proposed(alike[0][0]))
        section((title, "PODS", "GPUS", *headings), [row(alike[0][1], alike) for alike in rows])

    def row(cells: tuple[str, ...], alike: list[_Line]) -> tuple[str, ...]:
        pods, nodes = [pod for pod, _, _ in alike], [node for _, _, node in alike if node]
        return *first_cells(pods, engine), *cells, *[nodes_with_counts(nodes)] * bool(nodes)

    def fate(pod: Pod) -> str:
        if not pod.policy.comes_back:
            return "gone: nothing creates it again"
        return "comes back" if engine.is_ours(pod) else f"comes back for {pod.scheduler}"

    table("DRAINED", ("THEN", "NODES"), ((pod, (fate(pod),), pod.node) for pod in difference.drained))
    broken = [(str(gang), str(gpus), "-" if at is None else format_time(at)) for gang, gpus, at in difference.broken]
    section(("BELOW ITS MINIMUM", "GPUS", "EVICTED AT"), broken)
    table("NOW STARTS", ("NODES",), ((each.pod, (), each.node) for each in found.starts))
    stopped = ((each.pod, (_codes(each)[1], _message(each)), "") for each in found.no_longer_starts)
    table("NO LONGER STARTS", ("REASON", "MESSAGE"), stopped)
    eviction_section("NOW EVICTED", found.evicted, engine)
    eviction_section("NO LONGER EVICTED", found.spared, engine)
    waits = ((w.pod, (*_codes(w), _message(w)), "") for w in found.reasons)
    table("WAITS", ("BEFORE", "AFTER", "MESSAGE"), waits)
    section(
        ("FAIR SHARE", "RESOURCE", "BEFORE", "AFTER"),
        [(queue, r, format_roughly(r, old), format_roughly(r, new)) for queue, r, old, new in found.shares],
    )
    reservation_section(found.reservations)
    still_running_section(found.reservations)
    say(_summary(difference))


def _codes(wait: Wait) -> list[str]:
    return [code or "-" for code in wait.codes]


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
        "no longer be evicted": found.spared,
        "wait for a new reason": found.reasons,
    }
    parts = [f"{counted(len(pods), 'pod')} would {what}" for what, pods in counts.items() if pods]
    if broken := difference.broken:
        gangs = f"{counted(len(broken), 'gang')} with {counted(round(sum(each.gpus for each in broken), 3), 'GPU')}"
        parts.append(f"{gangs} would be left below {'its' if len(broken) == 1 else 'their'} minimum")
    if found.shares:
        parts.append(f"the fair share of {counted(len({move.queue for move in found.shares}), 'queue')} would move")
    for is_met, what in ((True, "could be met"), (False, "could not be met")):
        if count := sum(each.is_met == is_met for each in found.reservations):
            parts.append(f"{counted(count, 'reservation')} {what}")
    text = "; ".join(parts) or "nothing would change"
    return f"{text[0].upper()}{text[1:]}."
