"""Finds out whether the cluster has an autoscaler, and hears whether that adds a node for a pod."""

import asyncio
from collections.abc import Callable, Sequence
from http import HTTPStatus

from msgspec import Raw, field

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_time
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.watch import Listener, follow

STATUS_MAPS, STATUS_MAP = "/api/v1/namespaces/kube-system/configmaps", "cluster-autoscaler-status"
# The source and the reason of the event by which each says that it will add nothing for a pod.
REFUSALS = ("cluster-autoscaler", "NotTriggerScaleUp"), ("karpenter", "FailedScheduling")
# Those by which each says that it adds a node. Karpenter also sends its own for a node that exists, which it names.
GRANTS = ("cluster-autoscaler", "TriggeredScaleUp"), ("karpenter", "Nominated")
_NAMES_A_NODE = " node/"


class _Listing(wire.Wire):
    groups: list[wire.Named] = []
    items: list[wire.Present] = []


class _Event(wire.Wire):
    involved_object: wire.Metadata = field(default_factory=wire.Metadata)
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None


class AutoscalerSearch:
    """Looks for Karpenter's API group, and for the ConfigMap in which cluster-autoscaler reports its status."""

    def __init__(self, api: Api) -> None:
        self.found = ""  # its name
        self._api, self._may_list = api, True

    async def look(self) -> str:
        """Brings `found` up to date, and returns it. A server that does not answer changes nothing."""
        try:
            if any(each.name == "karpenter.sh" for each in wire.decode(await self._api.get("/apis"), _Listing).groups):
                self.found = "Karpenter"
            elif self._may_list:
                maps = await self._api.get(STATUS_MAPS, {"fieldSelector": f"metadata.name={STATUS_MAP}"})
                self.found = "cluster-autoscaler" if wire.decode(maps, _Listing).items else ""
        except ApiError as error:
            self._may_list &= error.status != HTTPStatus.FORBIDDEN
        except InputError:
            pass
        return self.found


class Answers(Listener):
    """A follower of the `REFUSALS` or of the `GRANTS`, which passes on the pod and the time of each."""

    def __init__(
        self, api: Api, kinds: Sequence[tuple[str, str]], heard: Callable[[wire.Metadata, float], None]
    ) -> None:
        self._api, self._kinds, self._heard = api, kinds, heard

    async def listen(self) -> None:
        """Watches until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for source, reason in self._kinds:
                path = f"/api/v1/events?fieldSelector=source={source},reason={reason}"
                tasks.create_task(follow(self._api, path, self, None))

    def put(self, item: Raw) -> None:
        try:
            event = wire.decode(item, _Event)
            time = parse_time(event.last_timestamp or event.event_time or "")
        except InputError:
            return
        if event.reason != "Nominated" or _NAMES_A_NODE not in event.message:
            self._heard(event.involved_object, time)
