"""Racks, ranks and random topologies."""

from gangline.formats.kubernetes.keys import COMPLETION_INDEX
from tests.support.builders import KEY, node


def racks(gpu=8, zone="z", **sizes):
    """racks(a=2) gives the nodes a0 and a1 in rack a."""
    return [node(f"{rack}{i}", gpu=gpu, rack=rack, zone=zone) for rack, size in sizes.items() for i in range(size)]


def ranked(members, key=COMPLETION_INDEX, **labels):
    for rank, member in enumerate(members):
        member["metadata"]["labels"] |= {key: str(rank)} | labels
    return members


def with_random_topology(rng, manifests):
    gangs = {}
    for manifest in manifests:
        labels = manifest["metadata"].get("labels", {})
        if manifest["kind"] == "Node":
            labels.setdefault("rack", rng.choice(["r0", "r1"])) if rng.random() < 0.9 else None
        elif KEY + "gang" in labels:
            gangs.setdefault(labels[KEY + "gang"], []).append(manifest)
    for members in gangs.values():
        required, preferred = (
            {"required": rng.choice(["rack", "zone"])},
            {"preferred": rng.choice(["rack", "rack,zone"])},
        )
        notes = rng.choice([{}, required, required, preferred, required | preferred])
        notes = notes | ({"segment": rng.choice("1223")} if notes and rng.random() < 0.4 else {})
        for member in ranked(rng.sample(members, len(members)))[: rng.choice([1, None, None, None])]:
            member["metadata"]["annotations"] |= {f"{KEY}topology-{name}": value for name, value in notes.items()}
    return manifests
