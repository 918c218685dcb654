"""Which stand-in a text gets, by what it is."""

import re
from random import Random

from gangline.formats.kubernetes import ranks, wire
from gangline.formats.kubernetes.membership import SPARK_ROLE, read_membership
from gangline.formats.snapshots import metadata_keys
from gangline.formats.snapshots.pseudonyms import Numbered, WordByWord
from gangline.formats.snapshots.vocabulary import words_of_keys, words_of_names
from gangline.formats.workloads.rows import rows
from gangline.formats.workloads.table import table_of
from gangline.model.gpus import AT, REPLICAS, model_in, of_model, without_model, words_of_slicing
from gangline.model.selectors import Operator
from gangline.model.settings import PRODUCT_LABEL

_LITERAL = re.compile(
    r"\s*(|all|true|false|t|f"
    r"|[+-]?([\d.]{1,82}(e[+-]?\d+|[kmgtpe]i|[nuµμm]s|[numkgtpeshd])?){1,16}+"
    r"|[\d.]{1,20}(/[\d.]{1,20}){1,32}"
    r"|\d{4}[\d:.,+TWZ -]{4,40})\s*",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?[0-9]+")
_SMALL_NUMBER = re.compile(r"-?[0-9]{1,9}")
_ASCEND_MODEL = re.compile(r"^huawei\.com/Ascend\d{3}[A-Z]?\d?\b")
_MIG_PROFILE = re.compile(r"nvidia\.com/mig-(\dc\.)?\d+g\.\d+gb(\.me)?(\.shared|\.replicas)?")


class Renaming:
    """The stand-ins of one snapshot.

    Every text goes through twice: before `fix`, to be seen, and after it, to be replaced.
    """

    def __init__(self, workloads: str) -> None:
        self.name, self._key = WordByWord(words_of_names()), WordByWord(words_of_keys())
        self.node, self.uid = Numbered("node-"), Numbered("uid-")
        self.name.keep("default")  # it is implied where it is not written
        self._key.keep("cpu memory pods")
        self.resources: set[str] = set()
        table = rows(workloads)
        own_rows = table[: len(table) - len(rows("[]"))]
        self._computed_with = {
            key for row in table for text in (row.size, row.attempt) for _, key in metadata_keys.keys_in(text)
        }
        self._computed_with.update(ranks.INDEXES, *map(metadata_keys.keys_of, own_rows))
        self._roles = {key for row in table for _, key in metadata_keys.keys_in(row.role)} | {SPARK_ROLE}
        self._compared: set[str] = set()
        self._numbers: set[tuple[str, str]] = set()

    def fix(self, chance: Random) -> None:
        for key, number in self._numbers:
            if key in self._compared or (key in self._computed_with and _SMALL_NUMBER.fullmatch(number)):
                self.name.keep(number)
        self.name.fix(chance)
        self._key.fix(chance)
        self.node.fix()
        self.uid.fix()

    def key(self, key: str) -> str:
        if _MIG_PROFILE.fullmatch(key) or (key.startswith("gangl") and _is_a_slip(key)):
            self._key.keep(key)
        self._key.keep(" ".join(_ASCEND_MODEL.findall(key)))
        return self._key(key)

    def resource(self, resource: str) -> str:
        plain = without_model(resource)
        self.resources.add(plain)
        return of_model(self.key(plain), self.product(model_in(resource))) if AT in resource else self.key(resource)

    def product(self, model: str) -> str:
        """The stand-in for a GPU model. It keeps the words that say how the card is sliced."""
        self.name.keep(" ".join(words_of_slicing(model)))
        return self.name(model)

    def value(self, key: str, value: str) -> str:
        """The stand-in for the value of a label or an annotation."""
        if key in metadata_keys.LITERALS:
            return self.literal(value)
        if key == ranks.INDEX_LABEL:
            self._computed_with.add(value)
        if key in metadata_keys.LABEL_KEYS:
            return self.key(value)
        if key in metadata_keys.NODE_NAMES:
            return self.node(value)
        if key == PRODUCT_LABEL:
            return self.product(value)
        if key.startswith("nvidia.com/") and key.endswith(REPLICAS):
            self._computed_with.add(key)
        if value.isdigit():
            self._numbers.add((key, value))
        return self.name(value.lower() if key in self._roles else value)  # the table reads roles in lower case

    def labels(self, given: dict[str, str]) -> dict[str, str]:
        return {self.key(key): self.value(key, value) for key, value in given.items()}

    def expression(self, given: wire.Expression) -> wire.Expression:
        if given.operator in (Operator.GREATER, Operator.LESS):
            self._compared.add(given.key)
        return wire.Expression(self.key(given.key), given.operator, [self.value(given.key, v) for v in given.values])

    def note_taint(self, given: wire.Taint | wire.Toleration) -> None:
        """Has the numbers kept that a toleration compares."""
        if _NUMBER.fullmatch(given.value):
            self._numbers.add((given.key, given.value))
        if isinstance(given, wire.Toleration) and given.operator in ("Gt", "Lt"):
            self._compared.add(given.key)

    @staticmethod
    def literal(text: str) -> str:
        """The text itself if it is a number, a quantity, a time or a truth value.

        Anything else is replaced, and is as wrong afterwards as it was before.
        """
        return text if _LITERAL.fullmatch(text) else "redacted"


def _is_a_slip(key: str) -> bool:
    """Whether this is a misspelling of one of our keys. That makes its pod invalid, and must go on doing so."""
    return read_membership(wire.Metadata(labels={key: ""}), None, table_of()).blocker is not None
