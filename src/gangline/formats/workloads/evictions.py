"""How a row's pods are evicted at no cost to their job: its `eviction` field in the table of workloads.

A pod is *detached* just before its delete, so that its controller does not count its exit. And when a whole job goes,
its owner is *suspended* until the pods have gone, or its operator is told to *restart* it.
"""

from collections.abc import Collection, Container
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gangline.formats.errors import InputError
from gangline.formats.workloads.expressions import compile_expression

_Key = Annotated[str, Meta(pattern=r"^([a-z0-9][a-z0-9.-]{0,252}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
_Field = Annotated[str, Meta(pattern=r"^spec(\.[A-Za-z][A-Za-z0-9]{0,62}){1,8}$")]


class _Entry(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True, frozen=True, omit_defaults=True):
    """The base of these entries."""


class _OwnerStep(_Entry, kw_only=True, frozen=True):
    """The base of what is done to an owner."""

    kinds: tuple[str, ...] = ()  # none: all the row's
    when: str = "True"  # an expression, asked of the owner

    def covers(self, kind: str) -> bool:
        return not self.kinds or kind in self.kinds

    def check(self, name: str, kinds: Container[str]) -> None:
        compile_expression(self.when)
        if kind := next((kind for kind in self.kinds if kind not in kinds), None):
            raise InputError(f"eviction.{name}.kinds has {kind[:80]}, which is not among the row's kinds")


class SuspendRow(_OwnerStep, kw_only=True, frozen=True):
    """How an owner is suspended."""

    fields: Annotated[tuple[_Field, ...], Meta(min_length=1)]  # each is set to true; the first one suspends


class RestartRow(_OwnerStep, kw_only=True, frozen=True):
    """How an operator is told to run a job again, without counting a failure."""

    status: Annotated[dict[str, Any], Meta(min_length=1)]  # a merge patch


class EvictionRow(_Entry, kw_only=True, frozen=True):
    """What is done to a pod and its owner before the pod is deleted, and how it is deleted."""

    remove_labels: tuple[_Key, ...] = ()
    remove_finalizers: tuple[_Key, ...] = ()
    add_annotations: dict[_Key, str] = {}
    propagation_policy: Literal["Background", "Foreground"] | None = None
    suspend: SuspendRow | None = None
    restart: RestartRow | None = None

    def check(self, gang_labels: Container[str], kinds: Collection[str]) -> None:
        """Checks it against its row, which finds a pod's gang by these labels and has these kinds."""
        if label := next((key for key in self.remove_labels if key in gang_labels), None):
            raise InputError(f"eviction.removeLabels has {label}, without which a pod would leave its gang")
        steps = {name: step for name, step in (("suspend", self.suspend), ("restart", self.restart)) if step}
        for name, step in steps.items():
            step.check(name, kinds)
        if kind := next((kind for kind in kinds if sum(step.covers(kind) for step in steps.values()) > 1), None):
            raise InputError(f"eviction has both suspend and restart for {kind[:80]}; give each its own kinds")
