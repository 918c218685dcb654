"""Random dated reservations for any generated cluster, and clusters whose idle GPUs are scattered."""

from tests.support.builders import GPU, HOST, KEY, MODEL, apart, budget, gang, node, queue, reservation
from tests.support.variations import HOUR, gangs_in


def with_random_reservations(rng, manifests):
    """One to three: over, under way, about to begin or far ahead. Some gangs declare a runtime that ends near one."""
    queues = [each["metadata"]["name"] for each in manifests if each["kind"] == "Queue"] or ["default"]
    waiting = [
        each["metadata"]["labels"] for each in manifests if each["kind"] == "Pod" and "nodeName" not in each["spec"]
    ]
    wanted = [labels.get(KEY + "queue", "default") for labels in waiting] or queues
    nodes = [each for each in manifests if each["kind"] == "Node"]
    gpus = sum(int(each["status"]["allocatable"].get(GPU, 0)) for each in nodes)
    made = []
    for index in range(rng.choice([1, 1, 1, 2, 3])):
        start = rng.choice([-HOUR, -HOUR, -100, -100, 0, 100, 1000, 13 * HOUR])
        spec, labels = {}, rng.choice(nodes)["metadata"]["labels"]
        spec |= (
            {
                "queues": sorted(
                    {rng.choice(wanted), rng.choice([*wanted, *queues])} if rng.random() < 0.3 else {rng.choice(wanted)}
                )
            }
            if rng.random() < 0.8
            else {}
        )
        spec |= {"gpus": rng.randint(1, max(gpus * 2 // 3, 1))} if rng.random() < 0.6 else {}
        if rng.random() < (0.2 if "gpus" in spec else 0.8):
            spec["nodeSelector"] = dict([rng.choice(sorted(labels.items()))])
        recorded = [labels[HOST]] if HOST in labels and rng.random() < 0.3 else None
        end = start + rng.choice([200, 2000, 2 * HOUR, 2 * HOUR, 20 * HOUR])
        made.append(reservation(f"date{index}", start, end, recorded, rng.choice([None, 100]), **spec))
    for members in gangs_in(manifests):
        runtime = rng.choice([None, None, None, "90s", "15m", "5h"])
        for member in members if runtime else ():
            member["metadata"].setdefault("annotations", {})[KEY + "max-runtime"] = runtime
    return manifests + made


def with_movable_queues(rng, manifests):
    for each in manifests:
        if each["kind"] == "Queue" and rng.random() < 0.8:
            each["spec"]["movable"] = rng.random() < 0.9
    return manifests


def scattered(rng):
    """A few nodes that small jobs have half filled, and larger gangs that wait, mostly within their quotas."""
    size = rng.choice([4, 8])
    free = {f"n{index}": size for index in range(rng.randint(2, 5))}
    models, total = rng.choice(["a", "a", "a", "aab"]), sum(free.values())
    manifests = [
        node(name, gpu=gpus, cpu=rng.choice([8, 64]), zone=rng.choice("ab"), **{MODEL: rng.choice(models)})
        for name, gpus in free.items()
    ]
    for name in "abc":
        limit = {"limit": rng.randint(total // 3, total)} if rng.random() < 0.1 else {}
        manifests.append(queue(name, rng.choice([0, total // 2, total, total, total, total]), **limit))

    def job(name, count, gpus, **fields):
        rules = [{"affinity": apart(kind=rng.choice("xy"))}, {"port": 80}, {"nodeSelector": {"zone": "a"}}]
        rules.append({"notes": {"topology-required": "zone"}})
        fields |= rng.choice(rules) if rng.random() < 0.2 else {}
        fields |= {
            "queue": rng.choice("abc"),
            "priority": rng.choice([0] * 7 + [1]),
            "labels": {"kind": rng.choice("xy")},
        }
        owner = ("Job", name) if rng.random() < 0.95 else None
        return gang(
            name, count, rng.choice([count, count, 1]), gpu=gpus, cpu=rng.choice([0, 1, 2]), owner=owner, **fields
        )

    for index in range(rng.randint(len(free), len(free) + 2)):
        gpus, count = rng.choice([1, 1, 1, 2, 2, 3]), rng.choice([1, 1, 1, 2])
        roomy = sorted((name for name in free if free[name] > gpus), key=lambda name: -free[name] + rng.random())[
            :count
        ]
        free |= {name: free[name] - gpus for name in roomy}
        manifests += (
            job(f"r{index}", len(roomy), gpus, on=roomy, age=rng.choice([5, 60, HOUR, 9 * HOUR])) if roomy else []
        )
    for index in range(rng.choice([1, 1, 2, 3])):
        manifests += job(
            f"w{index}", rng.choice([1, 1, 2]), rng.choice([3, size, size, size]), age=rng.choice([60, 600, HOUR, HOUR])
        )
    manifests += [budget("x", rng.randint(0, 2), kind="x")] if rng.random() < 0.15 else []
    return with_movable_queues(rng, manifests)
