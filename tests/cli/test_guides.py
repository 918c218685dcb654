"""The guides' worked examples show what the commands print."""

import re
from pathlib import Path

import pytest

from tests.support.cli import gangline

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"```console\n\$ gangline ([^\n]*examples/time[^\n]*)\n(.*?)```", re.S)


@pytest.mark.parametrize("guide", ["limits", "calendar", "moves", "order"])
def test_a_guide_shows_the_real_output(guide, monkeypatch):
    monkeypatch.chdir(ROOT)
    shown = BLOCK.findall((ROOT / "docs" / "guides" / f"{guide}.md").read_text())
    assert shown
    assert [(command, gangline(*command.split()).stdout) for command, _ in shown] == shown
