"""Requests against what a node has left. A pod's slot is one of its requests."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import BlockingPods, FilterResult, PodFilter, Subject
from gangline.engine.tables.arrays import PLENTY, Ints, Mask, Rows
from gangline.engine.tables.view import View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.resources import Requests

_ANY_IN_USE = Cause(CauseKind.IN_USE)
_BY_REQUESTS = BlockingPods(frozenset())  # the victim search counts requests itself


class Resources(PodFilter, frozen=True):
    """Keeps a pod to the nodes that have all its requests free."""

    requests: Requests

    @classmethod
    def sign(cls, subject: Subject) -> Self:
        return cls(subject.spec.requests)

    def results(self, view: View) -> tuple[FilterResult]:
        return (FilterResult(_ANY_IN_USE, self.room(view), blocking=_BY_REQUESTS),)

    def room(self, view: View) -> Ints:
        """For how many such pods each node has the resources."""

        def room(rows: Rows) -> Ints:
            fewest: Ints | int = PLENTY
            for resource, amount in self.requests:
                fewest = np.minimum(fewest, view.free(resource)[rows] // amount)
            return np.asarray(fewest)

        def room_on(row: int) -> int:
            return min([PLENTY, *[view.free(resource).item(row) // amount for resource, amount in self.requests]])

        return view.derive(self, room, room_on)

    def fits(self, view: View) -> Mask:
        """The nodes that have the resources for one such pod."""
        return view.remember(self, partial(view.with_room, self.requests))

    def itemised(self, view: View) -> list[FilterResult]:
        """For each resource, one result for nodes that are too small and one for those that are busy.

        Waiting helps only with the second.
        """
        return [x for request in self.requests for x in view.remember(request, partial(_itemised, view, *request))]


def with_room(requests: Requests, free: Callable[[str], Ints | int], among: Mask) -> Mask:
    """Those of these nodes that have room for one pod. Comparing is quicker than dividing."""
    for resource, amount in requests:
        among = among & (free(resource) >= amount)
    return among


def _itemised(view: View, resource: str, amount: int) -> tuple[FilterResult, FilterResult]:
    allocatable = view.nodes.allocatable.get(resource, view.free(resource))
    when_empty, room = np.minimum(allocatable // amount, PLENTY), np.minimum(view.free(resource) // amount, PLENTY)
    return (
        FilterResult(Cause(CauseKind.TOO_SMALL if allocatable.any() else CauseKind.NOT_OFFERED, resource), when_empty),
        FilterResult(Cause(CauseKind.IN_USE, resource), np.where(when_empty > 0, room, PLENTY)),
    )
