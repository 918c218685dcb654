"""Records each move in the cluster before its pods are evicted, and deletes the record once they are back."""

import asyncio
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus

from gangline.formats.kubernetes.kinds import MOVE
from gangline.formats.kubernetes.moves import move_manifest
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.errors import error_of
from gangline.live.logs import RecurringWarning
from gangline.live.retries import Retry
from gangline.model.moves import Move

_UNTIL_JUDGED = Retry(attempts=5)


class MoveRecords:
    """The only writer of Moves."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._spent: list[Move] = []
        self._woken = asyncio.Event()
        self._cannot_record = RecurringWarning("cannot record a move, so nobody is moved")
        self._cannot_delete = RecurringWarning("cannot delete a Move")

    async def record(self, move: Move) -> bool:
        """Tells whether the cluster now has it."""
        if error := await error_of(_UNTIL_JUDGED.call(partial(self._api.post, MOVE.path, move_manifest(move)))):
            self._cannot_record.report(str(error), gang=move.for_gang)
        else:
            self._cannot_record.clear()
        return error is None

    def delete(self, spent: Iterable[Move]) -> None:
        """Replaces all that is to be deleted. What fails is spent still at the next report."""
        self._spent = list(spent)
        self._woken.set()

    async def deliver(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            while self._spent:
                name = self._spent.pop().name
                error = await error_of(self._api.delete(MOVE.path_of(name), {}))
                if error and error.status != HTTPStatus.NOT_FOUND:
                    self._cannot_delete.report(str(error), move=name)
                else:
                    self._cache.remove(Move, name)  # no watch shows one go that was never recorded
