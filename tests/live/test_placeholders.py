"""Which placeholders are made when more are asked for than the bound allows, on a virtual clock."""

import asyncio
from collections import Counter
from unittest.mock import AsyncMock

from gangline.live.autoscaler_signs import AutoscalerSigns
from gangline.live.outbox.placeholders import MAX_PLACEHOLDERS, PlaceholderWriter
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.model.plans import NodeRequest
from gangline.model.pod_spec import PodSpec
from gangline.model.scale_ups import Placeholders, ScaleUp
from tests.support.builders import NOW, pod
from tests.support.planning import read
from tests.support.virtual import on_virtual_time


async def made_for(**counts):
    """How many placeholders each gang gets. Its name begins with its namespace."""
    api = AsyncMock(**{"get.return_value": b"{}"})
    writer = PlaceholderWriter(api, AutoscalerSigns(), "gangline/gangline", RateLimiter(lambda: False), print)
    writer.want(
        NodeRequest(read(pod(name, ns=name[0])), ScaleUp(NOW), (Placeholders(PodSpec((("cpu", 1),)), count),))
        for name, count in counts.items()
    )
    task = asyncio.create_task(writer.deliver())
    await asyncio.sleep(12)
    task.cancel()
    made = {
        each["name"]: each["annotations"] for each in (call.args[1]["metadata"] for call in api.post.call_args_list)
    }
    return Counter(each["gangline.dev/placeholder-for"] for each in made.values())


@on_virtual_time
async def test_gangs_are_taken_whole_and_namespaces_take_turns():
    assert await made_for(a1=MAX_PLACEHOLDERS - 1, a2=3, b1=2) == {"b/b1": 2, "a/a2": 3}


@on_virtual_time
async def test_a_gang_beyond_the_bound_is_taken_in_part_if_it_is_alone():
    assert await made_for(a1=10**12) == {"a/a1": MAX_PLACEHOLDERS}
