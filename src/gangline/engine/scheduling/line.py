"""One leaf's line: the turns that are due, by user."""

import heapq
from collections.abc import Callable

from gangline.engine.cluster.users import UserStanding
from gangline.engine.quota.order import OrderKey, Rank

Place = tuple[Rank, tuple[float, int], float, float, OrderKey]  # the lowest is first


class Line:
    """Within a rank, the user who holds least is first. Only a user whose turns have changed is judged again."""

    def __init__(self, standing_of: Callable[[str], UserStanding]) -> None:
        self._standing_of = standing_of
        self._turns: dict[str, list[OrderKey]] = {}  # heaps, by user
        self._places: dict[str, Place] = {}
        self._users: list[tuple[Place, str]] = []  # a heap, with outdated places too
        self._changed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._turns)

    def push(self, user: str, key: OrderKey) -> None:
        heapq.heappush(self._turns.setdefault(user, []), key)
        self._changed.add(user)

    def first(self) -> tuple[str, OrderKey]:
        if len(self._turns) == 1:
            ((user, keys),) = self._turns.items()
            return user, keys[0]
        for user in self._changed & self._turns.keys():
            self._places[user] = self.place_of(user, self._turns[user][0])
            heapq.heappush(self._users, (self._places[user], user))
        self._changed.clear()
        while (user := self._users[0][1]) not in self._turns or self._users[0][0] is not self._places[user]:
            heapq.heappop(self._users)
        return user, self._turns[user][0]

    def remove(self, user: str, key: OrderKey) -> None:
        keys = self._turns[user]
        if keys[0] == key:
            heapq.heappop(keys)
        else:
            keys.remove(key)
            heapq.heapify(keys)
        self._changed.add(user)
        if not keys:
            del self._turns[user]

    def place_of(self, user: str, key: OrderKey) -> Place:
        standing = self._standing_of(user)
        return key.rank, standing.holds, key.runtime, standing.recent_use, key

    def sort_again(self, key_of: Callable[[OrderKey], OrderKey]) -> None:
        self._turns = {user: sorted(map(key_of, keys)) for user, keys in self._turns.items()}
        self._changed.update(self._turns)
