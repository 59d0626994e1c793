"""A user's own list of clips, in CSV, Parquet or JSON."""

from dataclasses import dataclass

import polars as pl

from avforensics import storage, tables
from avforensics.datasets.manifest import SCHEMA, conform, file_names, find_file, paths_under

SEGMENTS = "segments"
ALIASES = {"file": "path", "filename": "path", "speaker": "identity"}
COLUMNS = (*(name for name in SCHEMA if name != SEGMENTS), *ALIASES)


@dataclass(frozen=True)
class Listing:
    root: str  # the table itself, or a folder with a manifest.csv or manifest.parquet
    videos: str | None = None  # the folder that relative paths start from; by default the table's own

    def manifest(self) -> pl.DataFrame:
        uri = storage.absolute(self.root)
        if storage.is_dir(uri):
            uri = find_file(uri, "manifest.csv", "manifest.parquet")
        records = tables.read(uri, COLUMNS, [SEGMENTS])
        with tables.reading(uri):
            return from_records(records, str(self.videos or storage.folder_of(uri)))


def from_records(records: pl.DataFrame, folder: str) -> pl.DataFrame:
    for alias, name in ALIASES.items():
        if alias in records.columns and name not in records.columns:
            records = records.rename({alias: name})
    tables.require(records, "path")
    names = file_names(records["path"])
    # "NA" for every unknown speaker would make them one person.
    blanked = [tables.blank_to_null(column) for column in records if column.name in ("identity", "original")]
    return conform(
        records.with_columns(
            *blanked,
            id=records["id"] if "id" in records.columns else names,
            path=names.zip_with(names.str.contains(r"^(/|[\w+.-]+://)"), paths_under(folder, names)),
        )
    )
