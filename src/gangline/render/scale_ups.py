"""A gang's request for nodes, in words."""

from gangline.formats.quantities import format_time
from gangline.model.scale_ups import ScaleUp, Shortfall
from gangline.model.topologies import narrowest_label

_UNITS = ((3600, "hour"), (60, "minute"), (1, "second"))


def shortfall_in_words(shortfall: Shortfall, is_relative: bool = False) -> str:
    """What is written on a pod gives the time itself, since it is not written again as it ages."""
    scale_up = shortfall.scale_up
    if scale_up.is_paused:
        return (
            "no new node came for 15 minutes, so it has stopped asking and idle nodes may go;"
            f" it asks again at {format_time(scale_up.resumes_at)}"
        )
    when = _ago(shortfall.age) if is_relative else f"at {format_time(scale_up.since)}"
    words = f"waiting for {_lacking(shortfall)}{_where(scale_up)}, asked for {when}"
    if scale_up.tried:
        words += f"; {', '.join(map(narrowest_label, scale_up.tried))} gave no nodes"
    if scale_up.is_hopeless:
        words += "; the autoscaler will add no more: the pool is at its maximum, or has no node that suits"
    return words


def _lacking(shortfall: Shortfall) -> str:
    if shortfall.nodes:
        return f"{shortfall.nodes} more node{'s' * (shortfall.nodes > 1)}"
    if shortfall.members:
        return f"nodes for {shortfall.members} member{'s' * (shortfall.members > 1)}"
    return "more nodes"


def _where(scale_up: ScaleUp) -> str:
    if not scale_up.key:
        return ""
    level = narrowest_label(scale_up.key).rpartition("/")[2].replace("gpu.product", "GPU model")
    return f" in {level} {narrowest_label(scale_up.domain)}" if scale_up.domain else f" in any one {level}"


def _ago(seconds: float) -> str:
    for length, unit in _UNITS:
        if (count := int(seconds // length)) >= (2 if unit == "hour" else 1):
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"
