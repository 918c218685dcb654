"""The rows of the table of workloads: the built-in ones, after any that the settings add."""

from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files
from typing import Annotated

import msgspec
import yaml
from msgspec import Meta, Struct

from gangline.formats.kubernetes import wire
from gangline.formats.selectors import parse_selector
from gangline.formats.workloads.evictions import EvictionRow
from gangline.formats.workloads.expressions import compile_expression

_Word = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9]{0,62}$")]


class _Entry(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """The base of the table's entries. Every field of text is an expression, unless it is listed in `_PLAIN`."""

    def expressions(self) -> Iterator[str]:
        for name, value in msgspec.structs.asdict(self).items():
            if name not in _PLAIN:
                yield from value.values() if isinstance(value, dict) else [value]


class OwnerKind(_Entry, kw_only=True):
    """A kind of object that a row reads, as the API server names it."""

    kind: _Word
    api_version: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]*/[a-z0-9]+$")]
    plural: _Word


class PartRow(_Entry, kw_only=True):
    """How to find some of an owner's roles, and the pods of each."""

    each: str = "[None]"
    let: dict[str, str] = {}
    role: str = "None"
    count: str = "1"
    minimum: str = "count"
    keeps: str = "None"
    hosts_rendezvous: str = "False"
    template: str = "None"
    after_ready: str = "None"
    after_complete: str = "None"
    near: str = "False"
    followers: str = "0"
    done: str = "0"
    bundle: str = "1"


class Row(_Entry, kw_only=True):
    """How to read the gangs of one operator: from a pod, and from its owner."""

    name: str
    # Asked of a pod:
    pods: Annotated[list[str], Meta(min_length=1)]
    owner: str
    gang: str = "None"
    gang_by: list[str] = []
    run_by: list[str] = []
    attempt: str = "None"
    parent: str = "None"
    role: str = "None"
    size: str = "None"
    bundle: str = "None"
    # Asked of its owner:
    kinds: list[OwnerKind] = []
    let: dict[str, str] = {}
    called: str = "metadata.name"
    minimum: str = "None"
    queue: str = "None"
    priority_class: str = "None"
    scheduler: str = "None"
    suspended: str = "False"
    finished: str = "None"
    active: str = "0"
    restarts: str = "0"
    restarting: str = "False"
    gangs: str = "1"
    comes_back: str = "True"
    parts: list[PartRow] = []
    eviction: EvictionRow = EvictionRow()
    # For the pods that a manifest is expanded into:
    labels: dict[str, str] = {}

    def check(self) -> None:
        selected = [each.key for text in self.pods for each in parse_selector(text)]
        self.eviction.check([*selected, *self.gang_by], [each.kind for each in self.kinds])
        for entry in (self, *self.parts):
            for text in entry.expressions():
                compile_expression(text)


_PLAIN = frozenset({"name", "pods", "gang_by", "run_by", "kinds", "parts", "eviction"})


@lru_cache(maxsize=4)
def rows(further: str) -> tuple[Row, ...]:
    """All the rows. `further` has those of the settings, as JSON."""
    built_in = yaml.load(files(__package__).joinpath("table.yaml").read_text(), yaml.CBaseLoader)
    return (*wire.decode(further.encode(), list[Row]), *msgspec.convert(built_in, list[Row]))
