"""The devices that suit one claim, node by node, and what the claim comes to as a count of cards."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gangline.engine.plugins.devices.allocator import Candidate, Candidates, Item, Option, Use, allocate
from gangline.engine.plugins.devices.like_nodes import NO_DEVICES, LikeNodes, NodeDevices
from gangline.engine.plugins.devices.pools import Group, bits_of
from gangline.engine.plugins.devices.selectors import Selector
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.nodes import NodeTable
from gangline.model.devices import ALL, MAX_DEVICES, Attribute, ClaimSpec, DeviceRequest
from gangline.model.resources import Requests

RETRIES_FOR_ONE_POD = 20_000


class Weight(NamedTuple):
    """What a claim takes, over all the nodes that could meet it."""

    least: Requests = ()  # in whole cards
    dearest: Requests = ()  # in parts of a card
    is_wide: bool = False  # it may take what pods on other nodes compete for
    has_choices: bool = False  # some nodes suit it better, by what is left on their cards or by its subrequests
    is_possible: bool = False


class _Built(NamedTuple):
    candidates: Candidates
    weight: Weight
    unmet: tuple[bool, ...]  # for each option, whether those before it in its request have too few devices
    error: str


class ClaimCandidates:
    """One claim's candidates on each node that has devices. `update` must be told of each change to `like_nodes`."""

    def __init__(
        self, spec: ClaimSpec, selectors: Mapping[DeviceRequest, tuple[Selector, ...]], like_nodes: LikeNodes
    ) -> None:
        """`selectors` are each request's, its class's first."""
        self.spec, self.selectors, self.like_nodes = spec, selectors, like_nodes
        self._requests = [each for request in spec.requests for each in request]
        self._attributes = sorted({each.attribute for each in spec.constraints})
        # By the numbers of `like_nodes`:
        self._built: dict[int, _Built] = {}
        self._failing: set[int] = set()
        self._by_profile: dict[Hashable, _Built] = {}
        self._weights: Counter[Weight] = Counter()
        self._weight: Weight | None = None
        self._nowhere = self._build(())
        for number in like_nodes.members:
            self.update(number)

    def on(self, node: str) -> Candidates:
        return self._built.get(self.like_nodes.number_of.get(node, NO_DEVICES), self._nowhere).candidates

    def by_row(self, nodes: NodeTable) -> Ints:
        """A small number for each row, equal only where the candidates are."""
        (numbers, positions), seen = self.like_nodes.by_row(nodes), dict[int, int]()
        return np.array([seen.setdefault(id(self._built.get(each)), len(seen)) for each in numbers])[positions]

    @property
    def weight(self) -> Weight:
        if self._weight is None:
            self._weight = _joined([each for each in self._weights if each.is_possible])
        return self._weight

    @property
    def has_errors(self) -> bool:
        return bool(self._failing)

    def nodes_with_errors(self) -> Iterator[str]:
        return (node for number in self._failing for node in self.like_nodes.members[number])

    def error_on(self, devices: NodeDevices) -> str:
        return self._match(devices)[1]

    def update(self, number: int) -> None:
        self._failing.discard(number)
        if old := self._built.pop(number, None):
            self._weights -= {old.weight: 1}
        self._weight = None
        if devices := self.like_nodes.example(number):
            self._built[number], error = self._match(devices)
            self._weights[self._built[number].weight] += 1
            if error:
                self._failing.add(number)

    def _match(self, devices: NodeDevices) -> tuple[_Built, str]:
        """The candidates among these devices, and the first error."""
        verdicts = [[group.selected(self.selectors[each]) for each in self._requests] for group in devices.groups]
        matching = [
            (g, masks) for g, its in zip(devices.groups, verdicts, strict=True) if any(masks := [x[0] for x in its])
        ]
        numbers: dict[Attribute | None, int] = {None: 0}
        values = [
            tuple(
                [numbers.setdefault(d.attributes.get(a), len(numbers)) for d in group.devices for a in self._attributes]
            )
            for group, _ in matching
        ]
        profile = tuple([(group.layout, *masks, its) for (group, masks), its in zip(matching, values, strict=True)])
        if (built := self._by_profile.get(profile)) is None:
            if len(self._by_profile) > 2 * len(self._built) + 16:
                self._by_profile.clear()
            built = self._by_profile[profile] = self._build([(*x, y) for x, y in zip(matching, values, strict=True)])
        return built, self._first_error(devices, verdicts, built)

    def _first_error(self, devices: NodeDevices, verdicts: list[list[tuple[int, str]]], built: _Built) -> str:
        """A subrequest's error counts only where the search would get as far as that one."""
        for place, request in enumerate(self._requests):
            if request.count == ALL and devices.broken_pool:
                return f"request {request.name} asks for all devices, but {devices.broken_pool}"
            for its in verdicts if built.unmet[place] or request.count == ALL else ():
                if its[place][1]:
                    return f"a selector of request {request.name} fails {its[place][1]}"
        return built.error

    def _build(self, groups: Sequence[tuple[Group, list[int], tuple[int, ...]]]) -> _Built:
        options, error = {}, ""
        for place, request in enumerate(self._requests):
            options[request], broken = self._option(request, [(group, masks[place], x) for group, masks, x in groups])
            error = error or broken
        requests = tuple(tuple(options[each] for each in request) for request in self.spec.requests)
        candidates = Candidates(requests, tuple(each.is_distinct for each in self.spec.constraints))
        unmet = [
            all(len(x.candidates) < x.count for x in each[:rank]) for each in requests for rank in range(len(each))
        ]
        is_possible = allocate([Item(candidates, ({},))], RETRIES_FOR_ONE_POD) is not None
        return _Built(candidates, _weigh(candidates) if is_possible else Weight(), tuple(unmet), error)

    def _option(self, request: DeviceRequest, groups: list[tuple[Group, int, tuple[int, ...]]]) -> tuple[Option, str]:
        """The request's candidates, and the error if it asks for all of them and they break a constraint."""
        constraints = {place: each for place, each in enumerate(self.spec.constraints) if each.covers(request.name)}
        columns = [self._attributes.index(each.attribute) for each in constraints.values()]
        suiting, tolerated, tainted = [], [], 0
        for group, mask, values in groups:
            for index in bits_of(mask):
                if use := group.use_for(index, request):
                    its = tuple([values[index * len(self._attributes) + column] for column in columns])
                    suiting.append(Candidate(use, its))
                    if not group.is_tolerated(index, request):
                        tainted += 1
                    elif all(its):
                        tolerated.append(suiting[-1])
        tolerated.sort(key=lambda each: bool(each.use.result.binding_conditions))  # those keep a pod waiting
        count = min(request.count or max(len(suiting), 1), MAX_DEVICES + 1)
        packs = not request.is_admin and not all(each.use.is_a_card for each in tolerated)
        lacking = sum(mask.bit_count() for _, mask, _ in groups) - len(suiting)
        option = Option(
            request.name, count, tuple(tolerated), tuple(constraints), request.is_admin, packs, tainted, lacking
        )
        for place, constraint in enumerate(constraints.values() if request.count == ALL and suiting else ()):
            seen = {each.values[place] for each in suiting}
            if 0 in seen or len(seen) != (len(suiting) if constraint.is_distinct else 1):
                return (
                    option,
                    f"request {request.name} asks for all devices, against its rule on {constraint.attribute}",
                )
        return option, ""


