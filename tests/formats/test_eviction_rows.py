"""A row's `eviction` is checked against the row."""

import msgspec
import pytest

from gangline.formats.errors import InputError
from gangline.formats.workloads.evictions import EvictionRow

SUSPEND, RESTART = {"fields": ["spec.paused"]}, {"status": {"phase": "Again"}}


@pytest.mark.parametrize(
    ("eviction", "problem"),
    [
        ({"removeLabels": ["job"]}, "would leave its gang"),
        ({"suspend": SUSPEND | {"kinds": ["Other"]}}, "suspend.kinds has Other"),
        ({"restart": RESTART | {"kinds": ["Other"]}}, "restart.kinds has Other"),
        ({"restart": RESTART | {"when": "a <"}}, "not an expression"),
        ({"restart": RESTART, "suspend": SUSPEND | {"kinds": ["Run"]}}, "both suspend and restart for Run"),
    ],
)
def test_an_eviction_that_does_not_suit_its_row_is_refused(eviction, problem):
    with pytest.raises(InputError, match=problem):
        msgspec.convert(eviction, EvictionRow).check(["job"], ["Pool", "Run"])
