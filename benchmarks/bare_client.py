"""The ceiling for live binds: a client that reads nothing, decides nothing, and makes only the writes for each pod."""

import asyncio
import sys
from pathlib import Path

from benchmarks.claims import API, DRIVER
from benchmarks.clusters import GANG_SIZE, GPUS_PER_NODE, node_name
from gangline.formats.kubernetes.devices import FINALIZER
from gangline.live import loop
from gangline.live.api import Api, connect
from gangline.live.credentials import CredentialSource

_AT_ONCE = 32


async def allocate(api: Api, name: str, node: str, card: int) -> None:
    path = f"/apis/{API}/namespaces/default/resourceclaims/{name}"
    await api.patch(path, {"metadata": {"finalizers": [FINALIZER]}})
    allocation = {
        "devices": {"results": [{"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{card}"}]},
        "nodeSelector": {
            "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        },
    }
    reserved = [{"resource": "pods", "name": name, "uid": name}]
    await api.patch(f"{path}/status", {"status": {"allocation": allocation, "reservedFor": reserved}})


async def bind_all(kubeconfig: Path, pods: int, with_claims: bool) -> None:
    remaining = iter(range(pods))

    async def bind_some(api: Api) -> None:
        for index in remaining:
            name, node = f"job-{index // GANG_SIZE}-{index % GANG_SIZE}", node_name(index // GPUS_PER_NODE)
            if with_claims:
                await allocate(api, name, node, index % GPUS_PER_NODE)
            body = {"metadata": {"name": name}, "target": {"name": node}}
            await api.post(f"/api/v1/namespaces/default/pods/{name}/binding", body)

    async with connect(CredentialSource(kubeconfig, None)) as api:
        await asyncio.gather(*(bind_some(api) for _ in range(_AT_ONCE)))
    await asyncio.Future()  # until its memory has been read


if __name__ == "__main__":
    loop.run(bind_all(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] == ["claims"]))
