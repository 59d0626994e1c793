"""Which clip of a manifest a predicted name means."""

import polars as pl

from avforensics.datasets.manifest import file_names
from avforensics.errors import InputError


def resolve(names: pl.Series, manifest: pl.DataFrame, split: str | None = None) -> pl.Series:
    """Each name's id, or null if it has none.

    A name means the id that equals it, or else the one id of `split` that ends with the same folders and
    file, be the name or the id the longer. Where that is not unique, nothing is guessed.
    """
    names = file_names(names).alias("name")
    ids = manifest.select("id", "split", key=file_names(manifest["id"]))
    pairs = names.to_frame().join(ids, left_on="name", right_on="key").select("name", "id")
    if len(pairs) < len(names):
        left = names.filter(~names.is_in(pairs["name"].implode()))
        free = ids.join(pairs, "id", "anti").filter(split is None or pl.col("split") == split)
        pairs = pl.concat([pairs, _by_suffix(left, free)])
    for one, many, fault in (("name", "id", "could be"), ("id", "name", "is predicted as both")):
        if (clashes := pairs.filter(pl.col(one).is_duplicated()).sort(one, many)).height:
            first, second = clashes[many].head(2)
            joint = "or" if one == "name" else "and"
            raise InputError(
                f"{clashes[one][0]} {fault} {first} {joint} {second}; predict from a folder higher up, "
                "or give --split"
            )
    return names.to_frame().join(pairs, "name", "left", maintain_order="left")["id"]


def _by_suffix(names: pl.Series, ids: pl.DataFrame) -> pl.DataFrame:
    parts = pl.col("parts")
    sides = [
        names.to_frame().with_columns(parts=names.str.strip_chars().str.split("/")),
        ids.select("id", parts=pl.col("key").str.strip_chars().str.split("/")),
    ]
    found = [pl.DataFrame(schema={"name": pl.String, "id": pl.String, "depth": pl.Int32})]
    for short, long in (sides, sides[::-1]):
        for depth in short["parts"].list.len().unique():
            whole = short.filter(parts.list.len() == depth).with_columns(parts.list.join("/"))
            tails = long.filter(parts.list.len() >= depth).with_columns(parts.list.tail(depth).list.join("/"))
            found.append(whole.join(tails, "parts").select("name", "id", depth=pl.lit(depth, pl.Int32)))
    longest = pl.col("depth") == pl.col("depth").max().over("name")
    return pl.concat(found).unique().filter(longest).drop("depth")
