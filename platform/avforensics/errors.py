"""Errors that a user can act on. The command line prints them as one line."""

import re


class InputError(Exception):
    """A file or setting cannot be used; the message names the cause."""


class DecodeError(InputError):
    """A video cannot be read; the message is the cause, without the path."""


def first_line(error: BaseException) -> str:
    """What a library's error says, without the pages that may follow."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def printable(text: str) -> str:
    """A user's text with its control characters spelled out, so that no terminal obeys them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: repr(found[0])[1:-1], text)
