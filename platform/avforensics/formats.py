"""Opening what an earlier or later release has stored."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from avforensics import storage
from avforensics.errors import InputError, first_line


def require_known(uri: str, version: int, latest: int) -> None:
    if version > latest:
        raise InputError(f"{uri} has format {version}; upgrade avforensics to read it")


@contextmanager
def opened(uri: str, latest: int) -> Iterator[dict]:
    """One of our JSON files. A key or value that the block finds wrong is reported as damage."""
    try:
        content = json.loads(storage.read_bytes(uri))
        require_known(uri, content["format"], latest)
        yield content
    except KeyError as error:
        raise InputError(f"{uri} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{uri} is damaged: {first_line(error)}") from error
