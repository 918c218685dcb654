"""A gang's place in line, as the last clause of a pod's message, from which a tenant's commands read it again."""

import re

from gangline.model.listings import Place

_CLAUSE = re.compile(r"; number (\d{1,9}) in line in queue (\S+)\Z")


def place_clause(place: Place | None) -> str:
    return f"; number {place.position} in line in queue {place.queue}" if place else ""


def place_in_words(place: Place) -> str:
    return f"It is number {place.position} in line in queue {place.queue}."


def split_place(message: str) -> tuple[str, Place | None]:
    """The message without its place, and that place."""
    found = _CLAUSE.search(message)
    return (message[: found.start()], Place(found[2], int(found[1]))) if found else (message, None)
