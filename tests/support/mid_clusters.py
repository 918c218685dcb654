"""Clusters of 5 to 12 nodes with a queue tree: large enough for many preemptors, and victims on several nodes."""

from itertools import count

from tests.support.builders import GPU, HOST, apart, budget, gang, node, queue


class MidCluster:
    """One random cluster. Call `full` or `mixed`, once."""

    def __init__(self, rng):
        self.rng = rng
        self.gpus = rng.choice([2, 4, 4, 8])  # of a node
        self.free = {f"n{index}": self.gpus for index in range(rng.randint(5, 12))}
        self.manifests = [node(name, gpu=self.gpus, cpu=32, zone=rng.choice("ab")) for name in self.free]
        self.leaves = []
        self._add_queues("abc"[: rng.randint(2, 3)], sum(self.free.values()))
        self._names = (f"g{index}" for index in count())

    def full(self):
        """Every GPU is taken, mostly by a few of the queues, and runs of like gangs wait."""
        self._fill(until=0, is_eventful=False)
        for _ in range(self.rng.randint(1, 3)):
            self._add_like_waiting_gangs(is_eventful=False)
        return self.manifests

    def mixed(self):
        """Some GPUs are idle or being freed, some gangs are protected or broken, and some hold nominations."""
        self._fill(until=self.rng.randint(0, 2 * self.gpus), is_eventful=True)
        for _ in range(self.rng.randint(2, 4)):
            self._add_like_waiting_gangs(is_eventful=True)
        return [*self.manifests, budget("x", self.rng.randint(0, 3), kind="x")]

    def _add_queues(self, names, gpus, parent=None):
        rng = self.rng
        for name in names:
            quota = rng.randint(0, gpus * 3 // (2 * len(names)))
            spec = {"weight": rng.choice([1, 1, 2]), "priority": rng.choice([0, 0, 0, 0, 1])}
            spec |= {"parent": parent} if parent else {}
            spec |= {"limit": quota + rng.randint(0, 2 * self.gpus)} if rng.random() < 0.15 else {}
            spec |= {"reserve": rng.randint(0, min(quota, self.gpus))} if rng.random() < 0.1 else {}
            spec |= {"minRuntime": "80s"} if rng.random() < 0.1 else {}
            spec |= {"reclaimable": False} if rng.random() < 0.03 else {}
            self.manifests.append(queue(name, {GPU: quota}, **spec))
            if not parent and rng.random() < 0.4:
                self._add_queues([f"{name}0", f"{name}1"], quota, name)
            else:
                self.leaves.append(name)

    def _fill(self, until, is_eventful):
        rng = self.rng
        appetites = [rng.choice([1, 1, 5]) for _ in self.leaves]
        while sum(self.free.values()) > until:
            size = min(rng.choice([1, 2, self.gpus // 2, self.gpus]), max(self.free.values()))
            where = self._take(size, rng.choice([1, 1, 2, 3, 4]))
            minimum = rng.choice([len(where), len(where), rng.randint(1, len(where))])
            fields = {"queue": rng.choices(self.leaves, appetites)[0], "priority": rng.choice([0, 0, 1, 5])}
            if is_eventful and rng.random() < 0.25:
                events = [
                    {"deleted": 10},
                    {"deleted": -400},
                    {"notes": {"preemptible": "false"}},
                    {"on": [*where, None]},
                ]
                fields |= rng.choice(events)
            if "on" in fields:  # it lacks a member
                minimum = len(where := fields.pop("on"))
            self._add_gang(len(where), minimum, gpu=size, on=where, age=rng.choice([60, 300, 900]), **fields)

    def _take(self, size, most):
        """Nodes for up to so many pods of this size."""
        where = []
        while len(where) < most and (fitting := [name for name, free in self.free.items() if free >= size]):
            where.append(self.rng.choice(fitting))
            self.free[where[-1]] -= size
        return where

    def _add_like_waiting_gangs(self, is_eventful):
        rng = self.rng
        members = rng.choice([1, 1, 2, 3, 4])
        minimum = rng.choice([members, members, rng.randint(1, members)])
        fields = {"gpu": rng.choice([1, 2, self.gpus]), "queue": rng.choice(self.leaves)}
        fields |= {"priority": rng.choice([0, 1, 5, 9]), "age": rng.choice([60, 90])}
        if is_eventful and rng.random() < 0.15:
            fields["affinity"] = apart(HOST, kind="x")
        for _ in range(rng.randint(1, 4)):
            is_nominated = is_eventful and rng.random() < 0.2
            held = {"nominated": rng.choice(list(self.free)), "nominated_by": "gangline"} if is_nominated else {}
            self._add_gang(members, minimum, **fields, **held)

    def _add_gang(self, members, minimum, **fields):
        name = next(self._names)
        kind = "x" if "on" in fields and self.rng.random() < 0.3 else "y"
        self.manifests += gang(name, members, minimum, cpu=1, owner=("Job", name), labels={"kind": kind}, **fields)
