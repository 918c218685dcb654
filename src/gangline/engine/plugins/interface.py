"""What a plugin is: a filter or a scorer, and perhaps a store behind it.

A plugin *signs* a pod: it reduces it to the frozen value that it needs, which is an instance of the plugin's class.
From then on only that value is asked, so work that is cached under it cannot miss anything that the plugin reads.

A filter's result says how many more such pods each node, or each topology domain, can take.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from msgspec import Struct

from gangline.engine.tables.arrays import PLENTY, Ints, Mask, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.summands import PodsMatching
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import PooledTag, Tag, View
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Prebind
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod
from gangline.model.reasons import BlockedClaim, Cause, CauseKind

Fact = TypeVar("Fact")
Term = TypeVar("Term", bound=SelectorTerm)


class Subject(Struct, frozen=True):
    """All that a plugin may know of a pod when it signs it."""

    spec: PodSpec
    selected_by: frozenset[SelectorTerm]
    terminating: bool
    facts: tuple[Hashable, ...]  # one from each store that has something to say of it

    def selected_by_any(self, kind: type[Term]) -> frozenset[Term]:
        """The terms of this type that select the pod."""
        return frozenset([term for term in self.selected_by if isinstance(term, kind)])

    def fact(self, kind: type[Fact]) -> Fact | None:
        """The fact of this type, if a store has given one."""
        for fact in self.facts:
            if isinstance(fact, kind):
                return fact
        return None


class Slot(PooledTag, frozen=True):
    """A tag for some of a node's limited places, such as for volumes.

    The pods there that give the same name take one between them.
    """

    name: str
    count: int = 1

    def taken_by(self, pods: int) -> int:
        """How many places so many pods with this tag take on one node."""
        return 1 if self.name else self.count * pods


class CountingTerm(Struct, frozen=True, cache_hash=True):
    """A term of affinity or spread, which some pods count for. Each plugin has its own subclass."""

    pods: PodsMatching

    def awaited(self) -> list["Awaited"]:
        """The tags of a nominee that depends on how those pods are placed. Any one of them counts such nominees."""
        return [Awaited(summand, self) for summand, sign in self.pods.signs if sign > 0]


class Awaited(PooledTag, frozen=True):
    """A tag of a nominee with this term. Its pool is one of the term's summands, by which a selected pod finds it."""

    term: CountingTerm


def awaited_of(view: View, selected_by: frozenset[SelectorTerm]) -> list[Awaited]:
    """A tag for each term of a nominee's that selects a pod with these summands."""
    pooled = (tag for summand in selected_by for tags in view.pools.get(summand, {}).values() for tag in tags)
    by_term = {tag.term: tag for tag in pooled if isinstance(tag, Awaited)}
    return [tag for term, tag in by_term.items() if term.pods.includes(selected_by)]


@dataclass(slots=True)
class BlockingPods:
    """The pods whose going would open a closed node: those in its domain that have left any of these tags."""

    tags: frozenset[Tag]
    domains: Ints | None = None  # None: the node is its own domain
    excess: Ints | None = None  # by domain, how many must go; None: all of them
    pool: Hashable = None  # then it is the pods with any tag of this pool but `tags`; `Slot`s count as places
    weights: Mapping[Tag, int] | None = None  # then it is the pods whose tags' weights add up to more than 0
    # Then no count of the pool's tags tells, and this does: whether a row would open without pods, by row and tags.
    opens: Callable[[int, Iterable[tuple[int, frozenset[Tag]]]], bool] | None = None

    def weight_of(self, tag: Tag) -> int:
        """What one of `tags` counts for."""
        return 1 if self.weights is None else self.weights[tag]

    def times(self, tags: frozenset[Tag]) -> int:
        """How many times over a pod with these tags is one of them. It does not cover a pool."""
        return sum(map(self.weight_of, self.tags & tags))


