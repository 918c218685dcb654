"""Whose fault it is."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something that the user gave us cannot be used. The message says what, and is shown with no traceback."""


class ForbiddenError(InputError):
    """The API server does not let this user read the whole cluster."""


@contextmanager
def concerning(subject: object) -> Iterator[None]:
    """Begins an InputError's message with the flag, file or field at fault. Too slow for each object of a dump."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
