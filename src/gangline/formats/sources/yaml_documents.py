"""YAML into JSON documents."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml
from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.sources import limits

_PRINTOUT = re.compile(r"\s*+(?:(?P<table>(?:NAMESPACE|NAME|LAST SEEN)(?:  |\t| [A-Z]))|Name:   )")

SEPARATE_THEM = "; put `---` between documents"


class _Loader(yaml.CSafeLoader):
    """Leaves plain scalars as typed. The field says what they are: a label's `no` or `1.10` must stay text."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Builds a document, but refuses a key that is given twice.

        Of two outputs joined with no `---`, only the last would be left.
        """
        seen = set()
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        for key, _ in pairs:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: `{key.value[:60]}` is given twice{SEPARATE_THEM}")
                seen.add(key.value)
        return super().construct_document(node)


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}


def yaml_documents(data: bytes | bytearray) -> Iterator[Raw]:
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"it is not UTF-8 or UTF-16 text (at byte {error.start})") from None
    if found := _PRINTOUT.match(text):
        what = "a table as `kubectl get` prints it" if found["table"] else "what `kubectl describe` prints"
        raise InputError(f"it is {what}; save the objects with `kubectl get -o json` or `-o yaml`")
    try:
        _check_size(text)
        for document in yaml.load_all(text, _Loader):
            if document is not None:
                yield Raw(msgspec.json.encode(document))
    except yaml.MarkedYAMLError as error:
        raise InputError(_problem(text, error)) from None
    except (yaml.YAMLError, TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets these through for a value that does not suit its tag, such as `!!int x`.
        raise InputError(f"broken YAML: {str(error).splitlines()[0][:200]}") from None


def _problem(text: str, error: yaml.MarkedYAMLError) -> str:
    """A YAML error in words. It quotes the line, which shows up a tab or a no-break space that an editor hides."""
    lines = text.split("\n")

    def place(number: int) -> str:
        return f"line {number + 1}" + (f" ({lines[number].rstrip()[:60]!r})" if number < len(lines) else "")

    at, began = error.problem_mark, error.context_mark
    context = f", {error.context} at {place(began.line)}" if at and began and began.line != at.line else ""
    hint = "; the file may be cut off" if at and at.index >= len(text) else ""
    return f"broken YAML{f' at {place(at.line)}' if at else ''}: {error.problem}{context}{hint}"


def _check_size(text: str) -> None:
    """Refuses YAML that is too deep or too large.

    The C loader would overflow its stack on deep nesting, and aliases can multiply a file without end.
    """
    open_values: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = copied = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
            values += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_values.append((event.anchor, values))
            values += 1
            if len(open_values) > limits.MAX_YAML_DEPTH:
                raise InputError(f"it is nested more than {limits.MAX_YAML_DEPTH} levels deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = open_values.pop()
            sizes[anchor] = values - first
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
            copied += sizes.get(event.anchor, 1)
        if values > limits.MAX_YAML_VALUES:
            if copied * 2 > values:
                raise InputError(f"its YAML aliases expand to more than {limits.MAX_YAML_VALUES:,} values")
            raise InputError(f"its YAML has more than {limits.MAX_YAML_VALUES:,} values; save it with `-o json`")
