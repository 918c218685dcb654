"""How a pod behaves in the sandbox, where no container runs: as its annotations say."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_duration
from gangline.live.logs import log

T = TypeVar("T")

READY_IN = "sandbox.gangline.dev/ready-in"
RUN_FOR = "sandbox.gangline.dev/run-for"
EXIT_CODE = "sandbox.gangline.dev/exit-code"
STOP_IN = "sandbox.gangline.dev/stop-in"
STOP_EXIT_CODE = "sandbox.gangline.dev/stop-exit-code"

_TERMINATED = 143  # 128 + SIGTERM
_MAX_EXIT_CODE = 255


class Behaviour(NamedTuple):
    """What a pod's containers would do. Times are in seconds, from its start or from its deletion."""

    ready_in: float
    run_for: float
    exit_code: int
    stop_in: float
    stop_exit_code: int
    grace: int | None  # None until it is deleted


class _Metadata(wire.Wire):
    name: str = ""
    namespace: str = ""
    annotations: dict[str, str] = {}
    deletion_grace_period_seconds: int | None = None


class _Pod(wire.Wire):
    metadata: _Metadata


def read_behaviour(pod: wire.Json) -> Behaviour:
    metadata = wire.decode(pod, _Pod).metadata

    def read(annotation: str, parse: Callable[[str], T], default: T) -> T:
        try:
            return parse(metadata.annotations[annotation]) if annotation in metadata.annotations else default
        except InputError as error:
            key = f"{metadata.namespace}/{metadata.name}"
            log.warning("ignoring an annotation", pod=key, annotation=annotation, problem=str(error))
            return default

    return Behaviour(
        read(READY_IN, parse_duration, 0.0),
        read(RUN_FOR, parse_duration, math.inf),
        read(EXIT_CODE, _parse_exit_code, 0),
        read(STOP_IN, parse_duration, 0.0),
        read(STOP_EXIT_CODE, _parse_exit_code, _TERMINATED),
        metadata.deletion_grace_period_seconds,
    )


def _parse_exit_code(text: str) -> int:
    if text not in map(str, range(_MAX_EXIT_CODE + 1)):
        raise InputError(f"{text[:40]!r} is not an exit code, from 0 to {_MAX_EXIT_CODE}")
    return int(text)
