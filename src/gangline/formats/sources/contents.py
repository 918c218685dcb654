"""A file or standard input into UTF-8 text, unpacked. It is read in chunks, so that a limit can stop it early."""

import codecs
import gzip
import json
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from io import BufferedIOBase, BytesIO
from itertools import chain
from pathlib import Path
from typing import IO

from gangline.formats.errors import InputError
from gangline.formats.sources import limits
from gangline.formats.sources.documents import looks_like_json
from gangline.formats.sources.limits import in_words

_GZIP, _ZIP, _ZIP_MEMBER = b"\x1f\x8b", b"PK\x03\x04", b"PK\x01\x02"
_KAI_MEMBER = "snapshot.json"


def read_text(path: Path | None) -> bytearray:
    """The text of a file, or with no path, of standard input."""
    with _opened(path) as stream:
        return _read(stream, path.stat().st_size if path and path.is_file() else None)


def read_up_to(path: Path | None, limit: int, too_long: str) -> bytearray:
    """The text of a file of any kind, which may be gzipped, up to a limit. With no path it reads standard input."""
    with _opened(path) as stream:
        data = BytesIO(_gather(_chunks(stream), limit, too_long))
    try:
        with gzip.open(data) if data.getbuffer()[:2] == _GZIP else data as unpacked:
            return _gather(to_utf8(_chunks(unpacked)), limit, too_long)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip archive is cut off or damaged ({error})") from None


def to_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(chain([first], chunks), encoding))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 or UTF-16 text, or is cut off") from None


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None and sys.stdin is None:
        raise InputError("it is closed")
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
            yield stream
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None


def _read(stream: IO[bytes], size: int | None) -> bytearray:
    first = stream.read(limits.MIB)
    chunks = chain([first], _chunks(stream))
    if first.startswith((_GZIP, _ZIP)):
        too_long = f"it is longer than {in_words(limits.MAX_PACKED_BYTES)}, the limit for an archive; unpack it first"
        return _unpack(bytes(_gather(chunks, limits.MAX_PACKED_BYTES, too_long)))
    if size is None:
        too_long = f"it does not end within {in_words(limits.MAX_STREAM_BYTES)}, the limit for a pipe or a device"
        return _text(chunks, limits.MAX_STREAM_BYTES, too_long)
    too_long = f"it is longer than {in_words(limits.MAX_FILE_BYTES)}, the limit for a file; split it by namespace"
    if size > limits.MAX_FILE_BYTES:
        raise InputError(too_long)
    return _text(chunks, limits.MAX_FILE_BYTES, too_long)


def _unpack(packed: bytes) -> bytearray:
    too_long = f"it unpacks to more than {in_words(limits.MAX_STREAM_BYTES)}, the limit for an archive; unpack it first"
    form, source = "gzip" if packed.startswith(_GZIP) else "zip", BytesIO(packed)
    try:
        with gzip.open(source) if form == "gzip" else _kai_member(source) as stream:
            return _text(_in_proportion(_chunks(stream), source), limits.MAX_STREAM_BYTES, too_long)
    # zipfile raises the last three for a password, a feature that it lacks, and offsets that lead nowhere.
    except (EOFError, OSError, zlib.error, zipfile.BadZipFile, RuntimeError, ValueError, OverflowError) as error:
        raise InputError(f"the {form} archive is cut off or damaged ({str(error) or 'it ends too early'})") from None


def _in_proportion(chunks: Iterator[bytes], source: BytesIO) -> Iterator[bytes]:
    """Passes on unpacked chunks while their size is in proportion to what has been read.

    That stops a bomb long before it reaches the limit on size.
    """
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > max(source.tell() * limits.MAX_PACKING_RATIO, limits.FREELY_UNPACKED_BYTES):
            raise InputError(f"it unpacks to more than {limits.MAX_PACKING_RATIO} times its size, as a bomb would")
        yield chunk


def _kai_member(source: BytesIO) -> IO[bytes]:
    # zipfile builds the whole directory before it can be asked how long that is.
    if source.getvalue().count(_ZIP_MEMBER) > limits.MAX_ZIP_MEMBERS:
        raise InputError(f"the zip archive has more than {limits.MAX_ZIP_MEMBERS:,} members")
    archive = zipfile.ZipFile(source)
    if _KAI_MEMBER not in archive.namelist():
        raise InputError(f"the zip archive has no {_KAI_MEMBER}, as KAI's has; unpack it and give the folder")
    member = archive.getinfo(_KAI_MEMBER)
    # With the other methods, zipfile puts no bound on what one read unpacks.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise InputError("the zip archive has a password, or a method other than deflate; unpack it first")
    return archive.open(member)


def _text(chunks: Iterator[bytes], limit: int, too_long: str) -> bytearray:
    chunks = to_utf8(chunks)
    first = next(chunks, b"")
    if not looks_like_json(first):
        limit = limits.MAX_YAML_BYTES
        too_long = f"it is not JSON, and is longer than {in_words(limit)}, the limit for YAML; save it with `-o json`"
    return _gather(chain([first], chunks), limit, too_long)


def _gather(chunks: Iterable[bytes], limit: int, too_long: str) -> bytearray:
    data = bytearray()
    for chunk in chunks:
        if len(data) + len(chunk) > limit:
            raise InputError(too_long)
        data += chunk
    return data


def _chunks(stream: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read, limits.MIB), b"")
