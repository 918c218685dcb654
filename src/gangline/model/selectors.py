"""Label selectors, for nodes, pods and namespaces."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

Labels = Mapping[str, str]


class Operator(StrEnum):
    """How a requirement compares a label."""

    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GREATER = "Gt"
    LESS = "Lt"


class Requirement(Struct, frozen=True, order=True):
    """One condition on one label."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether the label may have this value; None stands for an absent label."""
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
        if value is None or len(self.values) != 1:
            return False
        number, bound = as_number(value), as_number(self.values[0])
        if number is None or bound is None:
            return False
        return number > bound if self.operator is Operator.GREATER else number < bound


# Every requirement must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]


def matches(selector: Selector, labels: Labels) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class PodSelector(Struct, frozen=True, cache_hash=True):
    """Pods with certain labels, in namespaces given by name or by label. None matches nothing."""

    labels: Selector | None
    namespaces: frozenset[str]
    namespace_labels: Selector | None = None

    def selects(self, labels: Labels, namespace: str, namespace_labels: Labels) -> bool:
        in_scope = namespace in self.namespaces or (
            self.namespace_labels is not None and matches(self.namespace_labels, namespace_labels)
        )
        return in_scope and self.labels is not None and matches(self.labels, labels)


class NodeTerm(Struct, frozen=True):
    """One term of node affinity. A term with no requirement at all matches nothing."""

    labels: Selector = ()
    names: Selector = ()


def as_number(text: str) -> int | None:
    """A label's value as `Gt` and `Lt` read it. It has no sign, and at most 63 characters."""
    if text.isascii() and text.isdigit() and len(text) <= 63 and int(text) < 2**63:
        return int(text)
    return None
