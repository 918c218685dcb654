import pytest

from tests.support.recording import recorded_in


@pytest.fixture
def history(place):
    with recorded_in(place) as recorded:
        yield recorded.start()
