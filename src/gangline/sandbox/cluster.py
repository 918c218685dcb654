"""Adds nodes, the kubelet stand-in and gangline itself to a control plane."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import yaml

from gangline.formats.errors import InputError
from gangline.formats.kubernetes.definitions import definitions
from gangline.formats.kubernetes.kinds import NODE, OUR_KINDS
from gangline.live.api import Api, connect
from gangline.live.backoff import Backoff
from gangline.live.credentials import CredentialSource
from gangline.live.discovery import Discovery
from gangline.live.errors import ApiError
from gangline.live.retries import Retry
from gangline.live.scheduler import Scheduler
from gangline.model.settings import Settings
from gangline.sandbox.autoscaler import Autoscaler, Pool
from gangline.sandbox.contents import Contents
from gangline.sandbox.control_plane import ControlPlane
from gangline.sandbox.kubelet import Kubelet
from gangline.sandbox.nodes import post_all

_POLL_SECONDS = 0.05


@asynccontextmanager
async def simulated_cluster(
    plane: ControlPlane, contents: Contents, settings: Settings | None, pool: Pool | None = None
) -> AsyncIterator[None]:
    """Runs simulated nodes and the scheduler during the block.

    With no settings there is no scheduler, so that another can be run against the cluster. With a pool, an autoscaler
    adds nodes from it.
    """
    async with connect(CredentialSource(plane.kubeconfig, None)) as api, asyncio.TaskGroup() as tasks:
        autoscaler = Autoscaler(api, pool, len(contents.nodes)) if pool else None
        try:
            await install_our_kinds(api)
            await post_all(api, ((NODE.path, node) for node in contents.nodes))
            await post_all(api, ((kind.path, each) for kind, each in contents.others))
            if autoscaler:
                await autoscaler.announce()
        except ApiError as error:
            raise InputError(f"cannot set the sandbox up: {error}") from None
        background = [tasks.create_task(Kubelet(api).run()), tasks.create_task(_monitor(plane))]
        if autoscaler:
            background.append(tasks.create_task(autoscaler.run()))
        if settings:
            background.append(tasks.create_task(Scheduler(api, settings).run()))
        yield
        for task in background:
            task.cancel()


async def install_our_kinds(api: Api) -> None:
    """Returns once the kinds are served, and discovery, which kubectl asks and which can lag behind, says so."""
    for definition in definitions():
        await api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", yaml.safe_load(definition))
    for kind in OUR_KINDS:
        await Retry(Backoff(_POLL_SECONDS, _POLL_SECONDS), on=lambda _: True).call(partial(api.get, kind.path))
    while await Discovery(api).served(OUR_KINDS) != set(OUR_KINDS):
        await asyncio.sleep(_POLL_SECONDS)


async def _monitor(plane: ControlPlane) -> None:
    """Raises an error as soon as one of the control plane's processes has exited."""
    while True:
        plane.check()
        await asyncio.sleep(1)
