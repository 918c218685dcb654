"""The places in line that pods' messages give. One start moves every gang behind it, so few moves are written."""

import math

from gangline.live import clock
from gangline.live.cache import Cache
from gangline.model.listings import Place
from gangline.model.pods import GangId

_EXACT_UP_TO = 10
_TOLERANCE = 0.2  # behind that. A gang that starts 1,000th is written again about 30 times.
_REST_FOR_A_SECOND_OF_WORK = 20


class Places:
    """Each waiting gang's place, as it was lately."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._known, self._may_count_at = cache, dict[GangId, Place](), -math.inf

    def count(self) -> None:
        """Works out every place again, unless that has only just been done."""
        if (began := clock.monotonic()) >= self._may_count_at:
            self._known = self._cache.engine.places_in_line(clock.now())
            self._may_count_at = began + (clock.monotonic() - began) * _REST_FOR_A_SECOND_OF_WORK

    def to_show(self, gang: GangId, shown: Place | None) -> Place | None:
        """The gang's place, or the one that its pod shows if that is near enough."""
        place = self._known.get(gang)
        if place and shown and place.queue == shown.queue and place.position > _EXACT_UP_TO:
            return shown if abs(shown.position - place.position) <= _TOLERANCE * place.position else place
        return place
