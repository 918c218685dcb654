"""Documents into single objects. Only the envelope of each is decoded here."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from types import GenericAlias
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from gangline.formats.errors import InputError
from gangline.formats.sources import limits

T = TypeVar("T")
ABSENT = Raw(b"")
TOO_MANY = f"it holds more than {limits.MAX_OBJECTS:,} objects"
_NO_OBJECTS = "it holds no Kubernetes objects; save them with `kubectl get -o yaml` or `-o json`"


class Item(NamedTuple):
    """One object. `raw` may lack the kind and apiVersion, and keeps the whole text of its file alive."""

    file: str
    kind: str
    api_version: str
    name: str
    raw: Raw


class _Anything(Struct, gc=False):
    pass


class _Name(Struct, gc=False):
    name: str | None = None
    namespace: str | None = None


class Envelope(Struct, rename="camel", gc=False):
    """What a document or an entry is, and where the objects inside it lie."""

    kind: str | None = None
    api_version: str | None = None
    metadata: _Name | None = None
    items: Raw = ABSENT
    raw_objects: Raw = ABSENT  # these two mark KAI's snapshot
    scheduler_params: Raw = ABSENT

    @property
    def name(self) -> str:
        if not self.metadata or not self.metadata.name:
            return ""
        return f"{self.metadata.namespace}/{self.metadata.name}" if self.metadata.namespace else self.metadata.name


def decode(raw: Raw, shape: type[T]) -> T:
    """Decodes JSON into this shape.

    Unlike `wire.decode` it never builds the whole value, which here may be a whole cluster.
    """
    try:
        return msgspec.json.decode(raw, type=shape, strict=False)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 or UTF-16 text") from None
    except msgspec.DecodeError as error:
        hint = "; put the value in quotes" if str(error).startswith("Expected `str | null`, got `int`") else ""
        raise InputError(str(error).replace("`$.", "`").replace(" | null", "") + hint) from None


def _first_byte(raw: Raw) -> bytes:
    return bytes(memoryview(raw)[:1])


def is_object(raw: Raw) -> bool:
    return _first_byte(raw) == b"{"


def is_array(raw: Raw) -> bool:
    return _first_byte(raw) == b"["


def is_null(raw: Raw) -> bool:
    return _first_byte(raw) in (b"", b"n")


def entries(raw: Raw) -> list[Raw]:
    """The objects in an array, or under the keys of a map. Go writes an empty one of either as null."""
    if is_null(raw):
        return []
    if _could_be_too_many(raw):
        _count(raw, _Anything)
    return _split(raw)


def _with_envelopes(raw: Raw) -> Iterator[tuple[Raw, Envelope]]:
    """The entries of an array, with their envelopes.

    A large one must be scanned to count them, and that scan reads the envelopes too.
    """
    if _could_be_too_many(raw):
        with suppress(InputError):  # reading them one by one says which is at fault
            envelopes = _count(raw, Envelope)
            return zip(_split(raw), envelopes, strict=True)
    return ((entry, read_envelope(entry, number)) for number, entry in enumerate(entries(raw), 1))


def _could_be_too_many(raw: Raw) -> bool:
    return len(raw) > 2 * limits.MAX_OBJECTS


def _split(raw: Raw) -> list[Raw]:
    return list(decode(raw, dict[str, Raw]).values()) if is_object(raw) else decode(raw, list[Raw])


def _count(raw: Raw, entry: type[Struct]) -> Any:
    """Decodes the entries, and stops as soon as they are too many.

    An entry of two bytes takes fifty once decoded, and the decoder checks a length only when it has them all.
    """
    counter = count(1)

    def check(_: Struct) -> None:
        if next(counter) > limits.MAX_OBJECTS:
            raise InputError(TOO_MANY)

    counted = msgspec.defstruct("Counted", [], bases=(entry,), namespace={"__post_init__": check})
    shape: Any = GenericAlias(dict, (str, counted)) if is_object(raw) else GenericAlias(list, counted)
    return decode(raw, shape)


def read_envelope(raw: Raw, number: int) -> Envelope:
    if not is_object(raw):
        raise InputError(_NO_OBJECTS if number == 1 else f"entry number {number} is not a Kubernetes object")
    try:
        return decode(raw, Envelope)
    except InputError as error:
        raise InputError(f"object number {number}: {error}") from None


def envelope_of_whole(text: bytearray) -> Envelope | None:
    """The text's envelope, if it is one JSON object that holds others, as nearly every large file is."""
    try:
        envelope = msgspec.json.decode(text, type=Envelope, strict=False) if text.startswith(b"{") else None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # reading it document by document says why
        return None
    return envelope if envelope and (envelope.items or envelope.raw_objects) else None


