"""When the statuses of Queues and PodGroups are written, on a virtual clock."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from gangline.live import clock
from gangline.live.errors import ApiError
from gangline.live.outbox.status_writer import StatusWriter, Target
from tests.support.virtual import gaps, on_virtual_time

GOOD, REFUSED = Target("good", "1"), Target("refused", "2")


class NoLimit:
    async def wait(self):
        await asyncio.sleep(0)


@asynccontextmanager
async def writing(**pace):
    """A running writer, and the time, target and status of each write that it tries."""
    writes = []

    async def write(target, status):
        writes.append((round(clock.monotonic(), 2), target, status))
        if target == REFUSED:
            raise ApiError(403, "injected")

    writer = StatusWriter(NoLimit(), write, "cannot write", "name", **pace)
    delivering = asyncio.create_task(writer.deliver())
    yield writer, writes
    delivering.cancel()


@on_virtual_time
async def test_only_the_latest_status_is_written_after_a_rest_and_never_twice():
    async with writing(between_rounds=2) as (writer, writes):
        for status in "abccccccccccc":
            writer.want({GOOD: status})
            await asyncio.sleep(0.5)
    assert writes == [(0, GOOD, "a"), (2, GOOD, "c")]


@on_virtual_time
async def test_a_status_that_is_still_wanted_can_be_written_again():
    async with writing(repeat_after=2) as (writer, writes):
        for _ in range(4):
            writer.want({GOOD: "a"})
            await asyncio.sleep(0.75)
    assert writes == [(0, GOOD, "a"), (2.25, GOOD, "a")]


@on_virtual_time
async def test_an_object_that_is_refused_backs_off_and_holds_up_no_other():
    async with writing() as (writer, writes):
        writer.want({REFUSED: "a"})
        await asyncio.sleep(7)
        writer.want({REFUSED: "b", GOOD: "a"})
        await asyncio.sleep(40)
    assert gaps([at for at, target, _ in writes if target == REFUSED]) == pytest.approx([2, 4, 8, 15, 15], abs=0.1)
    assert (7, GOOD, "a") in writes