@dataclass(slots=True)
class FilterResult:
    """How many more pods of one shape each node takes, as far as one cause goes."""

    cause: Cause
    room: Ints
    # Shapes whose results have the same name are bound by it together.
    name: Hashable = None
    # Together they get one place on each node that it limits.
    exclusive: bool = False
    # These pods can open nodes that are closed now.
    eased_by: PodsMatching | None = None
    # It holds for the next pod only; the filter must be asked again after that one.
    first_pod_only: bool = False
    # Each node's domain, where the pods must join certain others: with `first_pod_only`, the first of their own.
    joins: Ints | None = None
    # None if no eviction would help.
    blocking: BlockingPods | None = None
    # Where `room` does not show it: what must be equal on two nodes for the filter to go on treating them alike.
    traits: Ints | None = None
    # For a guard: the topology keys of the nominee's term.
    guarded_keys: tuple[str, ...] = ()

    # A bound may trust a result only as far as these say.

    @property
    def can_be_eased(self) -> bool:
        """Whether placing other pods could open nodes that it closes."""
        return self.eased_by is not None

    def is_eased_by(self, tags: frozenset[Tag]) -> bool:
        """Whether placing a pod with these tags could."""
        return self.eased_by is not None and self.eased_by.includes(tags)

    @property
    def holds_for_every_pod(self) -> bool:
        """Whether it limits all further pods of the shape, and not only the next."""
        return not self.first_pod_only or self.joins is not None

    @property
    def needs_placed_pods(self) -> bool:
        """Whether it is an affinity for pods that are on nodes already, and so says nothing of an empty cluster."""
        return self.joins is not None and not self.first_pod_only

    @property
    def only_tightens(self) -> bool:
        """Whether the nodes that it closes stay closed, whatever pods are placed."""
        is_plain = self.eased_by is None and self.joins is None and not self.first_pod_only
        return is_plain or self.cause.kind is CauseKind.TOPOLOGY


@dataclass(slots=True, kw_only=True)
class DomainResult(FilterResult):
    """A result that each pod placed changes for its whole domain. Domain 0, the nodes outside all, is exempt."""

    domains: Ints
    counts: Ints  # by domain

    def open(self) -> Mask:
        """Whether each domain takes one more pod."""
        raise NotImplementedError

    def ceilings(self, capacity: Ints) -> Ints:
        """The most pods that each domain can ever take, if its nodes have room for `capacity`."""
        raise NotImplementedError


@dataclass(slots=True, kw_only=True)
class DomainCapacity(DomainResult):
    """A result by which each domain takes a fixed number of further pods."""

    left: Ints  # by domain

    @classmethod
    def of(cls, cause: Cause, domains: Ints, left: Ints, name: Hashable, blocking: BlockingPods) -> Self:
        left[0] = PLENTY
        counts = np.zeros(len(left), np.int64)
        return cls(cause, left[domains], name=name, blocking=blocking, domains=domains, counts=counts, left=left)

    def open(self) -> Mask:
        return self.counts < self.left

    def ceilings(self, capacity: Ints) -> Ints:
        ceilings: Ints = np.minimum(capacity, self.left - self.counts)
        ceilings[0] = capacity[0]
        return ceilings


@dataclass(slots=True)
class DomainScore:
    """Points that a node gains, or loses, for each selected pod in its domain."""

    points: int
    domains: Ints
    counts: Ints  # by domain
    own: bool  # the shape's own pods are among those selected


class Plugin(Struct, frozen=True, cache_hash=True):
    """What one filter or scorer has made of a pod. Pods for which all these values are equal have one shape."""

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> Iterable[SelectorTerm]:
        """The terms of this pod by which the plugin selects other pods."""
        return ()

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        """The plugin's value for this pod, or None if it has nothing to do with the pod."""
        raise NotImplementedError

    def tags(self) -> Iterable[Tag]:
        """What such a pod leaves on its node, for other pods' plugins to find."""
        return ()

    def nominee_tags(self) -> Iterable[Tag]:
        """The further tags that such a pod leaves as long as it is only nominated."""
        return ()


class NodeFilter(Plugin, frozen=True):
    """A hard constraint that reads nodes alone. Its answer is kept until a node changes."""

    def refusals(self, nodes: NodeTable) -> Iterable[tuple[Cause, Mask]]:
        """The nodes that it rules out, by cause."""
        raise NotImplementedError

    def allowed(self, nodes: NodeTable) -> Mask:
        """The nodes that it does not rule out. Do not write to it."""
        allowed = nodes.present
        for _, refused in self.refusals(nodes):
            allowed = allowed & ~refused
        return allowed