def make_item(file: str, kind: str, api_version: str, name: str, raw: Raw) -> Item:
    if len(raw) > limits.MAX_OBJECT_BYTES:
        raise _too_long(f"{kind} {name}")
    return Item(file, kind, api_version, name, raw)


def typed_item(file: str, kind: str, api_version: str, raw: Raw) -> Item:
    """An item of a given kind, for a dump in which the place of an object says what it is."""
    if not is_object(raw):
        raise InputError(f"a {kind} in it is not an object")
    return make_item(file, kind, api_version, decode(raw, Envelope).name, raw)


def put_on_node(pod: Item, node: str) -> Item:
    """The pod on the node to which its bind was under way. One that has a node stays there."""
    fields = decode(pod.raw, dict[str, Raw])
    spec = {} if is_null(fields.get("spec", ABSENT)) else decode(fields["spec"], dict[str, Raw])
    if bytes(spec.get("nodeName", b"null")) not in (b"null", b'""'):
        return pod
    return pod._replace(raw=Raw(msgspec.json.encode({**fields, "spec": {**spec, "nodeName": node}})))


class Flattener:
    """Takes the lists of one file apart."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._count = 0

    def array(self, raw: Raw, kind: str = "", api_version: str = "", depth: int = 1) -> Iterator[Item]:
        """The objects in an array. `kind` and `api_version` are for entries that give none."""
        if depth > limits.MAX_LIST_DEPTH:
            raise InputError(f"its lists are nested more than {limits.MAX_LIST_DEPTH} levels deep")
        if not is_array(raw) and not is_null(raw):
            raise InputError("`items` is not a list")
        for number, (entry, envelope) in enumerate(_with_envelopes(raw), 1):
            if kind and envelope.kind in (None, "", kind):
                envelope.kind, envelope.api_version = kind, envelope.api_version or api_version
            yield from self.object(entry, envelope, number, depth)

    def object(self, raw: Raw, envelope: Envelope, number: int, depth: int = 0) -> Iterator[Item]:
        self.count()
        kind, api_version = envelope.kind or "", envelope.api_version or ""
        if kind == "List" or (envelope.items and kind.endswith("List")):
            yield from self.array(envelope.items, kind.removesuffix("List"), api_version, depth + 1)
        elif envelope.items and kind == "Snapshot" and api_version.startswith("gangline.dev/"):
            yield Item(self._file, kind, api_version, envelope.name, _without_items(raw, envelope))
            yield from self.array(envelope.items, depth=depth + 1)
        elif envelope.items and not envelope.name and not "List".startswith(kind):
            raise InputError(f"it has `items`, so its kind must be List, not {kind[:60]!r}")
        elif envelope.items and not envelope.name:
            # kubectl's YAML gives the kind after the items, so this is how a cut shows.
            raise InputError("it has `items` but no `kind: List`: the file may be cut off")
        elif not kind:
            raise InputError(f"object {envelope.name or f'number {number}'}: it has no `kind`")
        else:
            yield make_item(self._file, kind, api_version, envelope.name, raw)

    def counted(self, items: Iterator[Item]) -> Iterator[Item]:
        self.count()
        for item in items:
            self.count()
            yield item

    def count(self) -> None:
        self._count += 1
        if self._count > limits.MAX_OBJECTS:
            raise InputError(TOO_MANY)


def _without_items(raw: Raw, envelope: Envelope) -> Raw:
    if len(raw) - len(envelope.items) > limits.MAX_OBJECT_BYTES:
        raise _too_long("the Snapshot's heading")
    fields = decode(raw, dict[str, Raw])
    return Raw(msgspec.json.encode({key: value for key, value in fields.items() if key != "items"}))


def _too_long(what: str) -> InputError:
    limit = limits.in_words(limits.MAX_OBJECT_BYTES)
    return InputError(f"{what.strip()[:300]} is longer than {limit}, the limit for one object")
