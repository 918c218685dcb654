"""Tells people that this machine's clock differs from the API server's."""

import asyncio

from gangline.live import clock
from gangline.live.logs import log

_WORTH_A_WARNING_SECONDS = 5
_CHECK_SECONDS = 2


def skew_in_words() -> str | None:
    """A warning for a command to print, if the skew is worth one."""
    if abs(skew := clock.skew()) < _WORTH_A_WARNING_SECONDS:
        return None
    side = "ahead of" if skew > 0 else "behind"
    return f"this machine's clock is {abs(skew):.0f} seconds {side} the API server's; the server's time is used"


async def log_skew() -> None:
    """Logs the skew at the start and whenever it has changed, until it is cancelled."""
    logged = 0.0
    while True:
        if abs((skew := clock.skew()) - logged) >= _WORTH_A_WARNING_SECONDS:
            logged = skew
            if problem := skew_in_words():
                log.warning("clock skew", problem=problem)
            else:
                log.info("the clocks agree again")
        await asyncio.sleep(_CHECK_SECONDS)