class PodFilter(Plugin, frozen=True):
    """A hard constraint that depends on the pods already placed."""

    def results(self, view: View) -> Iterable[FilterResult]:
        """How many more such pods each node takes in this view. A node must pass every result."""
        raise NotImplementedError

    def guards(self, view: View) -> Iterable[FilterResult]:
        """The results that keep such a pod from spoiling a nomination. A symmetric filter's usual results do that."""
        return self.results(view)

    def guards_on(self, view: View, row: int) -> Iterable[FilterResult]:
        """As `guards`, for a caller that reads only this node's room."""
        return self.guards(view)

    def competes(self, members: View) -> Mask | None:
        """The nodes where such a pod could take what these members need, though no request or guard shows it."""
        return None

    def itemised(self, view: View) -> Iterable[FilterResult]:
        """The same as `results`, but with one for each cause where those merge several for speed."""
        return self.results(view)

    def without(self, causes: frozenset[Cause]) -> Self:
        """The filter as it would be if these causes were cured, where that does more than drop their results."""
        return self

    def topology_keys(self) -> Iterable[str]:
        """The node labels by which its results tell domains apart, but for the guards."""
        return ()

    def relies_on(self) -> Iterable[Tag]:
        """The tags of other pods whose placing can open nodes to such a pod."""
        return ()


class Scorer(Plugin, frozen=True):
    """A preference of the pod's own. A node with more points wins, however it packs."""

    def points(self, nodes: NodeTable) -> Ints | None:
        """The points that depend on nodes alone, if any. They are kept until a node changes."""
        return None

    def domain_scores(self, view: View) -> Iterable[DomainScore]:
        """The points that depend on where other pods are."""
        return ()


class ClusterTables(NamedTuple):
    """The parts of the cluster state that a store may read. They are the same objects for as long as it lives."""

    nodes: NodeTable
    now: View
    later: View
    residents: Mapping[int, Mapping[str, Pod]]  # the pods on each node row
    nominees: Mapping[str, Pod]


class StoreChanges(NamedTuple):
    """What has changed in a store since its last refresh."""

    pods: Iterable[str]  # those whose facts may differ, to be signed again
    freed: Iterable[int]  # the rows where something that no pod held has come free
    offer: bool  # whether what nodes offer has changed, in a way that could matter to some pod


class PlacedPod(NamedTuple):
    """A pod that a pass has put on a node."""

    key: str
    row: int
    binds: bool  # else it is only nominated


class Store(ABC):
    """The long-lived state of a plugin that reads objects other than pods and nodes, such as volumes.

    Its filters never see it. They get what concerns one pod as a fact in its `Subject`, and what concerns the nodes
    from `NodeTable.offer`, so that their cached answers still cannot miss an input.
    """

    kinds: ClassVar[tuple[type, ...]]  # the types of object that it takes

    @abstractmethod
    def __init__(self, tables: ClusterTables) -> None: ...

    @abstractmethod
    def set_object(self, old: Any, new: Any) -> None:
        """Replaces one value of an object of its `kinds` by another. Either may be None."""

    @abstractmethod
    def set_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        """Replaces a pod that is on a node or may be put on one. Every pod comes by, so leave the work to `refresh`."""

    @abstractmethod
    def refresh(self) -> StoreChanges:
        """Works out what the changes since the last call come to. The methods below answer as of this call."""

    @abstractmethod
    def facts_of(self, key: str) -> Hashable | None:
        """What its filters may know of a pod, or None. Like pods must get equal values, or they cannot be batched."""

    def facts_of_a_replacement(self, key: str) -> tuple[Hashable, ...] | None:
        """The fact, if any, of a pod that would be made in place of this running one. None if that cannot be told."""
        return () if self.facts_of(key) is None else None

    @abstractmethod
    def why_blocked(self, key: str) -> BlockedClaim | None:
        """The claim that keeps a pod off every node. Facts leave its name out, but a message needs it."""

    @abstractmethod
    def choose(self, placed: Sequence[PlacedPod]) -> Iterable[Prebind]:
        """What must be written before these pods bind. It is asked once, when the pass has placed them all."""

    @abstractmethod
    def objects_after(self, prebind: Prebind) -> Iterable[ClusterObject]:
        """The objects that carrying out a choice changes, as they are then. Nothing, for another store's choice."""


def closed(cause: Cause, refused: Mask, blocking: BlockingPods | None = None) -> FilterResult:
    """A result that rules out these nodes, and sets no bound on the others."""
    return FilterResult(cause, room_where(~refused), blocking=blocking)
