"""What only a real process shows: its imports, its encoding, and a standard output that fails."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.builders import node, pod
from tests.support.live import GANGLINE, gangline, isolated_environment

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.yaml"


def test_a_name_beyond_the_terminals_encoding():
    done = gangline("plan", "-f", "-", stdin=json.dumps([node("zürich"), pod("p")]), PYTHONIOENCODING="ascii")
    assert "z\\xfcrich" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "needless"),
    [
        (["--help"], r"gangline\.(engine|model)|numpy|msgspec|yaml"),
        (["plan", "-f", EXAMPLE], r"gangline\.(live|sandbox|simulate)|traces|redaction"),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, needless):
    command = [sys.executable, "-X", "importtime", "-m", "gangline", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gangline.cli.app" in imported
    assert not re.search(f"{needless}|aiohttp|tenacity|matplotlib|jinja2", imported)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["crd"], ["plan", "-f", EXAMPLE], ["queues", "-o", "json", "-f", EXAMPLE]])
def test_a_full_disk_under_standard_output_gets_one_message(arguments, unbuffered):
    environment = isolated_environment(PYTHONUNBUFFERED=unbuffered)
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*GANGLINE, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert (done.returncode, done.stderr) == (2, "error: cannot write the output: No space left on device\n")
