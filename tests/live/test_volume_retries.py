"""When a write to a claim is repeated or given up, on a virtual clock."""

import pytest

from tests.support.builders import node, pod
from tests.support.live import path_of
from tests.support.storage import DRIVER, SELECTED_NODE, claim, mounting, storage_class
from tests.support.virtual import FakeApi, gaps, on_virtual_time, schedule_for


@pytest.fixture
def api():
    return FakeApi(
        node("n0"), storage_class("dynamic", DRIVER), claim("data", "dynamic"), pod("p", volumes=mounting("data"))
    )


@pytest.mark.parametrize("status", [409, 503])
@on_virtual_time
async def test_a_claim_is_read_and_written_again_after_a_conflict_or_an_outage(api, status):
    api.fail("update", "data", status, times=3)
    await schedule_for(5, api)
    assert gaps(api.times("read")) == gaps(api.times("update")) == [0.2, 0.4, 0.8]
    assert api.cluster.objects[path_of(claim("data"))]["metadata"]["annotations"][SELECTED_NODE] == "n0"


@pytest.mark.parametrize(("status", "delays"), [(403, []), (503, [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10])])
@on_virtual_time
async def test_it_is_given_up_on_a_refusal_or_after_thirty_seconds(api, status, delays, capfd):
    api.fail("update", "data", status)
    await schedule_for(sum(delays) + 0.25, api)
    assert gaps(api.times("update")) == delays
    assert "cannot settle claim default/data: injected" in capfd.readouterr().err
