"""How many more pods with some claims each node has devices for, in one view.

No device is picked here. Pods that a pass has placed only *want* devices, and a placement is valid as long as some
allocation meets all the wants on the node. That does not depend on the order of placing, and still holds when a pod is
withdrawn. A node is reduced to a `Situation`, without its name, so like nodes are solved once.

Wide devices tie nodes together. Those that other nodes' pods want are first allocated jointly, and then count as taken.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from gangline.engine.plugins.devices.allocations import ANY_NODE, NOTHING, Taken, TakenIn
from gangline.engine.plugins.devices.allocator import (
    Candidates,
    Item,
    Picks,
    Usage,
    Use,
    allocate,
    in_use,
    most_times,
    usage_of,
)
from gangline.engine.plugins.devices.candidates import RETRIES_FOR_ONE_POD, ClaimCandidates
from gangline.engine.plugins.devices.catalog import Catalog
from gangline.engine.plugins.devices.needs import DEVICES, WIDE, Holds, Needs, Nominated, Spans, Wants
from gangline.engine.plugins.devices.pools import PoolId
from gangline.engine.tables.arrays import PLENTY
from gangline.engine.tables.memo import Memo
from gangline.engine.tables.view import PooledTag, View
from gangline.model.devices import ClaimSpec

MAX_ROOM = 256  # on one node, in one batch
_RETRIES_BESIDE_OTHERS = 400  # a pod that fails for want of more is tried in the next pass, when those have devices
_IMPOSSIBLE = Candidates(((),))
_NO_TAGS: Mapping[PooledTag, int] = {}

Tags = Mapping[PooledTag, int]


class Want(NamedTuple):
    """One claim that must be met."""

    candidates: Candidates
    binds: bool  # its devices must be free now as well


class Situation(NamedTuple):
    """All that decides what else one node could take."""

    taken: Taken
    taken_now: Taken | None  # where that is another matter, and some pod binds
    wants: frozenset[tuple[Want, int]] = frozenset()

    def items(self, wants: Iterable[Want]) -> list[Item]:
        usages = tuple(as_usage(each) for each in (self.taken, self.taken_now) if each is not None)
        return [Item(each.candidates, usages if each.binds else usages[:1]) for each in wants]


class Placed(NamedTuple):
    """One claim of pods that are in the view."""

    tag: Wants
    spec: ClaimSpec
    want: Want
    rows: tuple[int, ...]


class Answers(Memo):
    """What has been worked out for situations. It is a function of those alone, so no change outdates it."""

    def __init__(self) -> None:
        super().__init__(True, 2**14)


class Rooms:
    """Questions about one view, with some pods' tags changed if need be. It is good until the view changes."""

    def __init__(self, view: View, changed: Mapping[int, Tags] | None = None, joining: Sequence[Holds] = ()) -> None:
        """The pod that is asked about is `joining`, or keeping, claims that are allocated, so those are not freed."""
        self.view, self._changed, self._joining = view, changed or {}, joining
        self.catalog, self._names = view.nodes.offer(Catalog), view.nodes.names
        self._taken: TakenIn | None = view.of_stores.get(DEVICES)
        self._by_row = view.pools.get(DEVICES, {})
        self._answers = view.nodes.offer(Answers) if view.nodes.batching else Memo(False)
        self._beside: dict[object, tuple[Taken, Taken]] = {}
        self._solved: dict[int, list[tuple[Placed, list[Use]]] | None] = {}

    @cached_property
    def wide_rows(self) -> list[int]:
        """The nodes whose pods want wide devices, by name."""
        marked = self.view.pools.get(WIDE, {})
        return sorted((row for row in marked if Spans(WIDE, True) in marked[row]), key=self._names.__getitem__)

    def room(self, row: int, needs: Needs, binds: bool, most: int = MAX_ROOM) -> int:
        """For how many such pods, up to `most`, the node has devices. It is `PLENTY` if they set no limit."""
        asked = self.asked(row, needs, binds)
        if asked is None:
            return 0
        situation, once, each, cap = asked
        if not once and not each and not needs.holds:
            return cap
        return min(cap, self._answers.remember((*asked[:3], most), lambda: _room(situation, once, each, most), 0))

    def bound(self, row: int, needs: Needs) -> int:
        """An upper bound on `room` that no further pod can raise, and each such pod lowers by one."""
        name, own = self._names[row], next((each for each in needs.wants if not each.shared_as), None)
        claims = [self._candidates(spec, name) for spec in self._specs(own, name)] if own else []
        if not own or not claims:
            return PLENTY
        taken = self._taken_on(row, needs.is_wide)

        def compute() -> int:
            usage = as_usage(taken)
            return min(most_times(each, [usage], PLENTY) for each in claims)

        most: int = self._answers.remember((taken, *claims), compute, 0)
        return most if most == PLENTY else max(most - self.tags_on(row).get(own, 0), 0)

    def points(self, row: int, needs: Needs) -> int:
        """Two for each subrequest that it would not have to pass over, and one if it would begin no further card."""
        if (asked := self.asked(row, needs, False)) is None:
            return 0
        situation, wants = asked[0], asked[1] + asked[2]
        return self._answers.remember((situation, wants), lambda: _points(situation, wants), 0)

    def asked(
        self, row: int, needs: Needs, binds: bool
    ) -> tuple[Situation, tuple[Want, ...], tuple[Want, ...], int] | None:
        """The node's situation, what such pods want once and what each does, and the room by device plugins.

        None if the pods that want wide devices cannot all have them.
        """
        name = self._names[row]
        if name not in self.catalog.devices and not needs.holds and not any(each.claims for each in needs.wants):
            is_by_class = any("kubernetes.io/" in resource for each in needs.wants for resource, _ in each.extended)
            if not is_by_class:  # its allocatable amounts are the whole truth
                return Situation(NOTHING, None), (), (), PLENTY
        binds = binds and self._is_later
        is_wide = needs.is_wide or row in self._pools_wanted
        own = next((each for each in needs.wants if not each.shared_as), None)
        shared = {each.shared_as: each for each in needs.wants if each.shared_as}
        placed = [each for each in self.placed_on([row], is_wide) if each.tag.shared_as not in shared]
        once = tuple([self._shared_want(tag, row, binds) for tag in shared.values()])
        each = tuple([Want(self._candidates(spec, name), binds) for spec in self._specs(own, name)]) if own else ()
        wants = Counter(each.want for each in placed)
        taken = self._taken_on(row, False)
        taken_now = self._taken_now(name) if binds or any(x.binds for x in (*wants, *once)) else None
        if is_wide:
            here = frozenset({each.tag.shared_as for each in placed if each.tag.shared_as} | shared.keys())
            pools = frozenset().union(*(_wide_pools(x.candidates) for x in (*wants, *once, *each)))
            pools |= {use.result.device[:2] for x in self._joining for use in x.uses if use.is_wide}
            if (wide := self._wide_beside(row if row in self._pools_wanted else -1, here, pools)) is None:
                return None
            taken, taken_now = _joined(taken, wide[0]), None if taken_now is None else _joined(taken_now, wide[1])
        return Situation(taken, taken_now, frozenset(wants.items())), once, each, self._by_plugins(row, own)

    def solve(self, rows: Sequence[int], retries: int) -> list[tuple[Placed, Picks]] | None:
        """Devices for all that is wanted on these nodes, together."""
        is_wide, names = len(rows) > 1 or rows[0] in self._pools_wanted, self._names
        placed = sorted(
            self.placed_on(rows, is_wide),
            key=lambda x: (_hardest_first(x.want), names[x.rows[0]], _as_text(x.tag, x.spec)),
        )
        if is_wide:
            apart = [Want(each.want.candidates.on(names[each.rows[0]]), each.want.binds) for each in placed]
            found = allocate(self._across(rows).items(apart), retries)
        else:
            taken_now = self._taken_now(names[rows[0]]) if self._is_later else None
            situation, wants = Situation(self._taken_on(rows[0], False), taken_now), tuple(x.want for x in placed)
            found = self._answers.remember(
                (situation, wants, retries), lambda: allocate(situation.items(wants), retries), 0
            )
        return None if found is None else list(zip(placed, found, strict=True))

    def _across(self, rows: Sequence[int]) -> Situation:
        """What is taken on all these nodes, under the names that `Use.on` gives."""
        taken, taken_now = dict(self._wide_taken), dict(self._taken_now(ANY_NODE))
        for row in rows:
            name = self._names[row]
            taken.update({use.on(name): count for use, count in self._taken_on(row, False)})
            taken_now.update({use.on(name): count for use, count in self._taken_now(name)})
        return Situation(frozenset(taken.items()), frozenset(taken_now.items()) if self._is_later else None)

    def specs_of(self, row: int, needs: Needs) -> list[ClaimSpec]:
        """The claims that such a pod would have on this node, in the order of `asked`."""
        shared_first = sorted(needs.wants, key=lambda each: not each.shared_as)
        return [spec for each in shared_first for spec in self._specs(each, self._names[row])]

    def taken_by_pods_on(self, row: int) -> tuple[Taken, Taken] | None:
        """What is taken on a node, in this view and now. None if its pods also want devices that are not picked yet."""
        if any(isinstance(each, Wants) for each in self.tags_on(row)):
            return None
        return self._taken_on(row, False), self._taken_now(self._names[row])

    def tags_on(self, row: int) -> Tags:
        return self._changed[row] if row in self._changed else self._by_row.get(row, _NO_TAGS)

    def placed_on(self, rows: Iterable[int], is_wide: bool) -> list[Placed]:
        """The claims that are wanted on these nodes. A shared one is there once, with all its nodes."""
        placed, seen = [], set[str]()
        for row in rows:
            tags, name = self.tags_on(row), self._names[row]
            for tag, count in tags.items():
                if not isinstance(tag, Wants):
                    continue
                if not tag.shared_as:
                    binding = max(count - tags.get(Nominated(DEVICES, tag), 0), 0) * self._is_later
                    for spec in self._specs(tag, name):
                        candidates = self._candidates(spec, name)
                        placed += [Placed(tag, spec, Want(candidates, True), (row,))] * binding
                        placed += [Placed(tag, spec, Want(candidates, False), (row,))] * (count - binding)
                elif tag.shared_as not in seen:
                    seen.add(tag.shared_as)
                    theirs = tuple(dict.fromkeys([row, *self._rows_of(tag)])) if is_wide else (row,)
                    placed.append(Placed(tag, tag.claims[0], self._shared_want(tag, row, False), theirs))
        return placed

    @cached_property
    def _is_later(self) -> bool:
        return self._taken is not None and not self._taken.is_now

    @cached_property
    def _pools_wanted(self) -> dict[int, frozenset[PoolId]]:
        """For each of `wide_rows`, the wide pools that its pods may draw on."""

        def of(row: int) -> frozenset[PoolId]:
            name, tags = self._names[row], (each for each in self.tags_on(row) if isinstance(each, Wants))
            return frozenset().union(
                *(_wide_pools(self._candidates(x, name)) for y in tags for x in self._specs(y, name))
            )

        return {row: of(row) for row in self.wide_rows}

    @cached_property
    def rivals(self) -> list[list[int]]:
        """`wide_rows` in sets that draw on no pool in common, such as those of each rack."""
        joined: list[frozenset[PoolId]] = []
        for pools in dict.fromkeys(self._pools_wanted.values()):
            joined = [x for x in joined if not x & pools] + [pools.union(*(x for x in joined if x & pools))]
        sets: dict[object, list[int]] = {}
        for row, pools in self._pools_wanted.items():
            sets.setdefault(next((each for each in joined if each & pools), row), []).append(row)
        return list(sets.values())

    def _wide_beside(self, row: int, shared: frozenset[str], pools: frozenset[PoolId]) -> tuple[Taken, Taken] | None:
        """What is taken of these wide pools, later and now, leaving aside this node's wants and these shared claims."""
        if (key := (row, shared, pools)) not in self._beside:
            sets = [rows for rows in self.rivals if any(self._pools_wanted[each] & pools for each in rows)]
            if None in (found := list(map(self._jointly, sets))):
                return None
            others = [
                x for each in found for x in each or () if row not in x[0].rows and x[0].tag.shared_as not in shared
            ]
            taken = _with(self._wide_taken, (use for _, uses in others for use in uses))
            now = _with(self._taken_now(ANY_NODE), (use for x, uses in others if x.want.binds for use in uses))
            self._beside[key] = _of_pools(taken, pools), _of_pools(now, pools)
        return self._beside[key]

    def _jointly(self, rows: list[int]) -> list[tuple[Placed, list[Use]]] | None:
        """The wide devices that the pods on these nodes would get."""

        def compute() -> list[tuple[Placed, list[Use]]] | None:
            if (found := self.solve(rows, RETRIES_FOR_ONE_POD)) is None:
                return None
            return [(x, [y.use for y in picks if y.use.is_wide and not y.option.is_admin]) for x, picks in found]

        if rows[0] not in self._solved:
            names, wide = self._names, (self._wide_taken, self._taken_now(ANY_NODE), self._is_later)
            on_each = ((x, *self.tags_on(x).items(), self._taken_on(x, False), self._taken_now(names[x])) for x in rows)
            key = self.catalog.version, self.view.nodes.version, wide, *on_each
            self._solved[rows[0]] = self._answers.remember(key, compute, 0)
        return self._solved[rows[0]]

    @cached_property
    def _wide_taken(self) -> Taken:
        if self._taken and self._taken.is_now:
            return self._taken.allocations.now.get(ANY_NODE, NOTHING)
        lasting = self._taken.allocations.lasting.get(ANY_NODE, NOTHING) if self._taken else NOTHING
        tags = [each for row in self.view.pools.get(WIDE, {}) for each in self.tags_on(row).items()]
        return _with(lasting, (use for use in self._held(tags) if use.is_wide))

    def _taken_on(self, row: int, with_wide: bool) -> Taken:
        name, known = self._names[row], self._taken
        if known and known.is_now:
            taken = self._taken_now(name)
        else:
            lasting = known.allocations.lasting.get(name, NOTHING) if known else NOTHING
            taken = _with(lasting, (use for use in self._held(self.tags_on(row).items()) if not use.is_wide))
        return _joined(taken, self._wide_taken) if with_wide else taken

    def _taken_now(self, name: str) -> Taken:
        return self._taken.allocations.now.get(name, NOTHING) if self._taken else NOTHING

    def _held(self, tags: Iterable[tuple[PooledTag, int]]) -> Iterator[Use]:
        shared = set()
        for tag, count in (*tags, *((each, 1) for each in self._joining)):
            if isinstance(tag, Holds) and tag.shared_as:
                shared.add(tag)
            elif isinstance(tag, Holds):
                yield from tag.uses * count
        yield from (use for each in shared for use in each.uses)

    def _rows_of(self, tag: Wants) -> list[int]:
        rows = (row for row in self.view.tags.get(tag, ()) if self.tags_on(row).get(tag))
        return sorted(rows, key=self._names.__getitem__)

    def _shared_want(self, tag: Wants, row: int, binds: bool) -> Want:
        """A claim whose pods are on several nodes can have only the devices that reach them all."""
        spec, rows = tag.claims[0], self._rows_of(tag) if tag.is_wide else [row]
        candidates, nominated = self._candidates(spec, self._names[row]), Nominated(DEVICES, tag)
        for other in (each for each in rows if each != row):
            options = self._candidates(spec, self._names[other]).options
            theirs = {x.use for option in options for x in option.candidates if self._could_span(x.use)}
            candidates = candidates.changed(lambda each, theirs=theirs: each if each.use in theirs else None)  # type: ignore[misc]
        has_a_bind = any(self.tags_on(each).get(tag, 0) > self.tags_on(each).get(nominated, 0) for each in rows)
        return Want(candidates, binds or (has_a_bind and self._is_later))

    def _could_span(self, use: Use) -> bool:
        found = self.catalog.find(use.result) if use.is_wide else None
        return found is not None and not found[0].devices[found[1]].binds_to_node

    def _specs(self, tag: Wants, node: str) -> Sequence[ClaimSpec]:
        if not tag.extended:
            return tag.claims
        catalog = self.catalog
        by_devices = (catalog.claim_for(r, n) or _NO_CLASS for r, n in tag.extended if not catalog.own(node, r))
        return [*tag.claims, *by_devices]

    def _candidates(self, spec: ClaimSpec, node: str) -> Candidates:
        found = self.catalog.candidates(spec)
        return found.on(node) if isinstance(found, ClaimCandidates) else _IMPOSSIBLE

    def _by_plugins(self, row: int, own: Wants | None) -> int:
        """The room by what a device plugin offers. The node's allocatable amount has its other cards in it too."""
        room = PLENTY
        for resource, amount in own.extended if own else ():
            if offered := self.catalog.own(self._names[row], resource):
                tags = self.tags_on(row).items()
                used = sum(dict(tag.extended).get(resource, 0) * n for tag, n in tags if isinstance(tag, Wants))
                room = min(room, max(offered - used, 0) // amount)
        return room


_NO_CLASS = ClaimSpec(unsupported="no class answers for it")


def _with(taken: Taken, uses: Iterable[Use]) -> Taken:
    counts = dict(taken)
    for use in uses:
        counts[use] = counts.get(use, 0) + 1
    return frozenset(counts.items())


def _joined(own: Taken, wide: Taken) -> Taken:
    return own | wide if own else wide  # which keeps its hash


def _of_pools(taken: Taken, pools: frozenset[PoolId]) -> Taken:
    return frozenset(each for each in taken if each[0].result.device[:2] in pools)


@lru_cache(maxsize=4096)
def _wide_pools(candidates: Candidates) -> frozenset[PoolId]:
    return frozenset(x.use.result.device[:2] for each in candidates.options for x in each.candidates if x.use.is_wide)


def as_usage(taken: Taken) -> Usage:
    return usage_of(use for use, count in taken for _ in range(count))


def solve(situation: Situation, further: Sequence[Want], is_one_pod: bool) -> list[tuple[Want, Picks]] | None:
    """Devices for the situation's wants and some more."""
    counts = Counter(dict(situation.wants)) + Counter(further)
    wants = [want for want in sorted(counts, key=_hardest_first) for _ in range(counts[want])]
    items = situation.items(wants)
    for want, item in dict(zip(wants, items, strict=True)).items():
        if most_times(want.candidates, item.usages, counts[want]) < counts[want]:
            return None
    found = allocate(items, RETRIES_FOR_ONE_POD if is_one_pod and not situation.wants else _RETRIES_BESIDE_OTHERS)
    return None if found is None else list(zip(wants, found, strict=True))


def _room(situation: Situation, once: tuple[Want, ...], each: tuple[Want, ...], most: int) -> int:
    def holds(pods: int) -> bool:
        return solve(situation, once + each * pods, pods == 1) is not None

    if not holds(1):
        return 0
    bounds = [most_times(item.candidates, item.usages, PLENTY) for item in situation.items(each)]
    if most == 1 or min(bounds, default=PLENTY) == PLENTY:
        return PLENTY
    low, high = 1, min(most, *bounds)
    tried = high  # the bound is usually exact
    while low < high:
        low, high = (tried, high) if holds(tried) else (low, tried - 1)
        tried = (low + high + 1) // 2
    return low


def _points(situation: Situation, wants: tuple[Want, ...]) -> int:
    before, after = solve(situation, (), False), solve(situation, wants, True)
    if before is None or after is None:
        return 0
    usage = as_usage(situation.taken)

    def passed_over(found: list[tuple[Want, Picks]]) -> int:
        return sum(rank for _, picks in found for _, rank in {(each.option.name, each.rank) for each in picks})

    def begun(found: list[tuple[Want, Picks]]) -> int:
        uses = (each.use for _, picks in found for each in picks if not each.option.is_admin)
        return len({use.card for use in uses if not in_use(usage, use)})

    return 2 * (passed_over(before) - passed_over(after)) + (begun(after) <= begun(before))


@lru_cache(maxsize=4096)
def _as_text(tag: Wants, spec: ClaimSpec) -> str:
    """It breaks ties, since the order of a node's tags depends on that of events."""
    return repr((tag.shared_as, tag, spec))


def _hardest_first(want: Want) -> tuple[object, ...]:
    """An order that depends on nothing but the claims: the least choice first, and then the largest parts."""
    return _hardness(want.candidates), not want.binds


@lru_cache(maxsize=4096)
def _hardness(candidates: Candidates) -> tuple[object, ...]:
    options = candidates.options
    spare = min((len(each.candidates) - each.count for each in options), default=0)
    part = max((each.use.part for option in options for each in option.candidates), default=0)
    return any(each.packs for each in options), not candidates.are_distinct, -part, spare, repr(candidates)
