"""How the users of one queue stand against each other."""

import math
from typing import NamedTuple

from gangline.engine.cluster.state import ClusterState
from gangline.model.gangs import Gang
from gangline.model.queues import Amounts
from gangline.model.resources import CPU, Requests, add_to

_LONG_WAIT, _INTERRUPTED_AFTER = 2, 8  # times `reserveHorizon`


class UserStanding(NamedTuple):
    """A user's place among those of one queue. The lowest is first."""

    holds: tuple[float, int]  # GPUs, and cpu
    recent_use: float


class Users:
    """What each user holds, with what one pass has planned so far."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._planned: dict[tuple[str, str], dict[str, int]] = {}  # by queue and user

    def charge(self, queue: str, user: str, charge: Requests, times: int = 1) -> None:
        add_to(self._planned.setdefault((queue, user), {}), charge, times)

    def standing_of(self, queue: str, user: str) -> UserStanding:
        held = dict(self._cluster.gang_index.holdings.of(queue, user).use)
        add_to(held, self._planned.get((queue, user), {}).items())
        return UserStanding(self._size_of(held), self._cluster.learnt.use_by(queue, user))

    def wait_counts_from(self, gang: Gang, charge: Amounts, now: float, queues_compete: bool) -> float:
        """If its user's last start was of an earlier gang, while it waited, that was their turn, and it counts anew.

        But each turn between two large gangs costs a drain of their nodes. So within one queue, after a long wait, only
        a far longer one interrupts a user whose earlier gangs have ended.
        """
        since, horizon = self._since_its_users_turn(gang), self._cluster.settings.reserve_horizon
        if not queues_compete and self.follows_at_once_from(gang) <= now and self._holds_less_than(gang, charge):
            return max(gang.waits_since, since - _INTERRUPTED_AFTER * horizon)
        return since

    def follows_at_once_from(self, gang: Gang) -> float:
        """When that long wait is over."""
        return gang.waits_since + _LONG_WAIT * self._cluster.settings.reserve_horizon

    def claims_from(self, gang: Gang, charge: Amounts) -> float:
        """From when a gang that has waited `reserveAfter` may go before others for that."""
        if self._holds_less_than(gang, charge):
            return -math.inf
        return self._since_its_users_turn(gang) + self._cluster.settings.reserve_horizon

    def _since_its_users_turn(self, gang: Gang) -> float:
        cluster = self._cluster
        started, submitted = cluster.gang_index.holdings.of(gang.queue, gang.user).last_start
        if recent := cluster.learnt.past.recent.get((gang.queue, gang.user)):
            started, submitted = max((started, submitted), (recent.started, recent.submitted))
        had_a_turn = submitted <= gang.created and gang.waits_since < started + 1 < math.inf
        return max(gang.waits_since, started + cluster.settings.reserve_after) if had_a_turn else gang.waits_since

    def _holds_less_than(self, gang: Gang, charge: Amounts) -> bool:
        return self.standing_of(gang.queue, gang.user).holds < self._size_of(charge)

    def _size_of(self, charge: Amounts) -> tuple[float, int]:
        return self._cluster.charging.gpus_in(charge.items()), charge.get(CPU, 0)
