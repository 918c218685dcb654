"""The logs that `kubectl cluster-info dump` prints between its lists."""

import re

from gangline.formats.errors import InputError

_START = re.compile(rb"\n==== START (logs for [^\r\n]{1,1000} ====)")
_MAX_LINES_KEPT = 2**24


def drop_logs(text: bytearray) -> None:
    """Removes the logs in place, since the text may be gigabytes.

    Line ends stay, so that messages still give the right line.
    """
    kept = position = 0
    with memoryview(text) as view:
        while found := _START.search(text, position):
            # A log need not end its last line, so the closing mark may stand anywhere.
            closing = b"==== END " + found[1]
            end = text.find(closing, found.end())
            if end < 0:
                raise InputError("it is cut off in the middle of a pod's logs")
            lines = min(text.count(b"\n", found.start(), end), _MAX_LINES_KEPT)
            view[kept : kept + found.start() - position] = view[position : found.start()]
            kept += found.start() - position
            view[kept : kept + lines] = b"\n" * lines
            kept, position = kept + lines, end + len(closing)
    del text[kept:position]
