"""Seeded splits that part no linked clips, and seeded, stratified subsets."""

import hashlib

import numpy as np
import polars as pl

from avforensics.console import counted, say
from avforensics.datasets import links
from avforensics.errors import InputError

SHARES = {"train": 0.7, "dev": 0.15, "test": 0.15}
SHARES_OF_TRAIN = {"train": 0.9, "dev": 0.1}


def complete(manifest: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """Make the splits that a corpus lacks: all three, or a dev split out of train."""
    given = manifest["split"]
    if given.null_count() == len(given):
        return manifest.with_columns(split=_deal(_group_names(manifest), SHARES, seed))
    in_train = given == "train"
    if (given == "dev").any() or not in_train.any():
        return manifest
    dealt = _deal(_group_names(manifest).filter(in_train), SHARES_OF_TRAIN, seed)
    return manifest.with_columns(given.clone().scatter(in_train.arg_true(), dealt))


def subset(manifest: pl.DataFrame, n_clips: int, seed: int = 0) -> pl.DataFrame:
    """`n_clips` rows, with each split and category in its proportion and, room allowing, at least once.

    A larger subset with the same seed holds the smaller one, so its stored features are reused.
    """
    if n_clips < 1:
        raise InputError(f"subset must be at least 1, not {n_clips}")
    draw = pl.Series("draw", np.random.default_rng(seed).permutation(len(manifest)))
    place = ((pl.col("draw").rank("ordinal") - 1) / pl.len()).over("split", "category")
    order = manifest.select("split", "category", draw).select(pl.arg_sort_by(place, "draw")).to_series()
    return manifest[order.head(n_clips).sort()]


def _group_names(manifest: pl.DataFrame) -> pl.Series:
    """For each clip, a name of its linked group that does not depend on the order of the rows."""
    if len(unknown := links.unknown_originals(manifest)):
        say(
            f"note: the original of {counted(len(unknown), 'clip')} names no clip, so the split cannot keep "
            f"the two together; such as {unknown['original'][0]} for {unknown['id'][0]}"
        )
    name = pl.coalesce(pl.col(column).min().over("group") for column in ("identity", "original", "id"))
    return manifest.with_columns(links.groups(manifest)).select(group=name).to_series()


def _deal(group: pl.Series, shares: dict[str, float], seed: int) -> pl.Series:
    """Each clip's split, given its group's name."""
    groups = group.value_counts()
    # A hash of the name, so that neither row order nor a library's version moves anyone.
    keys = [hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=8).digest() for name in groups["group"]]
    groups = groups[pl.Series(keys).arg_sort()]
    sizes = groups["count"].to_numpy()
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    ends = np.searchsorted(middles, np.cumsum(list(shares.values())))
    names, start = [], 0
    for index, (name, end) in enumerate(zip(shares, ends, strict=True)):
        # Every split gets a group while there are any, train first.
        n_later = len(shares) - 1 - index
        end = max(start + 1, min(end, len(groups) - n_later))
        names += [name] * (end - start)
        start = end
    return group.replace_strict(groups["group"], names[: len(groups)], return_dtype=pl.String)
