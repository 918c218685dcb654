"""Users' text stays text."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move a terminal's cursor or forge a line of the log."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def cut_to_bytes(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."
