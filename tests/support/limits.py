"""Users, and queues' limits on them and on runtimes, and what has been learnt of them, for a random cluster."""

from tests.support.builders import GPU, KEY, usage_summary
from tests.support.variations import gangs_in


def with_random_limits(rng, manifests):
    for spec in (each["spec"] for each in manifests if each["kind"] == "Queue"):
        if rng.random() < 0.5:
            spec["userLimit"] = {GPU: rng.randint(1, 5)}
        if rng.random() < 0.4:
            spec[rng.choice(["defaultRuntime", "maxRuntime"])] = rng.choice(["10m", "1h", "5h"])
        if rng.random() < 0.4:
            spec["enforceRuntime"] = rng.random() < 0.8
    for members in gangs_in(manifests):
        user = rng.choice(["u1", "u1", "u2", "u3"])
        for member in members:
            member["metadata"].setdefault("annotations", {})[KEY + "user"] = user
    users, queues = ("u1", "u2", "u3"), [each["metadata"]["name"] for each in manifests if each["kind"] == "Queue"]
    runtimes = {(rng.choice(users), rng.randint(1, 4)): rng.choice([20, 600, 5000, 50_000]) for _ in range(6)}
    recent = {(name, rng.choice(users)): rng.randint(0, 9000) for name in queues}
    return [*manifests, usage_summary(runtimes, recent)] if rng.random() < 0.6 else manifests
