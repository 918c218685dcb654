"""Puts a file on the disk whole or not at all, for its owner alone to read."""

import gzip
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

_COMPRESSION = 3  # an eviction may be waiting


def save(path: Path, chunks: Iterable[bytes]) -> None:
    """Writes the file, or raises OSError. A name that ends in .gz is compressed."""
    is_packed = path.suffix.lower() == ".gz"
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("wb") as stream:
            _write(stream, chunks, is_packed)
        return
    path = Path(os.path.realpath(path))
    descriptor, name = tempfile.mkstemp(".tmp", f".{path.name[:64]}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            _write(stream, chunks, is_packed)
            stream.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _write(stream: IO[bytes], chunks: Iterable[bytes], is_packed: bool) -> None:
    if is_packed:
        with gzip.GzipFile("", "wb", _COMPRESSION, stream) as packed:
            packed.writelines(chunks)
    else:
        stream.writelines(chunks)
