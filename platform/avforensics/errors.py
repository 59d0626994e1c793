"""Errors that a user can act on. The command line prints them as one line."""


class InputError(Exception):
    """A file or setting cannot be used; the message names the cause."""


class DecodeError(InputError):
    """A video cannot be read; the message is the cause, without the path."""
