"""The files that a path stands for."""

from collections.abc import Iterator
from pathlib import Path

from gangline.formats.errors import InputError

_EXTENSIONS = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")


def files_at(path: Path) -> list[Path]:
    try:
        files = list(_walk(path)) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    if not files:
        raise InputError(f"{path}: the folder holds no {', '.join(_EXTENSIONS[:-1])} or {_EXTENSIONS[-1]} file")
    return files


def _walk(top: Path) -> Iterator[Path]:
    """The files below a folder, in the order of names.

    Links are followed, since every file of a mounted ConfigMap is one.
    """
    ahead, visited = [top], set()
    while ahead:
        path = ahead.pop()
        if path.is_dir():
            if (place := path.resolve()) not in visited:
                visited.add(place)
                ahead += sorted((entry for entry in path.iterdir() if entry.name[0] != "."), reverse=True)
        # A pipe might never answer. A broken link is kept, so that opening it says what is missing.
        elif path.name.lower().removesuffix(".gz").endswith(_EXTENSIONS) and (path.is_file() or not path.exists()):
            yield path
