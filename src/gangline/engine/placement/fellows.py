"""Which members of a gang could open nodes to which others, without comparing every pair of pod sets."""

from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from gangline.engine.cluster.shapes import Shape
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.tables.view import Tag


class _LikeMembers(Protocol):
    @property
    def shape(self) -> Shape: ...


Members = TypeVar("Members", bound=_LikeMembers)


class Fellows(Generic[Members]):
    """A gang's sets of like members, by the tags that they leave."""

    def __init__(self, sets: Iterable[Members]) -> None:
        self._by_tag: dict[Tag, list[Members]] = {}
        for each in sets:
            for tag in each.shape.footprint.tags if each.shape.depends_on_pods else ():
                self._by_tag.setdefault(tag, []).append(each)

    def easing(self, result: FilterResult) -> Iterator[Members]:
        """The sets whose placing can open nodes that this result closes. One may come twice."""
        for summand, sign in result.eased_by.signs if result.eased_by else ():
            if sign > 0:
                yield from (x for x in self._by_tag.get(summand, ()) if result.is_eased_by(x.shape.footprint.tags))
