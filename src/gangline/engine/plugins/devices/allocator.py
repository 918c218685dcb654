"""The search for devices: one way to meet some claims together, or none.

It knows nothing of classes, selectors or nodes. A claim comes as its `Candidates`, and a device as what taking it
draws on. The search backtracks over claims, subrequests and devices, and never tries a device that nothing in this
search can tell from one that has failed.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.devices import MAX_DEVICES, AllocatedDevice

Draws = tuple[tuple[str, int, int], ...]  # each a capacity or a counter, the amount taken, and how much there is
Usage = dict[str, int]  # how much is taken of each device, card, capacity and counter
_WHOLE = 2**32  # a device's usage is the number of its shares, or this


class Use(Struct, frozen=True, cache_hash=True):
    """One way to use one device. A node's own pool goes unnamed, so that like nodes have equal values."""

    device: str
    result: AllocatedDevice  # without its request
    is_whole: bool
    capacities: Draws
    counters: Draws  # drawn once, however many share the device
    card: str  # what it is a part of, or itself
    part: int  # how much of that it takes, of `PARTS`
    is_wide: bool  # pods on several nodes compete for it
    counted_as: tuple[str, ...]  # the node's resources in which its card is one unit
    charged_as: tuple[str, ...]

    @property
    def is_a_card(self) -> bool:
        return self.is_whole and self.card == self.device

    def on(self, node: str) -> "Use":
        """The same under names that no other node's devices have."""
        if self.is_wide:
            return self
        capacities, counters = (tuple((f"{node} {key}", *rest) for key, *rest in each) for each in self.draws)
        device, card = f"{node} {self.device}", f"{node} {self.card}"
        return replace(self, device=device, card=card, capacities=capacities, counters=counters)

    @property
    def draws(self) -> tuple[Draws, Draws]:
        return self.capacities, self.counters


class Candidate(Struct, frozen=True, cache_hash=True):
    """A device that suits a request, with a number for its value under each of the request's constraints."""

    use: Use
    values: tuple[int, ...] = ()


class Option(Struct, frozen=True, cache_hash=True):
    """A request or a subrequest."""

    name: str
    count: int
    candidates: tuple[Candidate, ...]
    constraints: tuple[int, ...] = ()  # their places in the claim
    is_admin: bool = False
    packs: bool = False  # some candidates are parts of cards
    tainted: int = 0  # further devices, which it does not tolerate
    lacking: int = 0  # further devices, which cannot give the capacity that it asks for


class Candidates(Struct, frozen=True, cache_hash=True):
    """What one claim could be given on one node."""

    requests: tuple[tuple[Option, ...], ...]
    are_distinct: tuple[bool, ...] = ()  # for each constraint

    @property
    def options(self) -> list[Option]:
        return [option for request in self.requests for option in request]

    def on(self, node: str) -> "Candidates":
        """As `Use.on`."""
        return self.changed(lambda each: Candidate(each.use.on(node), each.values))

    def changed(self, change: Callable[[Candidate], Candidate | None]) -> "Candidates":
        """The same with each candidate changed, or left out for None."""

        def of(option: Option) -> Option:
            return replace(option, candidates=tuple(filter(None, map(change, option.candidates))))

        return Candidates(tuple(tuple(map(of, request)) for request in self.requests), self.are_distinct)


class Item(NamedTuple):
    """One claim to be met. Its devices must be free in each of the usages, which other items may share."""

    candidates: Candidates
    usages: tuple[Usage, ...]


class Pick(NamedTuple):
    """A device that the search has given to a request."""

    option: Option
    rank: int  # of the option among its request's
    use: Use


Picks = tuple[Pick, ...]


def usage_of(uses: Iterable[Use]) -> Usage:
    usage: Usage = {}
    for use in uses:
        take(usage, use, 1)
    return usage


def take(usage: Usage, use: Use, sign: int) -> None:
    """Takes a device or, with a negative sign, gives it back."""
    before = usage.get(use.device, 0)
    after = usage[use.device] = before + sign * (_WHOLE if use.is_whole else 1)
    usage["card " + use.card] = in_use(usage, use) + sign * use.part
    for key, amount, _ in use.capacities + use.counters if not (before and after) else use.capacities:
        usage[key] = usage.get(key, 0) + sign * amount


def is_free(usage: Usage, use: Use) -> bool:
    users = usage.get(use.device, 0)
    if users and (use.is_whole or users >= _WHOLE):
        return False
    for key, amount, limit in use.capacities if users else use.capacities + use.counters:
        if usage.get(key, 0) + amount > limit:
            return False
    return True


def in_use(usage: Usage, use: Use) -> int:
    """How much of its card is taken."""
    return usage.get("card " + use.card, 0)


