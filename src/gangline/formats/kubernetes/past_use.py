"""Our UsageSummary, as the API has it and in the model."""

from typing import Annotated

import msgspec
from msgspec import Meta, field

from gangline.formats.kubernetes import wire
from gangline.formats.quantities import format_time, parse_time
from gangline.model.past_use import ANY_GPUS, ANYONE, LearntRuntime, PastUse, RecentUse, latest_of


class RuntimeOfAUser(wire.Wire):
    """An entry of `spec.runtimes`."""

    seconds: Annotated[float, Meta(ge=1, le=1e12)]
    user: str = ANYONE
    gpus: Annotated[int, Meta(ge=ANY_GPUS)] = ANY_GPUS
    longest_seconds: Annotated[float, Meta(ge=0, le=1e12)] = 0


class UseOfAQueue(wire.Wire):
    """An entry of `spec.recentUse`."""

    queue: str
    user: str
    gpu_seconds: Annotated[float, Meta(ge=0, le=1e30)]
    time: str
    last_submitted: str
    last_started: str


class UsageSummarySpec(wire.Wire):
    """The `spec` of our UsageSummary."""

    runtimes: list[RuntimeOfAUser] = []
    recent_use: list[UseOfAQueue] = []


class UsageSummary(wire.Object):
    """Our UsageSummary as the API sends it."""

    spec: UsageSummarySpec = field(default_factory=UsageSummarySpec)


def read_usage_summary(source: UsageSummary) -> PastUse:
    runtimes = {
        (x.user, x.gpus): LearntRuntime(x.seconds, x.longest_seconds or x.seconds) for x in source.spec.runtimes
    }
    recent = {
        (x.queue, x.user): RecentUse(x.gpu_seconds, *map(parse_time, (x.time, x.last_submitted, x.last_started)))
        for x in source.spec.recent_use
    }
    return PastUse(source.metadata.name, latest_of(runtimes), latest_of(recent))


def usage_summary_manifest(past: PastUse, version: str = "") -> dict[str, object]:
    """`version` is the resourceVersion of the object that it is to replace."""
    spec = UsageSummarySpec(
        [RuntimeOfAUser(x.usual, user, gpus, x.longest) for (user, gpus), x in past.runtimes.items()],
        [
            UseOfAQueue(queue, user, use.gpu_seconds, *map(format_time, (use.time, use.submitted, use.started)))
            for (queue, user), use in past.recent.items()
        ],
    )
    heading = {"apiVersion": "gangline.dev/v1alpha1", "kind": "UsageSummary"}
    return heading | {"metadata": {"name": past.name, "resourceVersion": version}, "spec": msgspec.to_builtins(spec)}
