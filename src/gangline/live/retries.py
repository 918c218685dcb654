"""Repeats failed requests, with tenacity.

The first attempt is made without it. Nearly every request succeeds at once, and thousands of binds a second should not
pay for a retry's bookkeeping.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, retry_if_not_result, stop_after_attempt

from gangline.live.backoff import REQUEST_BACKOFF, Backoff
from gangline.live.errors import ApiError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Retry:
    """A policy for repeating a request. By default it repeats transient errors for ever.

    When it gives up, the last error is raised. A deadline goes in `until`, since tenacity's own would not follow
    `clock`.
    """

    backoff: Backoff | None = REQUEST_BACKOFF  # None waits as long as the error's Retry-After says
    attempts: int | None = None
    on: Callable[[ApiError], bool] = lambda error: error.is_transient
    until: Callable[[], bool] = lambda: False  # asked after each failure

    async def call(self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await request()
        except ApiError as error:
            return await self.resume(error, request)

    async def resume(self, error: ApiError, request: Callable[[], Awaitable[T]]) -> T:
        """The request's result, when a first attempt has already failed with this error."""
        first_failure = [error]

        async def attempt() -> T:
            if first_failure:
                raise first_failure.pop()
            return await request()

        should_repeat = retry_if_exception(lambda failure: isinstance(failure, ApiError) and self.on(failure))
        return await AsyncRetrying(retry=should_repeat, wait=self._wait, stop=self._stop, reraise=True)(attempt)

    def _wait(self, state: RetryCallState) -> float:
        if self.backoff:
            return self.backoff.delay(state.attempt_number - 1)
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, ApiError)
        return error.retry_after or 0

    def _stop(self, state: RetryCallState) -> bool:
        return state.attempt_number == self.attempts or self.until()


async def repeat_until_true(action: Callable[[], Awaitable[bool]], attempts: int) -> bool:
    """Whether the action returned true in so many attempts. This suits a write that handles its own errors."""

    async def attempt() -> bool:  # tenacity awaits only what is declared `async`, which a lambda is not
        return await action()

    retrying = AsyncRetrying(
        retry=retry_if_not_result(bool),
        wait=lambda state: REQUEST_BACKOFF.delay(state.attempt_number - 1),
        stop=stop_after_attempt(attempts),
        retry_error_callback=lambda _: False,
    )
    return await retrying(attempt)
