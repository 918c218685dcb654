"""The clusters that the properties are tried on, each as a function of a seed."""

from random import Random

from tests.support.calendars import scattered, with_movable_queues, with_random_reservations
from tests.support.eviction_terms import with_random_terms
from tests.support.gpu_models import with_random_models
from tests.support.limits import with_random_limits
from tests.support.mid_clusters import MidCluster
from tests.support.networks import with_random_topology
from tests.support.random_clusters import RandomCluster
from tests.support.storage import with_random_storage
from tests.support.tiny_clusters import TinyCluster
from tests.support.variations import with_exclusive_jobs, with_random_policies, with_room_to_come, with_twins


def constrained(seed, **sizes):
    """No queues, but every kind of constraint, with topologies and storage."""
    rng = Random(seed)
    has_storage = seed % 5 < 2
    manifests = RandomCluster(rng, spice=rng.choice([0, 0.3] if has_storage else [0.3, 1, 1, 1.6])).whole(**sizes)
    manifests = varied(rng, manifests) if seed % 4 == 3 else manifests
    manifests = with_random_topology(rng, manifests) if seed % 7 < 3 else manifests
    return with_random_storage(rng, manifests) if has_storage else manifests


def tiny(seed):
    """Up to three crowded nodes, with queues."""
    rng = Random(seed)
    manifests = TinyCluster(rng).eventful() if seed % 2 else TinyCluster(rng).crowded()
    return _with_terms(rng, varied(rng, manifests) if seed % 3 else manifests)


def mid_sized(seed):
    rng = Random(seed)
    manifests = MidCluster(rng).mixed() if seed % 2 else MidCluster(rng).full()
    return _with_terms(rng, varied(rng, manifests) if seed % 3 else manifests)


def contended(seed):
    """Mostly tiny, since those are quick, and one in five mid-sized."""
    return tiny(seed) if seed % 5 else mid_sized(seed)


def limited(seed):
    """Contended, with several users and limits on them and on runtimes."""
    return with_random_limits(Random(seed), contended(seed))


def with_models(seed):
    """Contended, on several GPU models."""
    return with_random_models(Random(seed), contended(seed))


def _with_terms(rng, manifests):
    manifests = with_random_terms(rng, manifests) if rng.random() < 0.6 else manifests
    return with_random_limits(rng, manifests) if rng.random() < 0.2 else manifests


def exclusive(seed):
    """Tiny or constrained, with jobs that keep away from all others."""
    return with_exclusive_jobs(Random(seed), tiny(seed // 3) if seed % 3 else constrained(seed // 3))


def growing(seed):
    """Tiny or constrained, with booting nodes and pods that take long to stop."""
    manifests = tiny(seed // 4) if seed % 4 else constrained(seed // 4, nodes=3, gangs=7)
    return with_room_to_come(Random(seed), manifests)


def dated(seed):
    """Any of the others, with dated reservations."""
    world = (tiny, movable, contended, with_models, movable, lambda seed: constrained(seed, nodes=4, gangs=7))[seed % 6]
    return with_random_reservations(Random(seed), world(seed // 6))


def movable(seed):
    """Mostly with scattered room, and else contended, with queues whose work may be moved."""
    rng = Random(seed)
    if seed % 5 == 0:
        return with_movable_queues(rng, contended(seed // 5))
    return with_random_terms(rng, scattered(rng)) if seed % 5 == 1 else scattered(rng)


def varied(rng, manifests):
    return with_twins(rng, with_random_policies(rng, manifests))
