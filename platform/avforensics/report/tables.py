"""Tables as files."""

import io

import polars as pl

from avforensics import storage


def write_table(table: pl.DataFrame, uri: str) -> None:
    """Parquet or CSV, by the name's ending."""
    buffer = io.BytesIO()
    if uri.partition("?")[0].endswith(".csv"):
        # A spreadsheet would run a cell that starts like a formula.
        table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(buffer)
    else:
        table.write_parquet(buffer)
    storage.write_bytes(uri, buffer.getvalue())
