"""Users' text stays text."""

import re

# Where a formula could begin. In many countries a spreadsheet splits a CSV's lines at semicolons.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[=+@-])')


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move a terminal's cursor or forge a line of the log."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def as_cell(text: str) -> str:
    """Text for a CSV. A spreadsheet shows a cell that begins with an apostrophe, and does not run it."""
    return _FORMULA.sub(r"\1'", printable(text))


def cut_to_bytes(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."
