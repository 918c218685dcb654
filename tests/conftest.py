"""Runs the slow folders first, so that parallel workers end on short files and finish together."""

SLOWEST_FIRST = ["live", "properties", "chart", "cli"]


def pytest_collection_modifyitems(items):
    order = {folder: index for index, folder in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: order.get(item.path.parent.name, len(order)))
