"""What a gang lacks of its minimum, and which of its waiting members must make that up.

Searches know only how many members of each role they must place. So a member that cannot stand in for the others of
its role is counted under one of its own: an essential one, and one whose subgroup is, or is not, in the minimum.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.gangs.members import without_growth
from gangline.model.gangs import Minimum, SubgroupChoice
from gangline.model.pods import Pod
from gangline.model.reasons import WaitingForMembers

_MAX_CHOICES = 16  # each costs a search in every pass while the gang waits


class Need(NamedTuple):
    """What it takes for a gang to be whole."""

    missing: Minimum
    shortage: WaitingForMembers | None  # set if the waiting members cannot make that up, even in an empty cluster
    counted_as: dict[str, str]  # as in `Gang`
    unready: dict[str, WaitingForMembers]  # by pod, for those whose subgroup lacks members
    choices: tuple[SubgroupChoice, ...] = ()  # as in `Gang`


def minimum_of(counted: list[Pod], this_run: list[Pod]) -> Minimum | None:
    """The gang's minimum, or None if no member gives one.

    Where members disagree, the largest figure holds. A role keeps its minimum while its pods are replaced.
    """
    totals = {pod.membership.minimum for pod in counted}
    if len(totals) > 1:
        totals = {pod.membership.minimum for pod in without_growth(counted) if pod.membership.minimum} or totals
    roles = dict(counted[0].membership.roles)
    if any(pod.membership.role_minimum for pod in this_run):
        for membership in (pod.membership for pod in without_growth(this_run) if pod.membership.role_minimum):
            roles[membership.role] = max(roles.get(membership.role, 0), membership.role_minimum)
    total = max(each or 0 for each in totals)
    return Minimum(total, tuple(sorted(roles.items()))) if total else None


def missing_from(minimum: Minimum, present: Sequence[Pod]) -> Minimum:
    """How many more members, in all and of each role, the minimum needs beside those present."""
    roles: tuple[tuple[str, int], ...] = ()
    if minimum.roles:
        have = Counter(pod.membership.role for pod in present)
        roles = tuple((role, count - have[role]) for role, count in minimum.roles if count > have[role])
    return Minimum(max(minimum.total - len(present), sum(count for _, count in roles)), roles)


def need_of(minimum: Minimum, essentials: int, started: list[Pod], waiting: list[Pod]) -> Need:
    """What a gang with so many essential members needs, beside those that have started, of these waiting ones."""
    if not essentials and not any(pod.membership.is_essential or pod.membership.subgroup for pod in started + waiting):
        return Need(missing_from(minimum, started), _shortage(minimum, started + waiting), {}, {})
    subgroups = _Subgroups(started, waiting)
    choices = subgroups.choices(minimum, [pod for pod in started + waiting if subgroups.is_single(pod)])
    first, *others = (
        _need_with(chosen, subgroups, minimum, essentials, started, waiting) for chosen in islice(choices, _MAX_CHOICES)
    )
    usable = [SubgroupChoice(each.missing, each.counted_as) for each in (first, *others) if not each.shortage]
    return first._replace(choices=tuple(usable)) if len(usable) > 1 and not first.shortage else first


def _need_with(
    chosen: set[str], subgroups: "_Subgroups", minimum: Minimum, essentials: int, started: list[Pod], waiting: list[Pod]
) -> Need:
    """What the gang needs if these subgroups are in its minimum."""
    single = [pod for pod in waiting if subgroups.is_single(pod)]
    counted = [pod for pod in started if subgroups.is_single(pod)]
    counted += (pod for name in chosen for pod in subgroups.started[name])
    required = [pod for pod in single if pod.membership.is_essential]
    required += (pod for name in chosen for pod in subgroups.waiting[name])
    others = [pod for pod in single if not pod.membership.is_essential]

    rest = missing_from(minimum, counted + required)
    absent = essentials - sum(pod.membership.is_essential for pod in started + required)
    shortage = _shortage(minimum, counted + required + others)
    if absent > 0 and not shortage:
        shortage = WaitingForMembers(essentials - absent, essentials, essential=True)
    if shortage:
        return Need(Minimum(len(required) + max(rest.total, absent), rest.roles), shortage, {}, subgroups.unready)

    elastic = [pod for name in subgroups.complete if name not in chosen for pod in subgroups.waiting[name]]
    if not elastic and len(others) == rest.total:  # every one of them is needed
        return Need(
            Minimum(len(required) + rest.total, missing_from(minimum, started).roles), None, {}, subgroups.unready
        )
    supply, roles = Counter(pod.membership.role for pod in others), Counter(dict(rest.roles))
    if elastic:  # or a part of an elastic subgroup could make up the total
        for role in supply:
            roles[role] += min(supply[role] - roles[role], rest.total - roles.total())
    counted_as = {pod.key: f"{pod.membership.role} (elastic)".strip() for pod in elastic}
    counted_as |= {p.key: f"{p.membership.role} (required)".strip() for p in required if p.membership.role in supply}
    roles.update(counted_as.get(pod.key, pod.membership.role) for pod in required)
    missing = Minimum(len(required) + rest.total, tuple(sorted((+roles).items())))
    return Need(missing, None, counted_as, subgroups.unready)


def _shortage(minimum: Minimum, present: list[Pod]) -> WaitingForMembers | None:
    lacking = missing_from(minimum, present)
    if not lacking.total:
        return None
    if len(present) < minimum.total:
        return WaitingForMembers(len(present), minimum.total)
    role, short = lacking.roles[0]
    wanted = dict(minimum.roles)[role]
    return WaitingForMembers(wanted - short, wanted, role=role)


class _Subgroups:
    """A gang's subgroups that have not started whole. Their members count only once they have."""

    def __init__(self, started: list[Pod], waiting: list[Pod]) -> None:
        sizes = {pod.membership.subgroup: pod.membership.subgroup_size for pod in waiting + started}
        have = Counter(pod.membership.subgroup for pod in started)
        names = [name for name, size in sizes.items() if name and have[name] < size]
        self.started: dict[str, list[Pod]] = {name: [] for name in names}
        self.waiting: dict[str, list[Pod]] = {name: [] for name in names}
        for pods, table in ((started, self.started), (waiting, self.waiting)):
            for pod in pods:
                if pod.membership.subgroup in table:
                    table[pod.membership.subgroup].append(pod)
        present = {name: have[name] + len(self.waiting[name]) for name in names}
        self.complete = sorted((name for name in names if present[name] >= sizes[name]), key=self._preference)
        self.unready = {
            pod.key: WaitingForMembers(present[name], sizes[name], subgroup=name)
            for name in names
            if present[name] < sizes[name]
            for pod in self.waiting[name]
        }

    def is_single(self, pod: Pod) -> bool:
        """Whether a member counts on its own."""
        return pod.membership.subgroup not in self.started

    def choices(self, minimum: Minimum, single: list[Pod]) -> Iterator[set[str]]:
        """Each unlike set of subgroups that the minimum could take, the preferred one first.

        Further ones come from putting off a subgroup that an earlier one took, and the like ones that it did not.
        """
        kinds, seen = {name: self._kind(name) for name in self.complete}, set[Hashable]()
        put_off = [frozenset[str]()]
        for last in put_off:
            chosen = self._choose(minimum, single, sorted(self.complete, key=last.__contains__))
            if (taken := frozenset(Counter(kinds[name] for name in chosen).items())) not in seen:
                seen.add(taken)
                yield chosen
                last_taken = {kinds[name]: name for name in self.complete if name in chosen}
                put_off += (
                    last | {name, *(each for each in kinds.keys() - chosen if kinds[each] == kind)}
                    for kind, name in last_taken.items()
                )

    def _kind(self, name: str) -> Hashable:
        """What subgroups share if one fits wherever another does. Each has its own topology constraint, but alike."""
        members = (
            (replace(pod.spec, topology_constraints=()), pod.membership.role, pod.mounts) for pod in self.waiting[name]
        )
        return len(self.started[name]), frozenset(Counter(members).items())

    def _choose(self, minimum: Minimum, single: list[Pod], names: list[str]) -> set[str]:
        """The first subgroups that the minimum needs beside these pods: for an essential one, a role, or the total."""
        have, wanted, chosen = Counter(pod.membership.role for pod in single), dict(minimum.roles), set[str]()
        for is_for_total in (False, True):
            for name in names:
                members = [pod.membership for pod in self.started[name] + self.waiting[name]]
                is_needed = any(each.is_essential or have[each.role] < wanted.get(each.role, 0) for each in members)
                if name not in chosen and (have.total() < minimum.total if is_for_total else is_needed):
                    chosen.add(name)
                    have.update(each.role for each in members)
        return chosen

    def _preference(self, name: str) -> tuple[object, ...]:
        """First those that are nearest to running, and then those of the smallest pods."""
        waiting = self.waiting[name]
        is_real, is_nominated = not any(p.is_placeholder for p in waiting), any(p.nominated for p in waiting)
        return -len(self.started[name]), not is_real, not is_nominated, max(pod.spec.requests for pod in waiting)
