"""The search for an order of a plan's decisions in which every eviction was allowed when its turn came.

A plan does not say when each bind and nomination was decided. That matters, because those count as use: queue b, with
a quota of 4 and 4 running, is open to reclaim only once the pass has bound a fifth pod of it. Nor does a plan show
the room that the pass gave to a gang and then took away again, which counted as use in between. Nor does it show
a victim that was reprieved, once the pod that stood in its place could move to the room of a later victim.

So the search takes the preemptors as they are listed, and counts each new pod as late as it can. Only when a turn is
denied does it count more pods, or try another preemptor first, or go back on such a choice. Most plans need none of
that, and take linear time. Each preemptor's victims must be allowed in the order in which they are listed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, combinations_with_replacement, groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from gangline.model.plans import Eviction, Plan
from gangline.model.pods import GangId, Pod
from tests.oracle import FOR_NOBODY
from tests.oracle.cluster import Cluster
from tests.oracle.eviction_rights import EvictionRights, Turn, Victim
from tests.oracle.fair_shares import Shares
from tests.oracle.filters import Occupancy
from tests.oracle.gangs import Gang
from tests.oracle.holds import once_booted
from tests.oracle.nominations import as_nominated, surely_held
from tests.oracle.outcome import Outcome
from tests.oracle.queues import TOP, Usage, broken_caps, total

_MOST_CHOICES = 100  # of members for one turn, and of further pods to count in it
_MOST_DENIALS = 20_000  # then the search gives up, and the plan is refused


class _Counted(NamedTuple):
    """Pods that are taken to have been in use when a turn came, although they need not have been."""

    early: Sequence[Pod] = ()  # the plan gives them a node, and they count from now on
    fleeting: Sequence[Pod] = ()  # they lose their room afterwards
    displaced: Sequence[Pod] = ()  # they lose it to this very preemptor, whose queue they are in


class TurnOrder:
    """The search, for one plan and one table of fair shares."""

    def __init__(self, cluster: Cluster, plan: Plan, outcome: Outcome, shares: Shares) -> None:
        self._cluster, self._outcome, self._shares = cluster, outcome, shares
        self._bound = {pod.key for pod, _ in outcome.bound}
        self._node_of = {pod.key: node for pod, node in outcome.bound + outcome.nominees}
        self._crowd = Occupancy(cluster.later + outcome.bound + outcome.nominees)  # all that was ever on a node
        self._running = Occupancy(cluster.later)
        self._evictions: dict[GangId, list[Eviction]] = defaultdict(list)  # by preemptor
        self._incomplete: list[Pod] = []  # these go at a moment that the plan does not tell
        for eviction in plan.evictions:
            if eviction.reason in FOR_NOBODY:
                self._incomplete.append(eviction.pod)
            else:
                self._evictions[eviction.preemptor].append(eviction)

        # A nomination that held at the start, and whose pod ends up with a node, has counted throughout.
        # But room that is only held, and ends up elsewhere, may have been taken in between.
        moved = {each.pod.key for each in plan.placeholders if each.node != each.pod.nominated}
        held = {
            pod.key: pod
            for pod in surely_held(cluster, outcome.reservable)
            if pod.key in self._node_of
            and pod.key not in moved
            and pod.membership.gang not in self._evictions
            and as_nominated(cluster, pod) == cluster.charge(pod)
        }
        # What changes as turns are taken:
        self._usage = Usage(cluster.tree, cluster.charges([*cluster.in_use(), *held.values()]))
        self._usage.add(cluster.charges(self._incomplete), -1)
        self._to_come = {pod.key: pod for pod in outcome.new if pod.key not in held}
        self._gone = {pod.key for pod in self._incomplete}

        self._denials_left = _MOST_DENIALS
        self._furthest = -1, "no members of a preemptor can be what its victims go for"

    def denial(self) -> str | None:
        """None if there is such an order, else what stopped the one that got furthest."""
        preemptors = list(self._evictions)
        stack: list[Iterator[int]] = []
        dead_ends: set[frozenset[str]] = set()
        first = 0  # those before it have had all their victims
        while len(self._gone) < len(self._outcome.evicted):
            is_known = dead_ends and self._state() in dead_ends
            stack.append(iter(()) if is_known else self._next_turns(preemptors, first))
            while (first := next(stack[-1], None)) is None:
                dead_ends.add(self._state())
                stack.pop()
                if not stack or self._denials_left < 0:
                    return self._furthest[1]
        return None

    def _state(self) -> frozenset[str]:
        return frozenset(chain(self._gone, self._to_come))

    def _next_turns(self, preemptors: Sequence[GangId], first: int) -> Iterator[int]:
        """Takes each turn that is allowed now, yields where the unfinished preemptors begin, and takes it back."""
        while self._evictions[preemptors[first]][-1].pod.key in self._gone:
            first += 1
        for index in range(first, len(preemptors)):
            for turn in self._turns_of(self._cluster.gangs[preemptors[index]]):
                for counted in self._pods_to_count(turn):
                    if self._denials_left < 0:
                        return
                    if self._is_allowed(turn, counted):
                        self._take(turn, counted.early)
                        yield first
                        self._take_back(turn, counted.early)
                        if not counted.early:  # then counting any early could only leave later turns less choice
                            break

    def _is_allowed(self, turn: Turn, counted: _Counted) -> bool:
        before = self._usage.changed(more=self._cluster.charges(chain(*counted)))
        victims = [*(Victim([pod]) for pod in counted.displaced), *turn.victims]
        rights = EvictionRights(self._cluster, self._shares, before, turn._replace(victims=victims))
        if denial := next(chain(rights.denials(), self._needless(turn, turn.victims, before)), None):
            self._denials_left -= 1
            self._furthest = max(self._furthest, (len(self._gone), denial), key=lambda pair: pair[0])
        return not denial

    def _take(self, turn: Turn, early: Sequence[Pod]) -> None:
        self._usage.add(self._cluster.charges([*early, *turn.members]))
        self._usage.add(self._cluster.charges(turn.evicted), -1)
        self._gone.update(pod.key for pod in turn.evicted)
        for pod in [*early, *turn.members]:
            del self._to_come[pod.key]

    def _take_back(self, turn: Turn, early: Sequence[Pod]) -> None:
        self._usage.add(self._cluster.charges([*early, *turn.members]), -1)
        self._usage.add(self._cluster.charges(turn.evicted))
        self._gone.difference_update(pod.key for pod in turn.evicted)
        self._to_come.update((pod.key, pod) for pod in [*early, *turn.members])

    def _turns_of(self, gang: Gang) -> Iterator[Turn]:
        """What its next turn could be. A minimum takes all its victims in one. Each elastic pod has its own."""
        evictions = [eviction for eviction in self._evictions[gang.id] if eviction.pod.key not in self._gone]
        if not evictions:
            return
        nominees = [pod for pod in gang.waiting if pod.key in self._to_come and pod.key not in self._bound]
        present = [pod for pod in gang.running if pod.key not in self._outcome.evicted]
        present += [pod for pod in gang.waiting if pod.key in self._bound]
        if gang.has_minimum(present):
            kinds = {
                tuple((self._node_of[pod.key].name, pod.spec, pod.created) for pod in unit): unit
                for unit in gang.units(nominees)
            }
            for kind in sorted(kinds, key=lambda kind: kind[0][0] != evictions[0].pod.node):
                yield from self._elastic_turns(gang, kinds[kind], evictions)
        elif victims := self._as_victims(evictions):
            yield from (Turn(gang, members, victims) for members in _minimums(gang, present, nominees))

    def _elastic_turns(self, gang: Gang, unit: Sequence[Pod], evictions: Sequence[Eviction]) -> Iterator[Turn]:
        """With as many of these victims as the pod or subgroup could need, and then with fewer."""
        turns = []
        for count in range(1, len(evictions) + 1):
            if victims := self._as_victims(evictions[:count]):
                turn = Turn(gang, unit, victims, is_elastic=True)
                if turns and any(self._needless(turn, victims[-1:], self._usage)):
                    break
                turns.append(turn)
        return reversed(turns)

    def _as_victims(self, evictions: Sequence[Eviction]) -> list[Victim]:
        """Nothing, if evicting these now would leave a gang running below its minimum."""
        going, victims = {eviction.pod.key for eviction in evictions}, []
        breaking = {eviction.pod.key for eviction in evictions if eviction.breaks_budget}
        for (key, reason, right), run in groupby(evictions, lambda e: (e.pod.membership.gang, e.reason, e.right)):
            gang, pods = self._cluster.gangs[key], [eviction.pod for eviction in run]
            lost = {pod.key for pod in gang.running if pod.key in going or pod.key in self._gone}
            if len(lost) == len(gang.running) and gang.facts.finished is None:
                units = [pods]
            elif gang.can_lose(lost, self._bound):
                units = gang.units(pods)
            else:
                return []
            victims += [
                Victim(unit, reason == "Overran", right, any(pod.key in breaking for pod in unit)) for unit in units
            ]
        return victims

    def _pods_to_count(self, turn: Turn) -> Iterator[_Counted]:
        """First none. Then more and more of those that could give the preemptor its right, and then any few.

        One step is exactly those that the plan gives a node, since all of them may well have come first.
        """
        yield _Counted()
        pool = list(self._helpful(turn))
        sizes = {min(2**power, len(pool)) for power in range(len(pool).bit_length() + 1)}
        sizes.add(sum(role == "early" for role, _ in pool))
        doublings = (pool[:size] for size in sorted(sizes) if size)
        few = (some for size in range(1, len(pool)) for some in _unlike_combinations(self._cluster, pool, size))
        for chosen in islice(chain(doublings, few), _MOST_CHOICES):
            counted = _Counted(*([pod for role, pod in chosen if role == field] for field in _Counted._fields))
            if len({pod.key for _, pod in chosen}) == len(chosen) and self._had_room_for(chain(*counted)):
                yield counted
        yield from self._before_reprieves(turn, [pod for role, pod in pool if role == "early"])

    def _before_reprieves(self, turn: Turn, early: Sequence[Pod]) -> Iterator[_Counted]:
        """With the nominees in the room of this turn's victims that could have had victims of their own until then.

        Those victims are in use again, and the right must hold with them. But the cluster never had to hold both.
        """
        cluster, freed = self._cluster, {pod.node for pod in turn.evicted}
        inside = [pod for pod in early if self._node_of[pod.key].name in freed and pod.key not in self._bound]
        theirs = {pod.key: could for pod in inside if (could := self._could_have_evicted(pod))}
        moved, others = [pod for pod in inside if pod.key in theirs], [pod for pod in early if pod not in inside]
        reprieved = {pod.key: pod for pod in chain(*theirs.values())}.values()
        room = total(cluster.charges(moved)) & total(cluster.charges(reprieved))
        if moved and self._had_room_for(chain(others, moved), room):
            yield _Counted([*others, *moved])

    def _could_have_evicted(self, pod: Pod) -> list[Pod]:
        """The pods that stay and that it outranks, or that borrow while its own queue is within its quota."""
        cluster, tree, preemptor = self._cluster, self._cluster.tree, self._cluster.gang_of(pod)
        leaf, with_it = tree.leaf(preemptor.queue), self._usage.changed(more=cluster.charges([pod]))

        def borrows(name: str) -> bool:
            return any(with_it.of(name, r) > tree.quota(name, r) for r in tree.governed(name))

        def is_open(gang: Gang) -> bool:
            other = tree.leaf(gang.queue)
            return gang.priority < preemptor.priority if other == leaf else borrows(other) and not borrows(leaf)

        gangs = (gang for gang in cluster.gangs.values() if not gang.protection and is_open(gang))
        return [each for gang in gangs for each in gang.running if each.key not in self._outcome.evicted]

    def _helpful(self, turn: Turn) -> Iterator[tuple[str, Pod]]:
        """The pods that would raise the use of a victim's queue or the preemptor's, each with its `_Counted` field."""
        cluster, tree, preemptor = self._cluster, self._cluster.tree, turn.preemptor
        leaf = tree.leaf(preemptor.queue)
        leaves = {cluster.charge(victim.pods[0]).leaf for victim in turn.victims}
        branches = {tree.branches(leaf, other)[1] for other in leaves - {leaf}}

        def is_in_a_victims_branch(gang: Gang) -> bool:
            return not branches.isdisjoint(tree.paths[tree.leaf(gang.queue)])

        yield from (("early", pod) for pod in self._to_come.values() if is_in_a_victims_branch(cluster.gang_of(pod)))
        yield from (("fleeting", pod) for pod in self._incomplete if is_in_a_victims_branch(cluster.gang_of(pod)))
        for gang in cluster.gangs.values():
            is_outranked = leaf in leaves and tree.leaf(gang.queue) == leaf and gang.priority < preemptor.priority
            if gang.waiting and (is_outranked or is_in_a_victims_branch(gang)) and cluster.is_admitted(gang):
                role = "displaced" if is_outranked else "fleeting"
                yield from ((role, each) for pod in gang.waiting for each in self._as_it_could_have_been(gang, pod))

    def _as_it_could_have_been(self, gang: Gang, pod: Pod) -> Iterable[Pod]:
        """This waiting pod, unless it is counted already, on a node for each charge that it could have had by now."""
        by_charge = {}
        if pod.key in self._node_of and pod.key not in self._to_come:
            return ()
        can_start = not pod.gates and not pod.blocker and not gang.missing(gang.running + gang.placeable, True)
        for node in (*self._cluster.nodes.values(), *once_booted(self._cluster).values()):
            if can_start or node.name == pod.nominated:
                placed = [each for each in self._running.around(pod, node) if each[0].key not in self._gone]
                if set(self._cluster.filters.broken(pod, node, placed, False)) <= {"affinity", "spread"}:
                    by_charge[self._cluster.charge(pod, node)] = replace(pod, node=node.name)
                    if not self._cluster.gpus.depend_on_the_node:
                        break
        return by_charge.values()

    def _had_room_for(self, pods: Iterator[Pod], away: Counter[str] | None = None) -> bool:
        """Whether the cluster as a whole could hold these beside what is in use, less what was `away` then."""
        tree = self._cluster.tree
        return all(
            amount + sum(self._usage.of(name, r) for name in tree.children[TOP]) <= self._outcome.reservable[r]
            for r, amount in (total(self._cluster.charges(pods)) - (away or Counter())).items()
        )

    def _needless(self, turn: Turn, victims: Sequence[Victim], before: Usage) -> Iterator[str]:
        """Those of the victims that the turn's own members could have done without, however full the nodes were.

        Without this, one member with a right could answer for the victims of others that have none.
        """
        cluster, outcome = self._cluster, self._outcome
        going, own = {pod.key for pod in turn.evicted}, {pod.key for pod in turn.members}
        members = Counter(cluster.charges(turn.members))
        after = before.changed(members, cluster.charges(turn.evicted))
        on_node = defaultdict(list)
        for pod in turn.members:
            on_node[self._node_of[pod.key].name].append(pod)

        def is_there(pod: Pod) -> bool:
            # Elastic pods may have had their turns before this one, but not before their minimum's.
            if pod.membership.gang == turn.preemptor.id and pod.key in self._to_come and not turn.is_elastic:
                return pod.key in own or pod.key in self._bound
            return pod.key not in going and (pod.key not in self._gone or pod in self._incomplete)

        def blocks(victim: Victim, member: Pod) -> bool:
            node = self._node_of[member.key]
            placed = [each for each in self._crowd.around(member, node) if is_there(each[0])]
            return bool(cluster.filters.broken(member, node, placed + outcome.on_their_nodes(victim.pods), False))

        def is_needed(victim: Victim) -> bool:
            return (
                any(blocks(victim, member) for name in {pod.node for pod in victim.pods} for member in on_node[name])
                or any(broken_caps(after.changed(more=cluster.charges(victim.pods)), members, outcome.reservable))
                or outcome.breaks_a_cap(victim.pods)
                or outcome.upsets_a_spread(victim.pods)
                or any(blocks(victim, member) for member in turn.members)
            )

        for victim in victims:
            if not is_needed(victim):
                yield f"{victim.pods[0].key} is not in the way of what gang {turn.preemptor.id} evicts it for"


def _minimums(gang: Gang, present: Sequence[Pod], nominees: Sequence[Pod]) -> Iterator[list[Pod]]:
    """The ways in which the nominees could make up the gang's minimum, with none to spare."""
    units = gang.units(sorted(nominees, key=lambda pod: (not pod.is_placeholder, len(pod.name), pod.name)))
    essential = [unit for unit in units if any(pod.membership.is_essential for pod in unit)]
    others, required = [unit for unit in units if unit not in essential], list(chain(*essential))
    fewest = gang.missing([*present, *required], with_placeholders=True) // max(map(len, others), default=1)
    for count in range(fewest, len(others) + 1):
        ways = ([*required, *chain(*some)] for some in islice(combinations(others, count), _MOST_CHOICES))
        if found := [members for members in ways if gang.has_minimum([*present, *members])]:
            yield from found
            return


def _unlike_combinations(cluster: Cluster, pool: Sequence[tuple[str, Pod]], size: int) -> Iterator[list]:
    """The ways to choose so many from the pool, taking pods of one role and charge for the same."""
    kinds = defaultdict(list)
    for role, pod in pool:
        kinds[role, cluster.charge(pod)].append((role, pod))
    for chosen in islice(combinations_with_replacement(kinds, size), _MOST_CHOICES):
        yield [each for kind, count in Counter(chosen).items() for each in kinds[kind][:count]]
