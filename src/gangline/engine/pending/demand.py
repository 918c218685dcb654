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
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum
from gangline.model.resources import add_to

_Amounts = Counter[tuple[Filters, str]]


def waiting_demand(cluster: ClusterState, request: GangRequest) -> GangDemand | None:
    """The charge of its members, leaving out those that could not fit even the empty cluster. None if that is all."""
    pod_sets, missing = request.pod_sets, request.missing
    if not cluster.charging.varies:
        return _demand_of(cluster.empty, [pod_sets], missing)
    in_use = models_in_use(cluster, cluster.gang_index.gangs[request.own], ()) if request.own else ()
    ways = confined(cluster, pod_sets, missing, in_use)
    return cluster.remember_variants(("demand", *ways, missing), lambda: _demand_of(cluster.empty, ways, missing))


def _demand_of(empty: View, ways: Iterable[tuple[PodSet, ...]], missing: Minimum) -> GangDemand | None:
    viable = [sets for way in ways if (sets := viable_when_empty(empty, way, missing))]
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
