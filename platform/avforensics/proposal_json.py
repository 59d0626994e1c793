"""Parsing `{"name": [[confidence, start, end], ...], ...}`, which can hold millions of proposals.

A JSON parser spends its time making an object of each number. Here the punctuation is checked apart and the
numbers go through Polars' CSV reader. Whatever that cannot vouch for goes to the standard parser.
"""

import json
import re
import struct
from collections.abc import Iterator
from itertools import islice, starmap

import numpy as np
import polars as pl

from avforensics import tables
from avforensics.errors import InputError
from avforensics.ragged import Ragged

VIDEOS_PER_BATCH = 1000
OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*")
NOT_PUNCTUATION = b"0123456789.eE+- \t\r\n"
PUNCTUATION = re.compile(rb":\[(\[,,\](,\[,,\])*+)?\],")
COMMA_TO_NEWLINE = bytes.maketrans(b",", b"\n")


def parse(data: bytes) -> tuple[list[str], Ragged]:
    """The names, and each one's proposals in the file's order."""
    return parse_in_bulk(data) or parse_one_by_one(data)


def parse_in_bulk(data: bytes) -> tuple[list[str], Ragged] | None:
    entries, names, batches = _entries(data), [], []
    try:
        while batch := list(islice(entries, VIDEOS_PER_BATCH)):
            names += [name for name, _ in batch]
            batches.append(_proposals([text for _, text in batch]))
        rows, sizes = map(np.concatenate, zip(*batches, strict=True))
        return json.loads((b"[" + b",".join(names) + b"]").decode()), Ragged(rows, sizes)
    except (ValueError, pl.exceptions.PolarsError):
        return None


def parse_one_by_one(data: bytes) -> tuple[list[str], Ragged]:
    videos = tables.parse_json(data, object_pairs_hook=tuple)  # a dict would hide a name given twice
    if not isinstance(videos, tuple):
        raise InputError("expected a JSON object whose keys are the videos' names")
    rows = bytearray()
    pack = struct.Struct("3f").pack  # checks each proposal's length and types as it goes
    for name, proposals in videos:
        try:
            rows += b"".join(starmap(pack, proposals))
            well_formed = isinstance(proposals, list)
        except (struct.error, TypeError, OverflowError):
            well_formed = False
        if not well_formed:
            raise InputError(f"{name}: expected a list of [confidence, start, end], all numbers")
    sizes = np.array([len(proposals) for _, proposals in videos], np.int64)
    return [name for name, _ in videos], Ragged(np.frombuffer(rows, np.float32).reshape(-1, 3), sizes)


def _entries(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each quoted name, and what follows it up to and including a comma."""
    start = data.index(b'"')
    if not OPENING.fullmatch(data, 0, start):
        raise ValueError("not an object")
    while True:
        end = data.index(b'"', start + 1) + 1
        name, start = data[start:end], data.find(b'"', end)
        if start < 0:
            break
        yield name, data[end:start]
    last = data[end:].rstrip()
    if not last.endswith(b"}"):
        raise ValueError("cut short")
    yield name, last[:-1].rstrip() + b","


def _proposals(texts: list[bytes]) -> Ragged:
    shapes = [text.translate(None, NOT_PUNCTUATION) for text in texts]
    if not all(map(PUNCTUATION.fullmatch, set(shapes))):
        raise ValueError("not lists of three")
    sizes = np.array([(len(shape) - len(":[]")) // len("[,,],") for shape in shapes])
    lines = b"".join([b"number\n", *texts]).translate(COMMA_TO_NEWLINE, b":[]")
    numbers = pl.read_csv(lines, schema={"number": pl.Float64}, quote_char=None).to_series().drop_nulls()
    return Ragged(numbers.cast(pl.Float32).to_numpy().reshape(sizes.sum(), 3), sizes)
