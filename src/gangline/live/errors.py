"""The error of a failed request to the API server. What matters most is whether the server judged the request."""

from collections.abc import Awaitable
from http import HTTPStatus

from gangline.live.metrics import API_ERRORS

NO_ANSWER = 0


class ApiError(Exception):
    """A failed request, with its HTTP status or `NO_ANSWER`.

    Making one counts it in `gangline_api_errors`, unless the request itself succeeded and only its answer is of no use.
    """

    def __init__(self, status: int, message: str, retry_after: float | None = None, *, succeeded: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # seconds, if the server asked us to wait
        if not succeeded:
            API_ERRORS.labels(status).inc()

    @property
    def is_transient(self) -> bool:
        """Whether the server failed to judge the request. A write may even have been carried out."""
        return self.status in (NO_ANSWER, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= 500


async def error_of(request: Awaitable[object]) -> ApiError | None:
    """The request's error, or None if it succeeds. Requests that are gathered this way all run to their end."""
    try:
        await request
    except ApiError as error:
        return error
    return None
