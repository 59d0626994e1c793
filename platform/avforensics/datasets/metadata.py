"""Any supported corpus's metadata file, or a user's manifest, told apart by its columns."""

import polars as pl

from avforensics import storage, tables
from avforensics.datasets import av_deepfake1m, fakeavceleb, lavdf, listing

COLUMNS = tuple(
    dict.fromkeys([*listing.COLUMNS, *lavdf.COLUMNS, *av_deepfake1m.COLUMNS, *fakeavceleb.COLUMNS])
)
SEGMENTS = (listing.SEGMENTS, lavdf.SEGMENTS, av_deepfake1m.SEGMENTS)


def read(uri: str) -> pl.DataFrame:
    """The manifest that this one file describes, for its names and labels. Splits are only those it gives."""
    uri = storage.absolute(uri)
    records = tables.read(uri, COLUMNS, SEGMENTS)
    columns, folder = set(records.columns), storage.folder_of(uri)
    with tables.reading(uri):
        if columns & {lavdf.SEGMENTS, "n_fakes"}:
            return lavdf.from_records(records, folder)
        if columns & {av_deepfake1m.SEGMENTS, "modify_type"}:
            return av_deepfake1m.from_records(records, folder)
        if columns >= {"method", "type"} and "label" not in columns:
            return fakeavceleb.from_records(records, folder)
        return listing.from_records(records, folder)
