"""Warns each gang once that its enforced end is near."""

from gangline.live.cache import Cache
from gangline.live.outbox.events import Events
from gangline.model.plans import EndsSoon, Plan
from gangline.render.queue_messages import ends_soon_in_words

_MAX_PODS_TOLD = 100  # of one gang, so that a large one does not crowd out the others' events


class EndWarnings:
    """A gang that is extended is warned again, and so is every gang by a new leader."""

    def __init__(self, cache: Cache, events: Events) -> None:
        self._cache, self._events = cache, events
        self._warned: set[EndsSoon] = set()

    def submit(self, plan: Plan) -> None:
        for each in (each for each in plan.ending_soon if each not in self._warned):
            gang = self._cache.engine.gangs[each.gang]
            note, pods = ends_soon_in_words(gang), gang.running[:_MAX_PODS_TOLD]
            owners = dict.fromkeys(owner.reference for pod in pods for owner in self._cache.owners.owners_of(pod))
            self._events.ends_soon(pods, owners, note)
        self._warned = set(plan.ending_soon)
