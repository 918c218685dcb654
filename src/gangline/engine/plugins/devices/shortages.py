"""Why a node has no devices for a pod: which request fails, and by how much."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangline.engine.plugins.devices.allocator import Candidates, Option, Usage, is_free, take
from gangline.engine.plugins.devices.rooms import Situation, Want, as_usage, solve
from gangline.model.devices import ClaimSpec
from gangline.model.reasons import Cause, CauseKind, DeviceCount


def cause_in(situation: Situation, claims: Sequence[tuple[ClaimSpec, Want]], kind: CauseKind) -> Cause:
    """What keeps these claims from being met together. `kind` is the cause if devices are simply too few."""
    usage = as_usage(situation.taken)
    for _, picks in solve(situation, (), False) or ():
        for pick in (each for each in picks if not each.option.is_admin):
            take(usage, pick.use, 1)
    counts = [[[_count(each, usage) for each in request] for request in x.candidates.requests] for _, x in claims]
    for request in (request for claim in counts for request in claim):
        if all(each.matching - each.taken < each.needed for each in request):
            return Cause(kind, "", tuple(request))
    for (spec, want), its in zip(claims, counts, strict=True):
        for place, constraint in enumerate(spec.constraints):
            if solve(situation, [want._replace(candidates=_with_only(want.candidates, place))], True) is None:
                theirs = tuple(each for request in its for each in request if constraint.covers(each.request))
                broken = CauseKind.DEVICES_ALIKE if constraint.is_distinct else CauseKind.DEVICES_UNLIKE
                return Cause(broken, constraint.attribute, theirs)
    return Cause(kind, "", tuple(each for claim in counts for request in claim for each in request))


def _count(option: Option, usage: Usage) -> DeviceCount:
    taken = 0 if option.is_admin else sum(not is_free(usage, each.use) for each in option.candidates)
    return DeviceCount(option.name, option.count, len(option.candidates), taken, option.tainted, option.lacking)


def _with_only(candidates: Candidates, constraint: int) -> Candidates:
    """The claim without its other constraints."""

    def of(option: Option) -> Option:
        places = [place for place, each in enumerate(option.constraints) if each == constraint]
        kept = tuple(replace(each, values=tuple(each.values[x] for x in places)) for each in option.candidates)
        return replace(option, candidates=kept, constraints=(constraint,) * len(places))

    return replace(candidates, requests=tuple(tuple(map(of, request)) for request in candidates.requests))
