"""A gang's next step in asking for nodes: to go on, to try another domain, or to pause."""

import math

from msgspec.structs import replace

from gangline.engine.scale_up.needs import Need
from gangline.model.scale_ups import PATIENCE, ScaleUp

_PATIENCE_WITH_A_DOMAIN = 600.0
_MOST_DOMAINS = 6  # in one attempt
# A cloud gives a node these when it makes it. Any other label may be known only once the node has booted.
_KNOWN_BEFOREHAND = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def resumed(paused: ScaleUp, now: float) -> ScaleUp:
    """A new attempt. It goes on to the domains that the last did not reach, if there are any."""
    return ScaleUp(math.floor(now), pauses=paused.pauses, tried=() if paused.is_last else paused.tried)


def advanced(scale_up: ScaleUp, need: Need, now: float) -> tuple[ScaleUp, float]:
    """How a gang that is not paused stands now, and when the time alone will next change that."""
    gives_up_at = max(scale_up.since, need.newest_node()) + PATIENCE
    if now >= gives_up_at:
        paused = replace(scale_up, since=math.floor(now), is_paused=True, pauses=scale_up.pauses + 1)
        return paused, paused.resumes_at
    if not need.key or (scale_up.is_last and not scale_up.key):
        return replace(scale_up, key="", domain="", domain_since=0), gives_up_at
    bound = [each for each in need.members if need.is_confined(each)]
    if all(joined := [need.joined(each, need.key) for each in bound]):
        scale_up = _moved_to(scale_up, need.key, joined[0], now)
        return replace(scale_up, is_last=scale_up.is_declined), gives_up_at
    scale_up = _in_the_next_domain(scale_up, need, now)
    moves_at = math.inf if scale_up.is_last else _moves_on_at(scale_up, need)
    return scale_up, min(gives_up_at, moves_at)


def _moves_on_at(scale_up: ScaleUp, need: Need) -> float:
    return max(scale_up.domain_since, need.newest_node(scale_up.domain)) + _PATIENCE_WITH_A_DOMAIN


def _in_the_next_domain(scale_up: ScaleUp, need: Need, now: float) -> ScaleUp:
    """Keeps to a domain until it gives no nodes. With none left that is known, one node is asked for in any other."""
    has_begun = scale_up.key == need.key
    has_failed = has_begun and (scale_up.is_declined or now >= _moves_on_at(scale_up, need))
    if has_begun and (scale_up.is_last or (scale_up.domain and not has_failed)):
        return scale_up
    if has_failed and scale_up.domain:
        scale_up = replace(scale_up, tried=(*scale_up.tried, scale_up.domain))
    domains = need.domains_by_room()
    if len(scale_up.tried) < _MOST_DOMAINS:
        untried = next((each for each in domains if each not in scale_up.tried), "")
        may_find_another = (scale_up.domain or not has_failed) and not need.is_for_one_model  # a limit may forbid it
        if untried or may_find_another:
            return _moved_to(scale_up, need.key, untried, now)
    if need.key in _KNOWN_BEFOREHAND:  # every one is full for now, so it waits in the best
        best = _moved_to(scale_up, need.key, domains[0] if domains else "", now)
        return replace(best, is_last=True, is_declined=scale_up.is_declined)
    # Nothing steers this label. The gang's own pods ask, and the nodes may happen to come in one domain.
    return replace(scale_up, key="", domain="", domain_since=0, is_last=True, is_declined=False)


def _moved_to(scale_up: ScaleUp, key: str, domain: str, now: float) -> ScaleUp:
    if (scale_up.key, scale_up.domain) == (key, domain):
        return scale_up
    return replace(scale_up, key=key, domain=domain, domain_since=math.floor(now), is_declined=False)
