"""A snapshot, redacted or not, gives the plan of the cluster that it was taken from."""

import json
from random import Random

import pytest

from gangline.formats.snapshots.pseudonyms import WordByWord, words_in
from gangline.formats.snapshots.vocabulary import words_of_names
from tests.properties.seeds import for_seeds
from tests.properties.worlds import tiny
from tests.support.gpu_models import with_random_models
from tests.support.networks import with_random_topology
from tests.support.operators import random_workloads
from tests.support.random_clusters import RandomCluster
from tests.support.replay import Replay
from tests.support.storage import with_random_storage
from tests.support.troubles import random_troubles


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("snapshots")


def texts_in(value):
    if isinstance(value, dict | list):
        return {text for each in (value.values() if isinstance(value, dict) else value) for text in texts_in(each)}
    return {value} if isinstance(value, str) else set()


def check_snapshot(folder, manifests, seed, **choices):
    """Checks that the plan outlives redaction and that no name or label value does, and says what the plan did.

    A number, a lone letter, or a word with which another begins keeps its length, so it can be its own stand-in.
    Any other word draws itself only by chance, so it has leaked if it does so again in a second redaction.
    """
    replay, places = Replay(folder, manifests, seed=seed, **choices), ("name", "namespace", "uid", "labels")
    given = texts_in([each["metadata"].get(place) for each in manifests for place in places])
    words = set(words_in(" ".join(given)))
    beginnings = {word[:length] for word in words | words_of_names() for length in range(len(word))}
    telling = {word for word in words - beginnings - words_of_names() if len(word) > 1 and not word.isdigit()}
    private = {text for text in given if telling.intersection(words_in(text))}
    assert private & texts_in(json.loads(replay.plain))
    if unchanged := private & texts_in(json.loads(replay.redacted)):
        assert not unchanged & texts_in(json.loads(Replay(folder, manifests, seed=seed + 1, **choices).redacted))
    return {"binds": replay.plan.binds, "evicts": replay.plan.evictions}


@for_seeds(binds=0.15)
def test_with_constraints_and_storage(folder, seed):
    rng = Random(seed)
    manifests = RandomCluster(rng).whole(nodes=rng.choice([4, 12]), members=rng.choice([3, 3, 12]))
    manifests = with_random_storage(rng, manifests) if rng.random() < 0.5 else manifests
    manifests = with_random_topology(rng, manifests) if seed % 2 else manifests
    return check_snapshot(folder, manifests, seed=seed, topology=rng.choice([(), ("rack", "zone")]))


@for_seeds(evicts=0.15)
def test_with_queues_and_evictions(folder, seed):
    return check_snapshot(folder, tiny(seed), seed=seed)


@for_seeds(cost=3, evicts=0.1)
def test_with_gpu_models(folder, seed):
    return check_snapshot(
        folder, with_random_models(Random(seed), tiny(seed)), seed=seed, gpu_models=(("A100", "L4"),) * (seed % 3 == 0)
    )


@for_seeds(cost=2, binds=0.4)
def test_with_workloads_and_dialects(folder, seed):
    return check_snapshot(folder, random_workloads(Random(seed)), seed=seed)


@for_seeds(cost=2, binds=0.3)
def test_with_gangs_in_trouble(folder, seed):
    return check_snapshot(folder, random_troubles(Random(seed)), seed=seed)


@for_seeds(renames=0.5)
def test_stand_ins_sort_and_join_as_their_names_do(seed):
    rng, scheme = Random(seed), WordByWord({"ab", "0"})
    names = sorted({"".join(rng.choices("aab09Zzéß-./_", k=rng.randint(0, 7))) for _ in range(40)})
    for word in (word for name in names for word in words_in(scheme(name))):
        scheme.keep_length(word) if seed % 2 else None
    scheme.fix(rng)
    new = list(map(scheme, names))
    assert new == sorted(set(new))
    assert scheme(f"{names[3]}-{names[7]}") == f"{new[3]}-{new[7]}"
    assert seed % 2 == 0 or list(map(len, new)) == list(map(len, names))
    return {"renames": new != names}
