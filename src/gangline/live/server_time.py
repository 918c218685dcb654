"""The API server's time, worked out from the `Date` headers of answers that we get anyway.

It is kept as an offset from the monotonic clock, so a step of this machine's clock does not move it. A `Date` is cut to
the second, and was written between the request and its answer. So each answer gives two bounds for the offset, which
stays as it is while it lies between them.
"""

import math
import threading

_MAX_CORRECTION_SECONDS = 2  # a larger difference is another clock: a step of the server's, or another server
_AGREEMENT_SECONDS = 15


class ServerTime:
    """An estimate of the server's clock. Every argument but `date` is a reading of the monotonic clock."""

    def __init__(self, offset: float) -> None:
        """Starts from this machine's offset, which is finer than a `Date`, and is kept if the server bears it out."""
        self.is_known = False
        self._offset = offset
        self._most = math.inf  # the most that the offset can be; a slow answer leaves it far above
        self._latest = -math.inf  # of the times given out
        self._behind_since: float | None = None
        self._lock = threading.Lock()

    def at(self, moment: float) -> float:
        """The server's time. After a small correction backwards, it stands still until that is made up."""
        with self._lock:
            self._latest = max(self._latest, moment + self._offset)
            return self._latest

    def observe(self, date: float, sent: float, received: float) -> None:
        """Corrects the estimate by one answer.

        Too late a time evicts work before it is due, and too early a time only delays. So a clock that is behind ours
        is followed at once, and one that is ahead only when every answer has said so for a while. Among servers that
        disagree, that keeps us with the slowest.
        """
        least, most = date - received, date + 1 - sent
        with self._lock:
            if not self.is_known:
                self._step_to(self._offset if least <= self._offset <= most else least, most)
            elif most < self._offset - _MAX_CORRECTION_SECONDS:
                self._step_to(least, most)
            elif least > self._most + _MAX_CORRECTION_SECONDS:
                self._behind_since = received if self._behind_since is None else self._behind_since
                if received - self._behind_since >= _AGREEMENT_SECONDS:
                    self._step_to(least, most)
            else:
                self._offset = min(max(self._offset, least), most)
                self._most, self._behind_since = max(min(self._most, most), self._offset), None

    def _step_to(self, offset: float, most: float) -> None:
        self._offset, self._most, self._latest = offset, most, -math.inf
        self.is_known, self._behind_since = True, None
