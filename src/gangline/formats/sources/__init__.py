"""The files of `-f`, in whatever form people have them, into single Kubernetes objects.

Paths become files (`folders`), a file becomes text (`contents`), text becomes JSON documents (`documents`), and
documents become items (`items`, and a module for each scheduler's dump).
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.sources import kai, volcano
from gangline.formats.sources.contents import read_text, to_utf8
from gangline.formats.sources.documents import documents_in
from gangline.formats.sources.folders import files_at
from gangline.formats.sources.items import Flattener, Item, envelope_of_whole, is_array, read_envelope
from gangline.formats.sources.pod_logs import drop_logs

__all__ = ["Item", "read_items", "split_documents"]


def read_items(paths: Sequence[str], warn: Callable[[str], None]) -> Iterator[Item]:
    """The objects in these files, with one file in memory at a time. An error's message begins with the file's name."""
    dumps = volcano.Dumps(warn)
    for given in paths:
        for path in [None] if given == "-" else files_at(Path(given)):
            file = str(path or "standard input")
            try:
                for item in _items_in(file, read_text(path), dumps, warn):
                    dumps.notice(item)
                    yield item
            except InputError as error:
                raise InputError(f"{file}: {error}") from None
            except RecursionError:
                raise InputError(f"{file}: it is nested too deeply") from None
            except MemoryError:
                raise InputError(f"{file}: there is not enough memory to read it") from None
    yield from dumps.stand_ins()


def split_documents(data: bytes) -> list[Raw]:
    """The JSON documents in a file that holds something other than Kubernetes objects."""
    return list(documents_in(b"".join(to_utf8(iter([data])))))


def _items_in(file: str, text: bytearray, dumps: volcano.Dumps, warn: Callable[[str], None]) -> Iterator[Item]:
    if not text or text.isspace():
        raise InputError("it is empty")
    # This one scan spares two more: for logs, and for the document's end.
    if whole := envelope_of_whole(text):
        documents: Iterator[Raw] = iter([Raw(memoryview(text))])
    else:
        drop_logs(text)
        documents = documents_in(text)
    flattener = Flattener(file)
    for number, document in enumerate(documents, 1):
        if is_array(document):
            flattener.count()
            yield from flattener.array(document)
            continue
        envelope = whole or read_envelope(document, number)
        if kai.is_snapshot(envelope):
            yield from flattener.counted(kai.read_snapshot(file, envelope, warn))
        # An object with no kind is refused next, so looking ahead loses nothing.
        elif not envelope.kind and volcano.is_dump(maps := [document, *islice(documents, volcano.MAX_MAPS)]):
            yield from flattener.counted(dumps.read(file, maps))
        else:
            yield from flattener.object(document, envelope, number)
