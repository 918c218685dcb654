"""What depends on the order in which two watches deliver, which a real server does not let a test choose."""

import json

from msgspec import Raw

from gangline.engine.api import Engine
from gangline.live.cache import Cache
from gangline.live.informers import Informer
from gangline.model.settings import Settings
from tests.support.builders import NOW, flatten, kind_of, node
from tests.support.operators import job, job_pods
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
