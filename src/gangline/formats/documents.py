"""The bytes of a file into JSON documents, whether it holds JSON or YAML."""

import json
import re
from collections.abc import Iterator

import msgspec
import yaml
from msgspec import Raw

from gangline.formats.errors import InputError

MAX_DEPTH = 100
MAX_VALUES_FROM_ALIASES = 5_000_000

_LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*["}]')
# Inside one JSON value a comma must stand between two objects, and no string holds a line break.
_BETWEEN_VALUES = re.compile(r"(?<=\})[ \t\r]*\n\s*(?=\{)")


class _Loader(yaml.CSafeLoader):
    """Leaves plain scalars as typed. The field says what they are: a label's `no` or `1.10` must stay text."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}


def split_documents(data: bytes) -> list[Raw]:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"it is not UTF-8 or UTF-16 text (at byte {error.start})") from None
    return _json_documents(text) if _LOOKS_LIKE_JSON.match(text) else list(_yaml_documents(text))


def _json_documents(text: str) -> list[Raw]:
    try:
        return [msgspec.json.decode(text, type=Raw)]
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except msgspec.DecodeError:
        pass
    documents, start = [], 0
    for end in [*(gap.end() for gap in _BETWEEN_VALUES.finditer(text)), len(text)]:
        try:
            documents.append(msgspec.json.decode(text[start:end], type=Raw))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(_json_problem(text, start, str(error))) from None
        start = end
    return documents


def _json_problem(text: str, start: int, message: str) -> str:
    offset = re.search(r" \(byte (\d+)\)", message)
    if offset is None:
        return "the JSON ends too early: the file is cut off, or lacks a comma or a closing bracket"
    line = text.count("\n", 0, start) + text[start:].encode().count(b"\n", 0, int(offset[1])) + 1
    return f"line {line}: {message.replace(offset[0], '')}"


def _yaml_documents(text: str) -> Iterator[Raw]:
    try:
        _check_size(text)
        for document in yaml.load_all(text, _Loader):
            if document is not None:
                yield Raw(msgspec.json.encode(document))
    except yaml.MarkedYAMLError as error:
        raise InputError(_yaml_problem(text, error)) from None
    except (yaml.YAMLError, TypeError, ValueError, KeyError, AttributeError, RecursionError) as error:
        # PyYAML lets these through for a value that does not suit its tag, such as `!!int x`.
        raise InputError(f"broken YAML: {str(error).splitlines()[0]}") from None


def _yaml_problem(text: str, error: yaml.MarkedYAMLError) -> str:
    """Quotes the line, which shows up a tab or a no-break space that an editor hides."""
    lines = text.split("\n")

    def place(number: int) -> str:
        return f"line {number + 1}" + (f" ({lines[number].rstrip()[:60]!r})" if number < len(lines) else "")

    at, began = error.problem_mark, error.context_mark
    context = f", {error.context} at {place(began.line)}" if at and began and began.line != at.line else ""
    return f"broken YAML{f' at {place(at.line)}' if at else ''}: {error.problem}{context}"


def _check_size(text: str) -> None:
    """The C loader would overflow its stack on deep nesting, and aliases can multiply a file without end."""
    open_values: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = copied = 0
    for event in yaml.parse(text, _Loader):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_values.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = open_values.pop()
            sizes[anchor] = values - first
        elif isinstance(event, yaml.ScalarEvent):
            values += len(event.value) // 64
            sizes[event.anchor] = len(event.value) // 64
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 0)
            copied += sizes.get(event.anchor, 0)
        if len(open_values) > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep")
        if copied > MAX_VALUES_FROM_ALIASES:
            raise InputError(f"its YAML aliases expand to more than {MAX_VALUES_FROM_ALIASES:,} values")
