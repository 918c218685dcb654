"""Whose fault it is."""


class InputError(Exception):
    """Something that the user gave us cannot be used. The message says what, and is shown with no traceback."""
