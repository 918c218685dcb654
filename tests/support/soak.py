"""Job churn mixed with every fault, from a seed. Two replicas schedule, each behind its own proxy."""

import json
import re
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

from aiohttp import web

from gangline.formats.quantities import parse_time
from gangline.sandbox.behaviour import RUN_FOR
from gangline.sandbox.control_plane import control_plane
from gangline.sandbox.kubelet import Kubelet
from tests.support.builders import KEY, container, gang, node, nodes, queue
from tests.support.chart import account_token, install_chart
from tests.support.live import PODS, Scheduler, driving, eventually, gangline, path_of
from tests.support.proxy import Proxy, refusal
from tests.support.storage import storage_class, volume, with_own_claims

JOBS = "/apis/batch/v1/namespaces/default/jobs"
NODES, GPUS, MAX_JOBS = 6, 4, 14


_ALARMS = ("Traceback", "never retrieved", "repaired the ledger", "should not have been parked")


class StrictKubelet(Kubelet):
    def __init__(self, api):
        super().__init__(api)
        self.rejected = []

    async def _report(self, pod, phase, is_ready=False, **more):
        self.rejected += [(pod.key, more["reason"])] if "reason" in more else []
        await super()._report(pod, phase, is_ready, **more)


class Soak:
    def __init__(self, cluster, seed, cleanup):
        self.cluster, self.rng, self.done = cluster, Random(seed), Counter()
        self._release, self._restarts = install_chart(cluster), []
        self._kubelet = StrictKubelet(cluster.api)
        cluster.spawn(self._kubelet.run())
        cluster.create(
            nodes(NODES, gpu=GPUS), [queue(name, 12, repairTimeout="3s") for name in "ab"], storage_class("local")
        )
        self._storage = []
        self._priorities = ["", cluster.priority_class(5)]
        self._folder, self._jobs, self._trouble = cluster.plane.folder, [], None
        (self._folder / "settings").write_text("resyncEvery: 3s")
        self._token, self._revoked = self._folder / "token", set()
        self._token.write_text(account_token(cluster, self._release))
        self._proxies, self._all = [self._proxy(cleanup) for _ in range(2)], []
        self.replicas = [self._start(index) for index in range(2)]
        cleanup.callback(lambda: [replica.kill() for replica in self.replicas])

    def run(self, seconds, crashes=True):
        """Every kind of fault comes once before any comes again."""
        faults = [
            self.errors,
            self.throttling,
            self.lost_answers,
            self.refusals,
            self.expired_watches,
            self.bad_objects,
        ]
        faults += [self.node_replaced, self.pod_made_anew, self.token_rotated, self.volumes_claimed]
        faults += [self.leader_killed, self.api_server_restarted] * crashes
        deadline = time.monotonic() + seconds
        while True:
            for fault in self.rng.sample(faults, len(faults)):
                self._churn()
                fault()
                self.done[fault.__name__] += 1
                for _ in range(4):
                    self._churn()
                self._trouble = None
            if time.monotonic() > deadline:
                return

    def check(self):
        """Once the faults have ended: all at rest, no gang in part, and no node ever over-committed."""
        for proxy in self._proxies:  # a pod that was listed as unreadable stays so until it is sent again
            self._expire(proxy)
        eventually(self._is_at_rest, seconds=120)
        assert self._kubelet.rejected == []
        assert [replica.process.poll() for replica in self.replicas] == [None, None]
        lines = [line for replica in self._all for line in replica.log.splitlines()]
        alarms = [line for line in lines if any(alarm in line for alarm in _ALARMS)]
        alarms += [line for line in lines if "forbidden" in line and not self._is_from_a_restart(line)]
        assert not alarms, "\n".join(alarms[:10])

    def _is_from_a_restart(self, line):
        """An API server forbids everything until it has loaded its roles."""
        logged = parse_time(line.split()[0].removeprefix("time="))
        return any(began - 1 <= logged <= ended + 5 for began, ended in self._restarts)

    def logged(self, event):
        return sum(replica.log.count(f"event={event}") for replica in self._all)

    def resident_mib(self):
        statuses = (Path(f"/proc/{replica.process.pid}/status").read_text() for replica in self.replicas)
        return [int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024 for status in statuses]

    def errors(self):
        async def fail(request, forward):
            return refusal(500, "internal error") if self._chance(0.3) else await forward()

        self._trouble = fail

    def throttling(self):
        async def throttle(request, forward):
            return refusal(429, "slow down", **{"Retry-After": "1"}) if self._chance(0.2) else await forward()

        self._trouble = throttle

    def lost_answers(self):
        async def lose(request, forward):
            response = await forward()
            if request.method != "GET" and self._chance(0.4) and request.transport:
                request.transport.abort()
            return response

        self._trouble = lose

    def refusals(self):
        async def refuse(request, forward):
            return refusal(403, "denied") if request.path.endswith("1/binding") else await forward()

        self._trouble = refuse

    def expired_watches(self):
        self._expire(self.rng.choice(self._proxies))

    def bad_objects(self):
        async def corrupt(request, forward):
            response = await forward()
            if request.path == "/api/v1/pods" and "watch" not in request.query:
                return web.Response(
                    body=response.body.replace(b'"cpu":"1"', b'"cpu":"lots"', 1), status=response.status
                )
            return response

        self._trouble = corrupt
        self.expired_watches()

    def node_replaced(self):
        name = f"n{self.rng.randrange(NODES)}"
        self.cluster.delete(f"/api/v1/nodes/{name}")
        self.cluster.delete(f"{PODS}?fieldSelector=spec.nodeName={name}", gracePeriodSeconds=0)
        self.cluster.create(node(name, gpu=GPUS))

    def pod_made_anew(self):
        self.cluster.delete(f"{PODS}?labelSelector=job=bare", gracePeriodSeconds=0)
        members = gang("bare", 3, gpu=1, queue="a", priority=5)
        self.cluster.create(members)
        self.cluster.delete(f"{PODS}/bare-1", gracePeriodSeconds=0)
        self.cluster.create(members[1])

    def volumes_claimed(self):
        self.cluster.delete(f"{PODS}?labelSelector=disks", gracePeriodSeconds=0)
        for used in self._storage:
            self.cluster.delete(path_of(used))
        name = f"disks{self.done['jobs']}"
        members = with_own_claims(gang(name, 2, gpu=1, queue="b", priority=5, labels={"disks": "yes"}))
        self._storage = members[2:] + [volume(f"{name}-{index}", on=f"n{index}") for index in range(3)]
        self.cluster.create(self._storage, members[:2])

    def token_rotated(self):
        old = self._token.read_text()
        self._token.write_text(account_token(self.cluster, self._release))
        self._revoked.add(f"Bearer {old}")

    def leader_killed(self):
        index = max(
            range(2), key=lambda i: self.replicas[i].log.rfind("=scheduling") > self.replicas[i].log.rfind("standing")
        )
        self.replicas[index].kill()
        self.replicas[index] = self._start(index)

    def api_server_restarted(self):
        began = time.time()
        self.cluster.plane.stop_api_server()
        self.cluster.plane.start_api_server()
        self._restarts.append((began, time.time()))

    def _churn(self):
        rng, name = self.rng, f"job{self.done['jobs']}"
        self.done["jobs"] += 1
        size, notes = rng.choice([1, 2, 3, 4, 8]), {RUN_FOR: f"{rng.choice([1, 2, 3600])}s"}
        spec = {
            "schedulerName": "gangline",
            "restartPolicy": "Never",
            "priorityClassName": rng.choice(self._priorities),
        }
        template = {
            "metadata": {
                "labels": {KEY + "queue": rng.choice("ab")},
                "annotations": notes | {KEY + "min-members": str(size)},
            },
            "spec": spec | {"containers": [container(gpu=rng.choice([1, 1, 2]), cpu=1)]},
        }
        job = {"parallelism": size, "completions": size, "backoffLimit": 1000, "template": template}
        self.cluster.call(self.cluster.api.post(JOBS, {"metadata": {"name": name}, "spec": job}))
        self._jobs.append(name)
        if len(self._jobs) > MAX_JOBS:
            self.cluster.delete(f"{JOBS}/{self._jobs.pop(rng.randrange(4))}", propagationPolicy="Background")
        time.sleep(0.25)

    def _is_at_rest(self):
        """A member that is gone, and that its Job has yet to replace, is no fault of the scheduler's."""
        plan = json.loads(gangline("plan", "-o", "json", f"--kubeconfig={self.cluster.plane.kubeconfig}").stdout)
        waiting = {entry["gang"] for entry in plan["waiting"]}
        in_part = [gang for gang in plan["incomplete"] if gang["gang"] in waiting]
        return not (plan["binds"] or plan["evictions"] or plan["nominations"] or in_part)

    def _chance(self, chance):
        return self._fault_rng.random() < chance

    def _expire(self, proxy):
        proxy.expired = {"/api/v1/pods", "/api/v1/nodes"}
        self.cluster.call(proxy.drop_watches())

    def _proxy(self, cleanup):
        proxy = Proxy(self.cluster.plane)
        proxy.expired, self._fault_rng = set(), Random(self.rng.random())
        self.cluster.call(proxy.start())
        cleanup.callback(lambda: self.cluster.call(proxy.stop()))
        config = json.loads(proxy.kubeconfig.read_text())
        config["users"][0]["user"] = {"tokenFile": str(self._token)}
        proxy.kubeconfig.write_text(json.dumps(config))

        async def intercept(request, forward):
            proxy.requests.clear()
            if request.headers["Authorization"] in self._revoked:
                return refusal(401, "Unauthorized")
            if "watch" in request.query and request.path in proxy.expired:
                proxy.expired.remove(request.path)
                return refusal(410, "too old")
            return await (self._trouble(request, forward) if self._trouble else forward())

        proxy.intercept = intercept
        return proxy

    def _start(self, index):
        """It is up before the next fault: one that cannot read the cluster at its start exits."""
        flags = [f"--lease={self._release.lease}", "--lease-seconds=3", f"--config={self._folder / 'settings'}"]
        replica = Scheduler(self._proxies[index].kubeconfig, self._folder / f"replica-{len(self._all)}.log", *flags)
        self._all.append(replica)
        eventually(lambda: "=scheduling" in replica.log or "standing by" in replica.log)
        return replica


@contextmanager
def soaking(seed):
    with control_plane() as plane, driving(plane) as cluster, ExitStack() as cleanup:
        yield Soak(cluster, seed, cleanup)
