"""What a waiting gang counts for in its queue's demand."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import and_

from gangline.engine.cluster.reach import Filters
from gangline.engine.cluster.request import GangRequest, PodSet, models_in_use
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.empty import viable_when_empty
from gangline.engine.placement.variants import confined
from gangline.engine.quota.demand import Asked, GangDemand, Option
from gangline.model.resources import add_to

_Amounts = Counter[tuple[Filters, str]]


def waiting_demand(cluster: ClusterState, request: GangRequest) -> GangDemand | None:
    """The charge of its members, leaving out those that could not fit even the empty cluster. None if that is all."""
    ways: Iterable[tuple[PodSet, ...]] = (request.pod_sets,)
    if cluster.charging.varies:
        in_use = models_in_use(cluster, cluster.gang_index.gangs[request.own], ()) if request.own else ()
        ways = confined(cluster, request.pod_sets, request.missing, in_use)
    viable = [sets for way in ways if (sets := viable_when_empty(cluster.empty, way, request.missing))]
    if len(viable) <= 1:
        asked = [(each.shape.reach.filters, each.shape.charge, each.count) for sets in viable for each in sets]
        return GangDemand(tuple((f, tuple([(r, n * count) for r, n in c])) for f, c, count in asked)) if asked else None
    amounts = list(map(_amounts_of, viable))
    firm = reduce(and_, amounts)
    options = tuple(dict.fromkeys(_option(each - firm) for each in amounts))
    return GangDemand(_asked(firm), options if len(options) > 1 else ())


def _amounts_of(pod_sets: Iterable[PodSet]) -> _Amounts:
    amounts = _Amounts()
    for each in pod_sets:
        amounts.update({(each.shape.reach.filters, r): n * each.count for r, n in each.shape.charge})
    return amounts


def _asked(amounts: _Amounts) -> Asked:
    return tuple((filters, ((resource, amount),)) for (filters, resource), amount in amounts.items())


def _option(amounts: _Amounts) -> Option:
    charge: dict[str, int] = {}
    add_to(charge, [(resource, amount) for (_, resource), amount in amounts.items()])
    return Option(tuple(sorted(charge.items())), _asked(amounts))
