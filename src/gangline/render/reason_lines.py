"""A reason at length, as `explain` gives it: what stands in the way, and what would let the gang start."""

from collections import Counter
from collections.abc import Iterator

from gangline.model import reasons
from gangline.model.reasons import Fit, Reason, Unschedulable
from gangline.render import messages
from gangline.render.messages import counted

_MAX_OBSTACLES = 8
_MAX_RESTS = 4


def details(reason: Reason) -> Iterator[str]:
    reason = messages.cause_of(reason)
    if (
        not isinstance(reason, Unschedulable)
        or not reason.cluster_nodes
        or reason.blocked
        or reason.hold
        or reason.reserve
    ):
        yield sentence(messages.message(reason))
        yield from _advice(reason)
        return
    yield from map(sentence, messages.main_cause(reason))
    short = [fit for fit in reason.fits if fit.room < fit.members]
    if reason.is_elastic:
        yield "These are elastic pods. Each starts after the gang's minimum, when there is room for it."
    elif not short:
        yield sentence(messages.together(reason))
    elif len(reason.fits) > 1:
        yield f"{reason.needed} members must start together."
    for fit, times in Counter(reason.fits).items():  # segments differ in nothing that is shown
        yield from _fit_lines(fit, reason)
        if times > 1:
            yield "The same holds for its other sets of such members, each taken alone."
    if reason.unlisted_shapes:
        yield f"It has {counted(reason.unlisted_shapes, 'more kind')} of member."
    yield from map(sentence, messages.other_models(reason))
    yield from _cure_lines(short, reason.is_elastic)


def _cure_lines(short: list[Fit], is_elastic: bool) -> Iterator[str]:
    """What would let the gang start, given the kinds of member that are short of room."""
    if not short:
        yield "It needs more room on nodes that suit these members."
    elif len(short) > 1:
        for fit in dict.fromkeys(short):
            if cures := list(messages.cures(fit)):
                yield f"Where {messages.need(fit, is_elastic)}, there would be room if {', or if '.join(cures)}."
    elif cures := list(messages.cures(short[0])):
        yield "It would have room if any one of these held:" if len(cures) > 1 else "It would have room if:"
        yield from (f"  - {cure}" for cure in cures)


def _fit_lines(fit: Fit, reason: Unschedulable) -> Iterator[str]:
    room = messages.room(fit, reason.cluster_nodes) + (":" if fit.obstacles else ".")
    yield f"{sentence(messages.need(fit, reason.is_elastic))} {room}"
    yield from (f"  {words}" for words in messages.obstacles(fit, _MAX_OBSTACLES))
    yield from map(sentence, messages.unmatched(fit, reason.cluster_nodes))
    yield from map(sentence, messages.rests(fit, _MAX_RESTS))


def _advice(reason: Reason) -> Iterator[str]:
    match reason:
        case reasons.WaitingForMembers(present, minimum, gated, evicted=False):
            absent = minimum - present - gated
            steps = [f"{counted(absent, 'more pod is', 'more pods are')} created"] * (absent > 0)
            yield f"It can start once {' and '.join(steps + ['the gates are removed'] * (gated > 0))}."
        case reasons.SchedulingGated():
            yield "It can start once whatever set the gates removes them from spec.schedulingGates."
        case reasons.Unsupported():
            yield "It can start without that, or under another scheduler."


def sentence(text: str) -> str:
    return text + "." if text.startswith("gangline") else f"{text[0].upper()}{text[1:]}."
