"""A gang as one pass sees it."""

from msgspec import Struct

from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Pod


class Minimum(Struct, frozen=True):
    """How many more members must start together: in all, and of each role."""

    total: int = 0
    roles: tuple[tuple[str, int], ...] = ()


class Gang(Struct, frozen=True):
    id: GangId
    priority: int
    created: float
    missing: Minimum
    part_bound: bool
    ready: tuple[Pod, ...]  # waiting members that the pass may place, those it should prefer first
    barred: tuple[Waiting, ...]  # waiting members that it may not, whatever room there is

    def waiting(self) -> tuple[Pod, ...]:
        return self.ready + tuple(pod for barred in self.barred for pod in barred.pods)
