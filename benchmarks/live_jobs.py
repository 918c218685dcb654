"""A busy cluster on a real API server. This plays the Job controller, whose template could not make a launcher."""

import asyncio
import json
from contextlib import suppress
from itertools import chain, count

from benchmarks import planes
from benchmarks.busy import BusyCluster, Job, member_of
from benchmarks.busy_checks import Placed, check_gangs, check_room
from benchmarks.clusters import Manifest
from gangline.live.api import Api
from gangline.live.backoff import Backoff
from gangline.live.errors import ApiError
from gangline.live.retries import Retry

_JOBS = "/apis/batch/v1/namespaces/default/jobs"
_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_TEMPLATE = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "trainer"}]}}
_AT_ONCE = 16
_UNTIL_THE_CLASS_IS_KNOWN = Retry(Backoff(0.1, 1), attempts=10, on=lambda error: "PriorityClass" in str(error))


class LiveJobs:
    """Makes each job's pods, makes them again when they are evicted, and keeps track of where they are."""

    def __init__(self, api: Api, cluster: BusyCluster) -> None:
        self.evicted = self.bound = 0
        self._api, self._cluster = api, cluster
        self._jobs: dict[str, tuple[Job, str]] = {}  # by name, with the UID
        self._placed: dict[str, Placed] = {}  # by pod
        self._priorities: set[int] = set()
        self._attempts = count(1)

    async def create_cluster(self) -> None:
        async def submit_some() -> None:
            for job in jobs:
                await self._submit(job)

        await planes.create(self._api, sorted(self._cluster.infrastructure(), key=lambda each: each["kind"]))
        jobs = chain(self._cluster.running, self._cluster.waiting)
        await asyncio.gather(*(submit_some() for _ in range(_AT_ONCE)))

    async def replace_a_job(self) -> None:
        """Any one ends or is cancelled, and a new one comes. So the cluster stays as full, and the backlog as long."""
        job, _ = self._jobs.pop(self._cluster.random.choice(list(self._jobs)))
        await self._api.delete(f"{_JOBS}/{job.name}", {"propagationPolicy": "Background"})
        await self._api.delete(f"{planes.PODS}?labelSelector=job={job.name}", {})
        if job.has_budget:
            await self._api.delete(f"{_BUDGETS}/{job.name}", {})
        await self._submit(self._cluster.new_job(0))

    async def follow(self, version: str) -> None:
        async with asyncio.TaskGroup() as tasks:
            async for line in planes.events(self._api, planes.PODS, version, labelSelector="job"):
                event = json.loads(line)
                name, node = event["object"]["metadata"]["name"], event["object"]["spec"].get("nodeName")
                owner, rank = member_of(name)
                if event["type"] == "DELETED" or event["object"]["status"]["phase"] == "Failed":
                    self._placed.pop(name, None)
                elif node and name not in self._placed and owner in self._jobs:
                    self._placed[name] = Placed(self._jobs[owner][0], rank, node)
                    self.bound += 1
                if event["type"] == "DELETED" and owner in self._jobs:
                    self.evicted += 1
                    tasks.create_task(self._make_again(owner, rank))

    def check(self) -> None:
        """Holds only when no bind or eviction is under way."""
        check_room(self._cluster, self._placed.values())
        check_gangs(self._cluster, self._placed.values())

    async def _submit(self, job: Job) -> None:
        if job.priority not in self._priorities:
            self._priorities.add(job.priority)
            await self._api.post(_CLASSES, {"metadata": {"name": f"p{job.priority}"}, "value": job.priority})
        owner, *budgets = job.owners()
        owner["spec"]["template"] = _TEMPLATE
        uid = json.loads(await self._api.post(_JOBS, owner))["metadata"]["uid"]
        for budget in budgets:
            await self._api.post(_BUDGETS, budget)
        for rank, node in enumerate(self._cluster.running.get(job, [""] * job.size)):
            pod = await self._create_pod(job, uid, job.pod(rank, 0, node))
            if node:
                self._placed[pod["metadata"]["name"]] = Placed(job, rank, node)
        self._jobs[job.name] = job, uid

    async def _make_again(self, name: str, rank: int) -> None:
        if name in self._jobs:
            job, uid = self._jobs[name]
            pod = await self._create_pod(job, uid, job.pod(rank, 0, attempt=next(self._attempts)))
            if name not in self._jobs:  # it has ended meanwhile
                with suppress(ApiError):
                    await self._api.delete(f"{planes.PODS}/{pod['metadata']['name']}", {})

    async def _create_pod(self, job: Job, uid: str, pod: Manifest) -> Manifest:
        del pod["spec"]["priority"]
        pod["spec"]["priorityClassName"] = f"p{job.priority}"
        pod["metadata"]["ownerReferences"][0]["uid"] = uid
        await _UNTIL_THE_CLASS_IS_KNOWN.call(lambda: self._api.post(planes.PODS, pod))
        return pod
