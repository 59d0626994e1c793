"""Tables as files and as text."""

import io

import polars as pl
from rich import box
from rich.table import Table

from avforensics import storage
from avforensics.console import console
from avforensics.errors import printable


def write_table(table: pl.DataFrame, uri: str) -> None:
    """Parquet or CSV, by the name's ending."""
    buffer = io.BytesIO()
    if uri.partition("?")[0].endswith(".csv"):
        # A spreadsheet would run a cell that starts like a formula.
        table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(buffer)
    else:
        table.write_parquet(buffer)
    storage.write_bytes(uri, buffer.getvalue())


def cells(table: pl.DataFrame) -> list[list[str]]:
    def text(value: object) -> str:
        return "–" if value is None else f"{value:g}" if isinstance(value, float) else printable(str(value))

    return [[text(value) for value in row] for row in table.iter_rows()]


def print_table(table: pl.DataFrame) -> None:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, name in enumerate(table.columns):
        shown.add_column(name, justify="right" if i else "left", overflow="fold")
    for row in cells(table):
        shown.add_row(*row)
    console(stderr=False).print(shown)
