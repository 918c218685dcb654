"""The order of one queue's waiting gangs as users are shown it: that of their turns, if each of them started."""

from collections.abc import Iterator
from functools import partial

from gangline.engine.cluster.learnt import SHORT
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.users import Users
from gangline.engine.quota.order import order_key
from gangline.engine.scheduling.line import Line
from gangline.model.gangs import Gang, order_of
from gangline.model.pods import GangId
from gangline.model.resources import add_to


def in_turn(cluster: ClusterState, queue: str, gangs: list[Gang], now: float, queues_compete: bool) -> Iterator[GangId]:
    """`gangs` are by priority and age. One that has waited long goes first, to reserve, and the rest as behind that."""
    by_runtime = cluster.learnt.past.runtimes and cluster.settings.order != "age"
    if not by_runtime and len({gang.user for gang in gangs}) == 1:
        yield from (gang.id for gang in gangs)
        return
    users = Users(cluster)
    line, first = Line(partial(users.standing_of, queue)), _longest_waiting(cluster, users, gangs, now, queues_compete)
    for gang in (gang for gang in gangs if gang is not first):
        guess = cluster.learnt.runtime_of(gang)
        key = order_key(order_of(gang), False, cluster.learnt.cost_of(gang), 0, guess <= SHORT)
        line.push(gang.user, key if by_runtime else order_key(order_of(gang)))
    learnt, horizon = cluster.learnt, cluster.settings.reserve_horizon
    is_early = first is not None and (learnt.yields_until(first, horizon) <= now or learnt.is_short(first))
    while first or line:
        if first and (not line or order_key(order_of(first), is_short=is_early).rank <= line.first()[1].rank):
            gang, first = first, None
        else:
            user, key = line.first()
            line.remove(user, key)
            gang = cluster.gang_index.gangs[key.gang.id]
        users.charge(queue, gang.user, tuple(_charge_of(cluster, gang).items()))
        yield gang.id


def _longest_waiting(
    cluster: ClusterState, users: Users, gangs: list[Gang], now: float, queues_compete: bool
) -> Gang | None:
    """With no claim among them, it is the first of the user who holds least."""
    cutoff = now - cluster.settings.reserve_after
    firsts = {gang.user: gang for gang in reversed(gangs) if gang.schedulable and gang.waits_since <= cutoff}.values()
    if claiming := [gang for gang in firsts if users.claims_from(gang, _charge_of(cluster, gang)) <= now]:
        return min(
            claiming,
            key=lambda gang: (
                users.wait_counts_from(gang, _charge_of(cluster, gang), now, queues_compete),
                order_of(gang),
            ),
        )
    least = min((users.standing_of(gangs[0].queue, user), user) for user in {gang.user for gang in gangs})[1]
    return next((gang for gang in firsts if gang.user == least), None)


def _charge_of(cluster: ClusterState, gang: Gang) -> dict[str, int]:
    charge: dict[str, int] = {}
    for pod in gang.schedulable[: gang.missing.total]:
        add_to(charge, cluster.shape_of(pod).charge)
    return charge
