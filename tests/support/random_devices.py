"""Small random clusters whose GPUs and NICs come through claims."""

import json
from random import Random

from gangline.model.nodes import Node
from tests.oracle.devices import Devices
from tests.oracle.filters import matches
from tests.support import devices as dra
from tests.support.builders import GPU, flatten, gang, node, pod, queue
from tests.support.planning import read


class RandomDevices:
    """`portable` keeps to what kube-scheduler 1.34 gets right: it errs on consumable capacity, and leaks counters."""

    def __init__(self, seed, nodes=3, running=7, gangs=4, portable=False):
        self._rng, self._portable = Random(seed), portable
        self._has_wide = self._rng.random() < 0.25
        self._names = [f"n{index}" for index in range(self._rng.randint(2, nodes))]
        self._queues = [] if portable or self._rng.random() < 0.4 else ["a", "b"]
        self.manifests = [*dra.classes(), *flatten(*map(self._node, self._names)), *map(self._queue, self._queues)]
        if self._has_wide:
            links = [dra.device(f"link-{index}", kind="fabric") for index in range(self._rng.randint(1, 3))]
            reaches = self._rng.choice([[None], [{"rack": "r0"}], [{"rack": "r0"}, {"rack": "r1"}]])
            self.manifests += [dra.resource_slice(x, links, dra.NET, f"fabric-{n}") for n, x in enumerate(reaches)]
        if self._rng.random() < 0.15:
            self.manifests.append(dra.taint_rule("rule", pool=self._rng.choice(self._names), device="gpu-0"))
        self._shared = []
        for index in range(self._rng.randint(running // 2, running)):
            self._add_running(f"run{index}")
        for index in range(self._rng.randint(gangs // 2, gangs)):
            self._add_waiting(f"job{index}")

    def _queue(self, name):
        return queue(name, self._rng.randint(0, 5), limit=self._rng.choice([None, None, 5, 8]))

    def _node(self, name):
        rng, labels = self._rng, {"rack": f"r{self._rng.randint(0, 1)}"}
        kind = rng.choice(["whole"] * 3 + ["plugin"] + ([] if self._portable else ["shared", "shared", "mig"]))
        if kind == "plugin":
            return [node(name, gpu=rng.randint(1, 3), cpu=8, **labels)]
        cards = [
            dra.gpu(i, rng.choice([40, 80]), rng.choice(["H100", "L4"]), shared=kind == "shared", root=f"pci{i % 2}")
            for i in range(rng.randint(2, 4 if kind == "whole" else 2))
        ]
        nics = [dra.device(f"nic-{i}", root=f"pci{rng.randint(0, 1)}", kind="nic") for i in range(rng.randint(0, 2))]
        slices = [dra.partitioned(name) if kind == "mig" else dra.resource_slice(name, cards)]
        return [node(name, cpu=8, **labels), *slices, *([dra.resource_slice(name, nics, dra.NET)] if nics else [])]

    def _claim(self, name):
        rng, gpu = self._rng, dra.request(count=self._rng.choice([1, 1, 2]))
        nic = dra.request("nic", of=dra.NET, where=[dra.having("kind", "nic", dra.NET)])
        of_a_model = [dra.request(x.lower(), where=[dra.having("productName", x)]) for x in ("H100", "L4")]
        tolerant = dra.request(tolerations=[{"key": "broken", "operator": "Exists"}])
        options = [[gpu], [gpu], [nic], [rng.choice(of_a_model)], [dra.first_available("gpu", *of_a_model)], [tolerant]]
        options += [[dra.request("link", of=dra.NET)], [gpu, dra.request("link", of=dra.NET)]] * self._has_wide
        if rng.random() < 0.15:
            return dra.claim(name, dra.request(), nic, match=dra.ROOT)
        if not self._portable:
            options += [[dra.request(memory=size)] for size in (10, 20, 30)]
            options += [[dra.request(of=dra.MIG, where=[dra.having("profile", rng.choice(["1g.10gb", "3g.30gb"]))])]]
        return dra.claim(name, *rng.choice([*options, [dra.request(count=0)]]))

    def _fields(self):
        fields = {"cpu": self._rng.choice([0, 1, 1, 2]), "age": self._rng.randint(60, 7200)}
        fields |= {} if self._portable else {"priority": self._rng.randint(0, 2)}
        return fields | ({"queue": self._rng.choice(self._queues)} if self._queues else {})

    def _add_running(self, name):
        rng, objects = self._rng, [read(each) for each in self.manifests]
        on, made = rng.choice([each for each in objects if isinstance(each, Node)]), self._claim(name)
        devices = Devices(objects, matches)
        taken = [result for each in devices.claims.values() for result in each.allocation.devices]
        if not (ways := list(devices.ways([(read(made).spec, (on,))], taken))):
            return
        results = [
            dra.result(
                x.device.pool, x.device.name, x.request, x.device.driver, x.consumed and x.consumed[0][1] // 1000 >> 30
            )
            for x in rng.choice(ways)
        ]
        fate = rng.choice(["runs"] * 8 + ["ends", "shared", "unreserved"] + ["gone"] * (not self._portable))
        names = [name, f"{name}b"] if fate == "shared" else [name]
        ends = {"deleted": 20} if fate == "ends" and not self._portable else {}
        pods = dra.using(
            [pod(each, on=on.name, **(self._fields() | {"cpu": rng.randint(0, 1)}), **ends) for each in names], name
        )
        self.manifests.append(dra.allocated(made, on.name, results, *([] if fate == "unreserved" else pods)))
        self.manifests += [] if fate in ("gone", "unreserved") else pods
        # kube-scheduler releases an unreserved claim of a pod that it cannot place, which changes others' answers.
        self._shared += [name] * (fate in ("shared", "ends") or (fate == "unreserved" and not self._portable))

    def _add_waiting(self, name):
        rng, fields = self._rng, self._fields()
        kind = rng.choice(["own"] * 6 + ["plain", "plain", "shared", "joins"])
        count = 1 if self._portable else rng.choice([1, 1, 2, 3])
        pods = gang(name, count, rng.choice([count, count, 1]), gpu=rng.randint(1, 2) * (kind == "plain"), **fields)
        made = self._claim(name)
        if kind == "own":
            for each in pods:
                own = each["metadata"]["name"]
                self.manifests += [dra.claim(own) | {"spec": made["spec"]}, *dra.using(each, own)]
        elif kind == "shared":
            self.manifests += [made, *dra.using(pods, name)]
        else:
            self.manifests += dra.using(pods, rng.choice(self._shared)) if kind == "joins" and self._shared else pods


def through_claims(manifests, are_extended):
    """The cluster with each GPU as a device. Waiting pods keep their plain requests if these `are_extended`."""
    manifests, made, free = json.loads(json.dumps(manifests)), dra.classes(), {}
    for each in (each for each in manifests if each["kind"] == "Node"):
        name, count = each["metadata"]["name"], int(each["status"]["allocatable"].pop(GPU, 0))
        free[name] = list(range(count))
        made += [dra.resource_slice(name, [dra.gpu(index, model="") for index in range(count)])] * bool(count)
    for each in (each for each in manifests if each["kind"] == "Pod"):
        metadata, on, resources = each["metadata"], each["spec"].get("nodeName"), each["spec"]["containers"][0]
        count = int(resources["resources"]["requests"].get(GPU, 0))
        if not count or (are_extended and not on):
            continue
        for amounts in resources["resources"].values():
            del amounts[GPU]
        name, namespace = metadata["name"], metadata["namespace"]
        claim = dra.claim(name, dra.request(count=count), ns=namespace)
        claim["metadata"]["ownerReferences"] = [
            {"kind": "Pod", "name": name, "uid": metadata["uid"], "controller": True}
        ]
        if on and each["status"]["phase"] not in ("Succeeded", "Failed"):
            claim = dra.allocated(claim, on, [dra.result(on, f"gpu-{free[on].pop()}") for _ in range(count)], each)
        made += [claim, dra.claim_template(f"gpus-{count}", dra.request(count=count), ns=namespace)]
        dra.using(each, templates=[f"gpus-{count}"])
        each["status"]["resourceClaimStatuses"] = [{"name": f"gpus-{count}", "resourceClaimName": name}]
    return manifests + made
