"""Random clusters from a seeded generator. Their specs are valid, so a real API server accepts them."""

from tests.support.builders import (
    HOST,
    KEY,
    PREFERRED,
    REQUIRED,
    container,
    expression,
    namespace,
    node,
    pod,
)

NAMESPACES = ["default", "vision"]
APPS = ["train", "serve", "db"]
KEYS = [HOST, "zone", "zone", "rack"]
TAINTS = ["dedicated=ml:NoSchedule", "dedicated=web:NoExecute", "spot:PreferNoSchedule", "repair:NoSchedule"]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "dedicated", "operator": "Exists"},
    {"key": "dedicated", "value": "ml"},
    {"key": "dedicated", "operator": "Equal", "value": "web", "effect": "NoSchedule"},
    {"operator": "Exists", "effect": "NoExecute"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    {"key": "spot", "operator": "Exists"},
]


class RandomCluster:
    """`spice` scales how often each optional constraint appears."""

    def __init__(self, rng, spice=1.0):
        self.rng, self.spice = rng, spice
        self.node_names = []

    def sometimes(self, chance):
        return self.rng.random() < chance * self.spice

    def whole(self, nodes=6, running=6, gangs=5, members=4, nominations=True):
        manifests = self.namespaces() + self.nodes(self.rng.randint(1, nodes))
        manifests += [self.running(f"run-{index}") for index in range(self.rng.randint(0, running))]
        for index in range(self.rng.randint(1, gangs)):
            manifests += self.gang(f"g{index}", members, nominations)
        return manifests

    def namespaces(self):
        return [namespace(name, team=self.rng.choice("ab")) for name in NAMESPACES]

    def nodes(self, count):
        self.node_names = [f"n{index}" for index in range(count)]
        return [self.node(name) for name in self.node_names]

    def node(self, name):
        pick = self.rng.choice
        labels = {"zone": pick("abc"), "rack": pick(["r0", "r1", "r2", "r3"]), "gen": pick(["1", "2", "3", "new"])}
        labels = {key: value for key, value in labels.items() if not self.sometimes(0.08)}
        taints = [pick(TAINTS)] if self.sometimes(0.2) else []
        size = {"gpu": pick([0, 2, 4, 8]), "cpu": pick([4, 8, 16]), "memory": pick(["16Gi", "64G"])}
        made = node(name, slots=pick([3, 110, 110]), taints=taints, cordoned=self.sometimes(0.06), **size, **labels)
        if self.sometimes(0.05):
            made["metadata"]["labels"][HOST] = "shared"
        return made

    def running(self, name):
        rng = self.rng
        return pod(
            name,
            on=rng.choice([*self.node_names * 5, "gone"]),
            ns=rng.choice(NAMESPACES),
            labels=self.labels(),
            deleted=rng.choice([10, 10, -400]) if rng.random() < 0.25 else None,
            phase=rng.choice(["Succeeded", "Failed"]) if rng.random() < 0.1 else None,
            schedulerName=rng.choice(["gangline", "other"]),
            **self.spec(None),
        )

    def gang(self, name, members, nominations):
        rng = self.rng
        size = rng.randint(1, members)
        is_lone = size == 1 and rng.random() < 0.7
        shared = {"ns": rng.choice(NAMESPACES), "age": rng.choice([60, 60, 90]), "priority": rng.choice([0, 0, 5])}
        if is_lone and nominations and rng.random() < 0.15:
            shared["schedulerName"] = "other"
        kinds = [(self.labels() | {"job": name}, self.spec(name)) for _ in range(rng.choice([1, 1, 2, 3]))]
        if rng.random() < 0.4:  # the members share their rules, and differ in size only
            kinds = [(kinds[0][0], kinds[0][1] | {"containers": spec["containers"]}) for _, spec in kinds]
        minimum, of_role = rng.choice([size, size, rng.randint(1, size + 1)]), rng.choice([0, 0, 1, 2])
        made = []
        for index in range(size):
            kind = rng.randrange(len(kinds))
            labels, notes, state = kinds[kind][0] | {"index": str(index)}, {}, {}
            if not is_lone:
                labels |= {KEY + "gang": name, KEY + "role": f"role{kind}"}
                notes = {"min-members": minimum} | ({"role-min-members": of_role} if kind == 1 else {})
            if rng.random() < 0.1:
                state = {"on": rng.choice(self.node_names), "phase": rng.choice([None, None, "Succeeded"])}
            elif nominations and rng.random() < 0.15:
                state = {"nominated": rng.choice(self.node_names), "nominated_by": rng.choice([None, "gangline", "x"])}
            if "on" not in state and self.sometimes(0.03):
                state["schedulingGates"] = [{"name": "example.com/hold"}]
            made.append(pod(f"{name}-{index}", labels=labels, notes=notes, **shared, **state, **kinds[kind][1]))
        return made

    def labels(self):
        return {"app": self.rng.choice(APPS)} | ({"rev": self.rng.choice("12")} if self.rng.random() < 0.7 else {})

    def spec(self, job):
        rng = self.rng
        spec = {"containers": [self.container("main")], "affinity": {}}
        if self.sometimes(0.12):
            spec["initContainers"] = [self.container(f"init{i}", sidecar=rng.random() < 0.5) for i in range(2)]
        if self.sometimes(0.05):
            spec["resources"] = {"requests": {"cpu": "12"}} if rng.random() < 0.5 else {"limits": {"memory": "20Gi"}}
        if self.sometimes(0.4):
            spec["tolerations"] = rng.sample(TOLERATIONS, rng.randint(1, 2))
        if self.sometimes(0.1):
            spec["nodeSelector"] = {"zone": rng.choice("abc")}
        if self.sometimes(0.25):
            keys = rng.sample([HOST, "zone", "rack"], rng.choice([1, 1, 2]))
            spec["topologySpreadConstraints"] = [self.spread(key, job) for key in keys]
        for kind, strength, chance, make in [
            ("nodeAffinity", REQUIRED, 0.12, lambda: {"nodeSelectorTerms": self.some(self.node_term)}),
            ("nodeAffinity", PREFERRED, 0.15, lambda: self.some(lambda: self.weighted("preference", self.node_term()))),
            ("podAffinity", REQUIRED, 0.18, lambda: self.some(lambda: self.pod_term(job))),
            ("podAntiAffinity", REQUIRED, 0.25, lambda: self.some(lambda: self.pod_term(job))),
            ("podAffinity", PREFERRED, 0.1, lambda: [self.weighted("podAffinityTerm", self.pod_term(job))]),
            ("podAntiAffinity", PREFERRED, 0.1, lambda: [self.weighted("podAffinityTerm", self.pod_term(job))]),
        ]:
            if self.sometimes(chance):
                spec["affinity"].setdefault(kind, {})[strength] = make()
        return spec

    def some(self, make):
        return [make() for _ in range(self.rng.choice([1, 1, 1, 2]))]

    def weighted(self, field, value):
        return {"weight": self.rng.choice([1, 50, 100]), field: value}

    def container(self, name, sidecar=False):
        pick = self.rng.choice
        size = {
            "gpu": pick([0, 0, 1, 1, 2, 4]),
            "cpu": pick([0, "500m", 1, 2, 3]),
            "memory": pick([0, 0, "1Gi", "6e9"]),
        }
        made = container(name, **size) | ({"restartPolicy": "Always"} if sidecar else {})
        if self.sometimes(0.12):
            port = {
                "containerPort": 80,
                "hostPort": pick([80, 336]) + len(name),
                "protocol": pick(["TCP", "TCP", "UDP"]),
            }
            made["ports"] = [port | pick([{}, {}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])]
        return made

    def node_term(self):
        pick = self.rng.choice
        if self.rng.random() < 0.15:
            return {"matchFields": [expression("metadata.name", pick(["In", "NotIn"]), pick(self.node_names))]}
        choices = [
            expression("zone", pick(["In", "NotIn"]), *self.rng.sample("abc", 2)),
            expression("gen", pick(["Gt", "Lt"]), "2"),
            expression("rack", pick(["Exists", "Exists", "DoesNotExist"])),
        ]
        return {"matchExpressions": self.rng.sample(choices, pick([0, 1, 1, 1, 1, 2]))}

    def selector(self, job):
        pick = self.rng.choice
        if job and self.rng.random() < 0.55:
            return {"labelSelector": {"matchLabels": {"job": job}}}
        if job and self.rng.random() < 0.15:
            return {"labelSelector": {"matchLabels": {"job": job, KEY + "role": "role0"}}}
        by_label = {"labelSelector": {"matchLabels": {"app": pick(APPS)}}}
        by_expression = {"matchExpressions": [expression("app", pick(["In", "NotIn"]), *self.rng.sample(APPS, 2))]}
        keyed = by_label | {"matchLabelKeys": ["rev"]}
        return pick([by_label, by_label, by_label, keyed, {"labelSelector": by_expression}, {"labelSelector": {}}, {}])

    def pod_term(self, job):
        scopes = [
            {"namespaces": ["vision"]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "a"}}},
        ]
        scope = self.rng.choice(scopes) if self.rng.random() < 0.3 else {}
        return self.selector(job) | scope | {"topologyKey": self.rng.choice(KEYS)}

    def spread(self, key, job):
        pick = self.rng.choice
        made = self.selector(job) | {"topologyKey": key, "maxSkew": pick([1, 1, 2])}
        if self.rng.random() < 0.3:
            return made | {"whenUnsatisfiable": "ScheduleAnyway"}
        options = [{"minDomains": 3}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}, {}, {}]
        return made | {"whenUnsatisfiable": "DoNotSchedule"} | pick(options)