def charge_of(uses: Iterable[Use]) -> Counter[str]:
    """What these devices cost, in parts of a card."""
    charge: Counter[str] = Counter()
    for use in uses:
        charge.update(dict.fromkeys(use.charged_as, use.part))
    return charge


def _weigh(candidates: Candidates) -> Weight:
    least, dearest = Counter[str](), Counter[str]()
    usable = [[each for each in request if len(each.candidates) >= each.count] for request in candidates.requests]
    for options in usable:
        least += _lowest([_least_of(each) for each in options])
        dearest += _highest([_dearest_of(each) for each in options])
    options = [each for request in usable for each in request if not each.is_admin]
    return Weight(
        tuple(sorted(least.items())),
        tuple(sorted(dearest.items())),
        any(each.use.is_wide for option in candidates.options for each in option.candidates),
        any(each.packs for each in options) or any(len(each) > 1 for each in candidates.requests),
        True,
    )


def _least_of(option: Option) -> Counter[str]:
    """The cards that it takes even if it gets every candidate that is none."""
    uses = [] if option.is_admin else [each.use for each in option.candidates]
    cards = Counter(r for use in uses if use.is_a_card and not use.is_wide for r in use.counted_as)
    return +Counter({resource: option.count - len(uses) + count for resource, count in cards.items()})


def _dearest_of(option: Option) -> Counter[str]:
    uses = [] if option.is_admin else sorted((each.use for each in option.candidates), key=lambda use: -use.part)
    resources = {resource for use in uses for resource in use.charged_as}
    return Counter({r: sum([use.part for use in uses if r in use.charged_as][: option.count]) for r in resources})


def _lowest(amounts: list[Counter[str]]) -> Counter[str]:
    return Counter({resource: min(each[resource] for each in amounts) for resource in amounts[0]} if amounts else {})


def _highest(amounts: list[Counter[str]]) -> Counter[str]:
    return Counter({resource: max(x[resource] for x in amounts) for each in amounts for resource in each})


def _joined(weights: list[Weight]) -> Weight:
    return Weight(
        tuple(sorted((+_lowest([Counter(dict(each.least)) for each in weights])).items())),
        tuple(sorted(_highest([Counter(dict(each.dearest)) for each in weights]).items())),
        any(each.is_wide for each in weights),
        any(each.has_choices for each in weights),
        bool(weights),
    )
