"""Users, and queues' limits on them and on runtimes, for a random cluster."""

from tests.support.builders import GPU, KEY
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
    return manifests
