"""What depends on the order in which two watches deliver, which a real server does not let a test choose."""

import json

from msgspec import Raw

from gangline.engine.api import Engine
from gangline.live.cache import Cache
from gangline.live.informers import Informer
from gangline.model.owners import PodGroup
from gangline.model.settings import Settings
from tests.support.builders import NOW, flatten, kind_of, node
from tests.support.operators import custom, job, job_pods
from tests.support.virtual import on_virtual_time


@on_virtual_time
async def test_new_pods_that_are_seen_before_their_job_wait_for_it():
    def binds(*manifests):
        cache = Cache(Engine(Settings()))
        cache.awaits_groups = True
        for manifest in flatten(*manifests):
            Informer(kind_of(manifest), cache).put(Raw(json.dumps(manifest).encode()))
        return len(cache.engine.schedule(NOW).binds)

    new = job_pods("j", 2, age=0)
    assert binds(node("n0", gpu=2), new) == 0
    assert binds(node("n0", gpu=2), job("j", 2), new) == 2


@on_virtual_time
async def test_an_object_outlives_one_of_the_versions_in_which_it_is_served():
    cache, versions = Cache(Engine(Settings())), []
    for version in ("v1alpha3", "v1beta1"):
        group = custom(f"scheduling.k8s.io/{version}", "PodGroup", "g", {})
        versions.append(Informer(kind_of(group), cache, versions))
        versions[-1].put(Raw(json.dumps(group).encode()))
    left = []
    for informer in versions:  # an empty list, as when a version is no longer served
        informer.begin_list()
        informer.end_list()
        left.append(sum(isinstance(each, PodGroup) for each in cache.engine.objects()))
    assert left == [1, 0]
