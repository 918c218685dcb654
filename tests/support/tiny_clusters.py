"""Tiny, crowded clusters with queues: where eviction loops live."""

from tests.support.builders import GPU, HOST, KEY, apart, budget, gang, node, queue, spread, stamp


class TinyCluster:
    def __init__(self, rng):
        self.rng = rng
        pick = rng.choice
        self.room = {f"n{i}": [pick([1, 2, 3, 4, 4, 6]), pick([4, 6, 32])] for i in range(rng.randint(1, 3))}
        self.total = sum(gpus for gpus, _ in self.room.values())
        self.manifests = [
            node(name, gpu=gpus, cpu=cpus, zone=pick("ab"), slots=pick([3, 110, 110]))
            for name, (gpus, cpus) in self.room.items()
        ]
        self.quotas = {}  # of the leaves
        self._add_queues()
        self._names = (f"g{index}" for index in range(100))

    def _add_queues(self):
        rng = self.rng
        style = rng.choice(["gpu", "gpu", "gpu", "gpu and cpu", "none"])
        for top in "abc"[: rng.choice([1, 2, 2, 2, 3])]:
            children = [f"{top}{index}" for index in range(rng.choice([0, 0, 0, 1, 2]))]
            for name in [top, *children]:
                gpus = rng.randint(0, max(self.total * 2 // 3, 1))
                quota = {GPU: gpus} | ({"cpu": rng.randint(0, 8)} if style == "gpu and cpu" else {})
                spec = {"weight": rng.choice([1, 1, 3]), "priority": rng.choice([0, 0, 0, 1])}
                spec |= {"parent": top} if name != top else {}
                spec |= {"limit": gpus + rng.randint(0, 2)} if rng.random() < 0.15 else {}
                spec |= {"reclaimable": False} if rng.random() < 0.05 else {}
                self.manifests.append(queue(name, None if style == "none" or rng.random() < 0.1 else quota, **spec))
                if name != top or not children:
                    self.quotas[name] = gpus

    def job(self, running, leaf=None, gpus=None, priority=None, elastic=True):
        """Adds a gang, on nodes if it is to be running and their resources allow. Returns its members."""
        rng, name = self.rng, next(self._names)
        count = 1 if gpus else rng.choice([1, 1, 1, 2, 2, 3])
        size = {"gpu": gpus or rng.choice([0, 1, 1, 1, 2, 3]), "cpu": rng.choice([0, 1, 1, 3])}
        where = self._nodes_for(count, size) if running else None
        rules = [
            {"affinity": apart(rng.choice([HOST, HOST, "zone"]), kind=rng.choice("xy"))},
            {"topologySpreadConstraints": [spread("zone", kind="x")]},
            {"port": 80},
        ]
        members = gang(
            name,
            count,
            rng.randint(1, count) if elastic and rng.random() < 0.4 else count,
            on=where,
            queue=leaf or rng.choice(sorted(self.quotas)),
            priority=rng.choice([0, 0, 1, 5]) if priority is None else priority,
            age=rng.choice([60, 90, 600]),
            labels={"kind": rng.choice("xy")},
            owner=("Job", name),
            **size,
            **(rng.choice(rules) if rng.random() < 0.25 else {}),
        )
        if where or not running:
            self.manifests += members
        return members

    def crowded(self):
        """Running and waiting work, with an important job of about the size of each quota."""
        for leaf, quota in self.quotas.items():
            self.job(self.rng.random() < 0.5, leaf, max(quota + self.rng.choice([-1, 0, 0, 1]), 1), priority=9)
        for _ in range(self.rng.randint(2, 7)):
            self.job(running=self.rng.random() < 0.6)
        return self.manifests

    def eventful(self):
        """Crowded, and with all that can be under way: hints, deletions, broken gangs, reserves and protections."""
        rng = self.rng
        for manifest in self.crowded():
            spec, metadata = manifest["spec"], manifest["metadata"]
            if manifest["kind"] == "Queue":
                spec |= {"reserve": {GPU: 1}} if rng.random() < 0.1 else {}
                spec |= {"minRuntime": "80s"} if rng.random() < 0.1 else {}
            elif manifest["kind"] == "Pod" and rng.random() < 0.3:
                if "nodeName" not in spec:
                    manifest["status"]["nominatedNodeName"] = rng.choice(sorted(self.room))
                    spec |= {"schedulingGates": [{"name": "hold"}]} if rng.random() < 0.2 else {}
                elif rng.random() < 0.4:
                    metadata["deletionTimestamp"] = stamp(10)
                elif rng.random() < 0.3:
                    metadata["annotations"][KEY + "preemptible"] = "false"
                else:
                    del spec["nodeName"]
        return [*self.manifests, budget("x", rng.randint(0, 1), kind="x")]

    def _nodes_for(self, count, size):
        room, chosen = {name: list(left) for name, left in self.room.items()}, []
        for _ in range(count):
            fitting = [name for name, (gpus, cpus) in room.items() if gpus >= size["gpu"] and cpus >= size["cpu"]]
            if not fitting:
                return None
            chosen.append(self.rng.choice(fitting))
            room[chosen[-1]] = [room[chosen[-1]][0] - size["gpu"], room[chosen[-1]][1] - size["cpu"]]
        self.room = room
        return chosen
