"""UTF-8 text into JSON documents, whether it holds JSON or YAML. Those of JSON are views of the text, not copies."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.sources.yaml_documents import yaml_documents

_JSON_START = re.compile(rb'\s*+(\[\s*+)?\{\s*+["}]')
_GAP = re.compile(rb"\s*+(?:---\s++)?")
_OFFSET = re.compile(r" \(byte (\d+)\)")
_ONE_VALUE = msgspec.json.Decoder(Raw)


def looks_like_json(text: bytes | bytearray) -> bool:
    return _JSON_START.match(text) is not None


def documents_in(text: bytes | bytearray) -> Iterator[Raw]:
    return _json_documents(text) if looks_like_json(text) else yaml_documents(text)


def _json_documents(text: bytes | bytearray) -> Iterator[Raw]:
    view, start = memoryview(text), 0
    while (gap := _GAP.match(text, start)) and (start := gap.end()) < len(text):
        try:
            document, end = _ONE_VALUE.decode(view[start:]), len(text)
        except RecursionError:
            raise InputError("it is nested too deeply") from None
        except msgspec.DecodeError as error:
            # The decoder takes one value. Its complaint about what follows is its only way to say where that ends.
            end = _end_of_value(text, start, str(error))
            document = Raw(view[start:end])
        yield document
        start = end


def _end_of_value(text: bytes | bytearray, start: int, complaint: str) -> int:
    offset = _OFFSET.search(complaint)
    if offset is None:
        raise InputError("the JSON ends too early: the file is cut off, or lacks a comma or a closing bracket")
    position = start + int(offset[1])
    if "trailing characters" in complaint:
        return position - 1
    line = text.count(b"\n", 0, position) + 1
    raise InputError(f"line {line}: {complaint.replace(offset[0], '')}")
