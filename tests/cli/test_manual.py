"""The manual's examples, flags and links are true."""

import re

import pytest
from typer.main import get_command

from gangline.cli.app import app
from tests.support.manual import PAGES, ROOT, with_real_output

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_example_prints_what_it_shows(page):
    assert with_real_output(page.read_text()) == page.read_text(), "run `python -m tests.support.manual`"


def test_each_flag_is_one_of_its_commands(page):
    commands = get_command(app).commands
    usage = re.compile(rf"(?:^|\$ |`|-- )gangline ({'|'.join(commands)})\b([^`#|\n]*)", re.MULTILINE)
    for name, rest in usage.findall(page.read_text()):
        known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r" (--?[a-z][\w-]*)", rest.partition(" -- ")[0])) <= known | {"--help"}, name + rest


def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
