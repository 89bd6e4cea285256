"""Failures that the user can act on. The command line prints them as one message, with no traceback."""


class MpwanError(Exception):
    """A run cannot go on, for the reason in the message."""


class InputError(MpwanError, ValueError):
    """A file or argument is unusable; the message names it and the cause."""
