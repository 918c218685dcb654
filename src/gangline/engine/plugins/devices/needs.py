"""What the filters may know of a pod's claims, and the tags that those leave on its node."""

from collections.abc import Iterator

from msgspec import Struct

from gangline.engine.plugins.devices.allocator import Use
from gangline.engine.tables.view import PooledTag
from gangline.model.devices import ClaimSpec
from gangline.model.resources import Requests
from gangline.model.selectors import NodeTerm

# The pools of tags. The second only marks the nodes whose pods bear on other nodes.
DEVICES, WIDE = "devices", "wide devices"


class Holds(PooledTag, frozen=True):
    """The devices of an allocated claim that is freed when the pods with this tag have gone."""

    uses: tuple[Use, ...]
    shared_as: str = ""  # the claim, if several pods have it


class Wants(PooledTag, frozen=True):
    """Claims for which devices must be left: all of a pod's own, or one that it shares. None is picked yet."""

    claims: tuple[ClaimSpec, ...]
    extended: Requests = ()  # each is a further claim, on a node whose device plugin does not offer it
    shared_as: str = ""
    is_wide: bool = False


class Nominated(PooledTag, frozen=True):
    """A further tag of a nominee. Its devices need only be free later, while those of a bind must be free now too."""

    wants: Wants


class Spans(PooledTag, frozen=True):
    """The tag of a pod that has or wants devices for which pods on other nodes compete."""

    is_wanting: bool


class Needs(Struct, frozen=True, cache_hash=True):
    """A pod's claims, without the names of its own. Like pods have equal values."""

    wants: tuple[Wants, ...] = ()
    holds: tuple[Holds, ...] = ()
    # These matter only while it waits:
    reaches: tuple[tuple[NodeTerm, ...], ...] = ()  # of its allocated claims
    is_blocked: bool = False
    has_choices: bool = False  # as in `Weight`
    cards: int = 0  # the least nvidia.com/gpu that its own wants take

    @property
    def is_wide(self) -> bool:
        return any(each.is_wide for each in self.wants) or self.holds_wide

    @property
    def holds_wide(self) -> bool:
        return any(use.is_wide for each in self.holds for use in each.uses)

    def tags(self) -> Iterator[PooledTag]:
        yield from (*self.wants, *self.holds)
        if self.is_wide:
            yield Spans(WIDE, any(each.is_wide for each in self.wants))
