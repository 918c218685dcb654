"""A snapshot, redacted or not, gives the plan of the cluster that it was taken from."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gangline.formats.snapshots.pseudonyms import WordByWord, words_in
from tests.support.random_clusters import RandomCluster
from tests.support.replay import Replay
from tests.support.storage import with_random_storage
from tests.support.tiny_clusters import TinyCluster

seeds = st.integers(0, 2**40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("snapshots")


@given(seeds)
def test_with_constraints_and_storage(folder, seed):
    rng = Random(seed)
    manifests = RandomCluster(rng).whole(nodes=rng.choice([4, 12]), members=rng.choice([3, 3, 12]))
    manifests = with_random_storage(rng, manifests) if rng.random() < 0.5 else manifests
    Replay(folder, manifests, seed=seed, topology=rng.choice([(), ("rack", "zone")]))


@given(seeds)
def test_with_queues_and_evictions(folder, seed):
    Replay(folder, TinyCluster(Random(seed)).eventful(), seed=seed)


@given(seeds)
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
