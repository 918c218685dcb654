"""The databases, and the order: slow folders first, so that parallel workers end on short files and finish together."""

import pytest

SLOWEST_FIRST = ["live", "serve", "properties", "chart", "history", "cli"]


def pytest_collection_modifyitems(items):
    order = {folder: index for index, folder in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: order.get(item.path.parent.name, len(order)))


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import postgres_server

    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """An empty database of each kind, as --database takes it."""
    is_a_file = request.param == "sqlite"
    return str(tmp_path / "history.db") if is_a_file else request.getfixturevalue("postgres").new_database()
