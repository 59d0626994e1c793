"""Identity from settings and data: what the cache's folders are named after."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

import pyarrow.fs as pafs

from avforensics import storage

LIST_ABOVE = 200  # for more remote files than this, one listing beats a request each


def _describe(value: Any) -> Any:
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"a setting must be a dataclass or plain data, not {type(value).__name__}")
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    return [type(value).__qualname__, getattr(value, "revision", 0), fields]


def key_of(*values: Any) -> str:
    """A short digest of plain data and dataclasses. Fields with `compare=False` are left out."""
    return digest(json.dumps(values, default=_describe, sort_keys=True))


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=10).hexdigest()


def file_stamps(uris: Sequence[str]) -> list[str]:
    """Per file, a digest that changes when it does: of its place, size and time of modification."""
    if len(uris) > LIST_ABOVE and not storage.is_local(uris[0]):
        folder = os.path.commonprefix(list(uris)).rpartition("/")[0]  # noqa: RUF071
        if folder.count("/") >= 2:
            filesystem, path = storage.resolve(folder + "".join(uris[0].partition("?")[1:]))
            listing = filesystem.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=True))
            known = {info.path: info for info in listing}
            return [_stamp(uri, known.get(storage.resolve(uri)[1]) or storage.info(uri)) for uri in uris]
    return [_stamp(uri, _info(uri)) for uri in uris]


def _info(uri: str) -> pafs.FileInfo:
    try:
        return storage.info(uri)
    except OSError:  # the decoder will name the cause
        return pafs.FileInfo(uri, pafs.FileType.NotFound)


def _stamp(uri: str, info: pafs.FileInfo) -> str:
    return digest(f"{uri}\0{info.size}\0{info.mtime_ns}")
