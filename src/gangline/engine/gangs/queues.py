"""Our Queues, and those of the other schedulers whose work we have been given."""

from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from gangline.model.queues import UNLIMITED, ForeignQueue, Queue
from gangline.model.resources import is_device


def merge(own: Mapping[str, Queue], foreign: Iterable[ForeignQueue]) -> dict[str, Queue]:
    """Of two with one name ours holds, so that a converted Queue replaces what it was made from."""
    chosen = {each.queue.name: each for each in sorted(foreign, key=lambda each: each.key) if each.queue}
    queues = {name: each.queue for name, each in chosen.items() if each.queue} | dict(own)
    governed: dict[str, set[str]] = {}
    for queue in queues.values():
        governed.setdefault(queue.parent, set()).update(queue.quota)
    for name, each in chosen.items():
        if name not in own and each.unlimited:
            queues[name] = _without_end(queues[name], each.unlimited, governed[queues[name].parent])
    return queues


def _without_end(queue: Queue, unlimited: Iterable[str], governed: Container[str]) -> Queue:
    """A resource that a quota names is governed, so cpu and memory are named only where a sibling does."""
    named = [resource for resource in unlimited if is_device(resource) or resource in governed]
    return replace(queue, quota={**queue.quota, **{r: queue.limit.get(r, UNLIMITED) for r in sorted(named)}})