def most_times(candidates: Candidates, usages: Sequence[Usage], cap: int) -> int:
    """An upper bound on how many such claims could be met, up to `cap`."""

    def times(use: Use) -> int:
        if not all(is_free(usage, use) for usage in usages):
            return 0
        left = ((limit - usage.get(key, 0)) // n for key, n, limit in use.capacities if n for usage in usages)
        return 1 if use.is_whole else min(left, default=cap * MAX_DEVICES)

    def of(option: Option) -> int:
        if len(option.candidates) < option.count:
            return 0
        return cap if option.is_admin else sum([times(each.use) for each in option.candidates]) // option.count

    return min([cap, *(sum(map(of, request)) for request in candidates.requests)])


def allocate(items: Sequence[Item], retries: int) -> list[Picks] | None:
    """Devices for each item, in the order given, or None. It gives up after taking back so many devices.

    The usages are left in no particular state.
    """
    if any(len(each.candidates.requests) > 2 and not _has_enough(each) for each in items):
        return None
    return _Search(items, retries).run()


def _has_enough(item: Item) -> bool:
    """Whether the requests that take devices whole could each have their own, constraints aside.

    The search would have to try every order to refute that. A bipartite matching does it at once.
    """
    holders: dict[str, list[str]] = {}  # by device, the devices that would also suit the request which has it

    def give(suiting: list[str], tried: set[str]) -> bool:
        for device in suiting:
            if device not in tried:
                tried.add(device)
                if device not in holders or give(holders[device], tried):
                    holders[device] = suiting
                    return True
        return False

    for request in item.candidates.requests:
        uses = [each.use for option in request for each in option.candidates]
        if all(use.result.consumed is None for use in uses) and not any(option.is_admin for option in request):
            free = [use.device for use in uses if all(is_free(usage, use) for usage in item.usages)]
            count = min((option.count for option in request), default=0)
            if len(holders) + count > MAX_DEVICES or not all(give(free, set()) for _ in range(count)):
                return False
    return True


class _Claim:
    """How far the search has got with one item."""

    def __init__(self, item: Item) -> None:
        self.candidates, self.usages = item
        self.picks: list[Pick] = []
        self.values: list[list[int]] = [[] for _ in self.candidates.are_distinct]

    def can_take(self, option: Option, candidate: Candidate) -> bool:
        use, are_distinct = candidate.use, self.candidates.are_distinct
        if not option.is_admin and not all(is_free(usage, use) for usage in self.usages):
            return False
        for constraint, value in zip(option.constraints, candidate.values, strict=True):
            if (seen := self.values[constraint]) and (value in seen) == are_distinct[constraint]:
                return False
        return use.result.consumed is not None or all(each.use.device != use.device for each in self.picks)

    def add(self, pick: Pick, candidate: Candidate) -> None:
        self.picks.append(pick)
        for constraint, value in zip(pick.option.constraints, candidate.values, strict=True):
            self.values[constraint].append(value)
        for usage in () if pick.option.is_admin else self.usages:
            take(usage, pick.use, 1)

    def take_back(self) -> None:
        pick = self.picks.pop()
        for constraint in pick.option.constraints:
            self.values[constraint].pop()
        for usage in () if pick.option.is_admin else self.usages:
            take(usage, pick.use, -1)


class _Search:
    def __init__(self, items: Sequence[Item], retries: int) -> None:
        self._items, self._retries = items, retries
        self._usages = list({id(usage): usage for item in items for usage in item.usages}.values())
        self._roles: dict[str, Hashable] = {}

    def run(self) -> list[Picks] | None:
        found: list[Picks] = []
        ways: list[Iterator[Picks]] = []  # a stack of our own, since there may be thousands of items
        while len(found) < len(self._items):
            if len(ways) == len(found):
                ways.append(self._from_request(_Claim(self._items[len(found)]), 0))
            if (picks := next(ways[-1], None)) is not None:
                found.append(picks)
            elif not found or self._retries < 0:
                return None
            else:
                ways.pop()
                found.pop()
        return found

    def _from_request(self, claim: _Claim, place: int) -> Iterator[Picks]:
        """Each way to meet the claim's requests from this one on. Its devices are taken while it is the current one."""
        if place == len(claim.candidates.requests):
            yield tuple(claim.picks)
            return
        for rank, option in enumerate(claim.candidates.requests[place]):
            if len(claim.picks) + option.count <= MAX_DEVICES and self._retries >= 0:
                usable = [each for each in option.candidates if claim.can_take(option, each)]
                if option.packs:  # the fullest card first, so that whole ones stay free
                    usable.sort(
                        key=lambda each: (bool(each.use.result.binding_conditions), -in_use(claim.usages[0], each.use))
                    )
                yield from self._from_device(claim, place, rank, usable, option.count)

    def _from_device(self, claim: _Claim, place: int, rank: int, usable: list[Candidate], left: int) -> Iterator[Picks]:
        if not left:
            yield from self._from_request(claim, place + 1)
            return
        option, failed = claim.candidates.requests[place][rank], set[Hashable]()
        for index, each in enumerate(usable[: max(len(usable) - left + 1, 0)]):
            if not claim.can_take(option, each) or (failed and self._likeness(claim, each.use) in failed):
                continue
            claim.add(Pick(option, rank, each.use), each)
            yield from self._from_device(claim, place, rank, usable[index + 1 :], left - 1)
            claim.take_back()
            self._retries -= 1
            if self._retries < 0:
                return
            failed.add(self._likeness(claim, each.use))

    def _likeness(self, claim: _Claim, use: Use) -> Hashable:
        """A value that is equal for devices that could be swapped in any solution."""
        if not self._roles:
            self._roles = _roles_in(dict.fromkeys(item.candidates for item in self._items))
        keys = (use.device, *(key for key, _, _ in use.capacities))
        is_picked = any(each.use.device == use.device for each in claim.picks)
        return self._roles[use.device], is_picked, *[usage.get(key, 0) for usage in self._usages for key in keys]


def _roles_in(claims: Iterable[Candidates]) -> dict[str, Hashable]:
    """For each device, a number for the requests that it suits and what each would take of it."""
    roles: dict[str, list[Hashable]] = {}
    for number, option in enumerate(option for each in claims for option in each.options):
        for each in option.candidates:
            use = each.use
            sizes = tuple(draw[1:] for draw in use.capacities)
            roles.setdefault(use.device, []).append((number, each.values, use.is_whole, sizes, use.counters))
    numbers: dict[Hashable, int] = {}
    return {device: numbers.setdefault(tuple(its), len(numbers)) for device, its in roles.items()}
