"""Runs a command in the test's own process, which saves half a second of imports each time."""

import io
import os
import sys
from typing import NamedTuple
from unittest.mock import patch

import pytest

from gangline.cli.app import execute
from tests.support.live import isolated_environment


class Done(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


def gangline(*arguments, stdin=None):
    """The command's exit status and output, as if its three streams were pipes."""
    source, out, err = (
        io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", write_through=True)
        for text in (stdin or "", "", "")
    )
    with (
        patch.multiple(sys, stdin=source, stdout=out, stderr=err),
        patch.dict(os.environ, isolated_environment(), clear=True),
        pytest.raises(SystemExit) as ended,
    ):
        execute([str(argument) for argument in arguments])
    return Done(ended.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
