"""The ceiling for live binds: a client that reads nothing, decides nothing, and posts a binding for each pod."""

import asyncio
import sys
from pathlib import Path

from benchmarks.clusters import GANG_SIZE, GPUS_PER_NODE, node_name
from gangline.live import loop
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.sandbox.nodes import post_all


def binding(index: int) -> tuple[str, object]:
    name = f"job-{index // GANG_SIZE}-{index % GANG_SIZE}"
    body = {"metadata": {"name": name}, "target": {"name": node_name(index // GPUS_PER_NODE)}}
    return f"/api/v1/namespaces/default/pods/{name}/binding", body


async def post_bindings(kubeconfig: Path, pods: int) -> None:
    async with connect(CredentialSource(kubeconfig, None)) as api:
        await post_all(api, map(binding, range(pods)), at_once=32)
    await asyncio.Future()  # until its memory has been read


if __name__ == "__main__":
    loop.run(post_bindings(Path(sys.argv[1]), int(sys.argv[2])))
