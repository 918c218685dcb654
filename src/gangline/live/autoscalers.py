"""Finds out whether the cluster has an autoscaler, and hears when that declines to add a node."""

import asyncio
from collections.abc import Callable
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


class _Listing(wire.Wire):
    groups: list[wire.Named] = []
    items: list[wire.Present] = []


class _Event(wire.Wire):
    involved_object: wire.Metadata = field(default_factory=wire.Metadata)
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


class Refusals(Listener):
    """A follower of the autoscalers' events, which passes on the pod and the time of each refusal."""

    def __init__(self, api: Api, heard: Callable[[wire.Metadata, float], None]) -> None:
        self._api, self._heard = api, heard

    async def listen(self) -> None:
        """Watches until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for source, reason in REFUSALS:
                path = f"/api/v1/events?fieldSelector=source={source},reason={reason}"
                tasks.create_task(follow(self._api, path, self, None))

    def put(self, item: Raw) -> None:
        try:
            event = wire.decode(item, _Event)
            time = parse_time(event.last_timestamp or event.event_time or "")
        except InputError:
            return
        self._heard(event.involved_object, time)
