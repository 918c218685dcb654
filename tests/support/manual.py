"""The manual's pages, and the commands in them. Run this module to write the present output into the examples."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

from tests.support.cli import gangline

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MORE = "…\n"  # as an output's last line, it stands for the rest

_EXAMPLE = re.compile(r"(?<=^```console\n).*?(?=^```)", re.MULTILINE | re.DOTALL)
_STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def with_real_output(text):
    """The page, with what each `gangline` in a `console` block prints. A block for a live cluster is `text`."""
    return _EXAMPLE.sub(lambda block: "".join(_run(block[0])), text)


def _run(block):
    folder = ROOT
    for command, shown in _STEP.findall(block):
        program, *arguments = shlex.split(command, comments=True)
        if program == "cd":
            folder /= arguments[0]
        elif program == "gangline":
            with chdir(folder):
                done = gangline(*arguments)
            assert done.returncode == 0, f"{command}: {done.stderr}"
            lines, kept = done.stdout.splitlines(keepends=True), shown.rstrip("\n") + "\n"
            lines = [*lines[: kept.count("\n") - 1], MORE] if kept.endswith(MORE) else lines
            shown = "".join(lines) + shown[len(kept) :]
        yield f"$ {command}\n{shown}"


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_real_output(page.read_text()))
