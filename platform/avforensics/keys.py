"""Identity from settings, code and data: what the cache's folders are named after."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from avforensics import storage
from avforensics.sources import code_key


def _describe(value: Any) -> Any:
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"a setting must be a dataclass or plain data, not {type(value).__name__}")
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    kind = type(value)
    return [kind.__qualname__, code_key(kind.__module__), getattr(value, "revision", 0), fields]


def key_of(*values: Any) -> str:
    """A short digest of plain data and dataclasses with their code. `compare=False` leaves a field out."""
    return digest(json.dumps(values, default=_describe, sort_keys=True))


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=10).hexdigest()


def file_stamps(uris: Sequence[str]) -> list[str]:
    """Per file, a digest that changes when it does: of its place, size and time of modification."""
    infos = storage.infos(uris)
    return [digest(f"{uri}\0{info.size}\0{info.mtime_ns}") for uri, info in zip(uris, infos, strict=True)]


def content_digest(uris: Sequence[str]) -> str:
    """Of the files' bytes, wherever they lie. A process reads an unchanged file once."""
    return digest("".join(map(_file_digest, uris, file_stamps(uris))))


@cache
def _file_digest(uri: str, stamp: str) -> str:
    return hashlib.sha256(storage.read_bytes(uri)).hexdigest()
