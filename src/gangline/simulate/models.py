"""Which nodes a trace means by a GPU model. Slurm says a100 where a node's label says NVIDIA-A100-SXM4-80GB."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"[^\W_]+")
_MAKERS = frozenset({"nvidia", "tesla", "geforce", "amd"})


def labels_meant(asked: str, models: dict[str, str]) -> set[str]:
    """The values of the model label that a job may run on, given each value's model.

    It may name several, with `|` between them. A name is that of a model or a label, in any case, or else some of its
    words: a100 is not part of A1000, nor l4 of L40S.
    """
    meant: set[str] = set()
    for name in filter(None, map(_words, asked.split("|"))):
        exact = {label for label, model in models.items() if name in (_words(label), _words(model))}
        meant |= exact or {label for label, model in models.items() if _is_part(name, (label, model))}
    return meant


def _words(name: str) -> tuple[str, ...]:
    return tuple(word for word in _WORD.findall(name.lower()) if word not in _MAKERS)


def _is_part(words: tuple[str, ...], names: Iterable[str]) -> bool:
    """Whether one of the names has all these words, or has them joined into one, as rtx4090 is of RTX-4090."""
    for theirs in map(_words, names):
        runs = {"".join(theirs[start:end]) for start in range(len(theirs)) for end in range(start + 1, len(theirs) + 1)}
        if runs.issuperset(words):
            return True
    return False
