"""Which clips belong together, so that no split may part them: by identity, original and content."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from avforensics import storage, tables

MAX_COMPARED = 200_000  # clips. Larger sets are published corpora, and reading them would take minutes a run
SAMPLE_BYTES = 16 << 10


def groups(manifest: pl.DataFrame, content: bool = True) -> pl.Series:
    """A number for each clip, equal for clips that any chain of links joins. `content` reads the files."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = np.arange(len(manifest))
    pairs = [pl.DataFrame({"row": rows, "other": originals(manifest)}).drop_nulls()]
    for key in _shared_keys(manifest, content and len(manifest) <= MAX_COMPARED):
        keyed = pl.DataFrame({"row": rows, "key": key}).drop_nulls()
        pairs.append(keyed.select("row", other=pl.col("row").first().over("key")))
    row, other = pl.concat(pairs).to_numpy().T
    graph = coo_array((np.ones(len(row), bool), (row, other)), (len(rows), len(rows)))
    return pl.Series("group", connected_components(graph, directed=False)[1])


def originals(manifest: pl.DataFrame) -> pl.Series:
    """The row of each clip's `original`: the clip with that id, or else the one other path that ends so."""
    table = pl.DataFrame(
        {name: _normal(tables.optional(manifest, name)) for name in ("id", "path", "original")}
    ).with_row_index("row")
    wanted = table.select("row", name="original").drop_nulls()
    found = [wanted.join(table.select(name="id", other="row").unique("name", keep="first"), "name")]
    wanted = wanted.join(found[0], "row", "anti")
    files = table.unique("path", keep="first")
    for depth in (wanted["name"].str.count_matches("/") + 1).unique():
        ends = files.select(name=pl.col("path").str.split("/").list.tail(depth).list.join("/"), other="row")
        # The clip itself may be one of two that end alike, as fake/7.mp4 is for 7.mp4.
        matches = wanted.join(ends.filter(pl.len().over("name") <= 2), "name")
        found.append(matches.filter(pl.col("row") != pl.col("other")).filter(pl.col("row").is_unique()))
    rows = table.select("row").join(pl.concat(found), "row", "left", maintain_order="left")
    return rows["other"].cast(pl.Int64)


def unknown_originals(manifest: pl.DataFrame) -> pl.DataFrame:
    """`id` and `original` of the clips whose original is none of the manifest's."""
    return manifest.select("id", "original").filter(originals(manifest).is_null()).drop_nulls()


def parted(manifest: pl.DataFrame) -> pl.DataFrame:
    """The linked groups that lie in several splits: their `splits`, and in `ids` a clip from each."""
    firsts = manifest.select("id", "split", groups(manifest)).unique(
        ["group", "split"], keep="first", maintain_order=True
    )
    found = firsts.group_by("group", maintain_order=True).agg(ids="id", splits="split")
    return found.filter(pl.col("splits").list.len() > 1).drop("group")


def namesakes(manifest: pl.DataFrame) -> pl.Series:
    """The name that real/7.mp4 and fake/7.mov share; null outside such folders."""
    names, folder = _normal(manifest["id"]), r"(^|/)(real|fake)/"
    shared = names.str.replace(folder, "${1}").str.replace(r"\.\w+$", "")
    return shared.set(~names.str.contains(folder), None)


def copies(manifest: pl.DataFrame, content: bool = True) -> pl.Series:
    """A key that is equal for one file under two names, and with `content` for two files that are alike."""
    paths = tables.optional(manifest, "path")
    if not content:
        return _normal(paths)
    sizes = pl.Series([info.size or None for info in storage.infos(paths.to_list())], dtype=pl.Int64)
    rows = (sizes.is_duplicated() & sizes.is_not_null()).arg_true()
    with ThreadPoolExecutor(1 if storage.is_local(paths[0]) else 32) as pool:
        prints = pl.Series(pool.map(_fingerprint, paths[rows]), dtype=pl.String)
    return paths.clear(len(paths)).scatter(rows, prints).fill_null(_normal(paths))


def _shared_keys(manifest: pl.DataFrame, content: bool) -> Iterator[pl.Series]:
    yield tables.optional(manifest, "identity").str.strip_chars().str.to_lowercase().str.normalize("NFC")
    yield _normal(tables.optional(manifest, "original"))  # two edits of a clip that is not listed
    yield namesakes(manifest)
    yield copies(manifest, content)


def _normal(names: pl.Series) -> pl.Series:
    """One spelling of a file's name, whichever system wrote it."""
    names = names.cast(pl.String).str.to_lowercase().str.normalize("NFC").str.strip_prefix("file://")
    names = names.str.replace_all(r"[\\/]+(\.[\\/]+)*", "/").str.strip_prefix("./")
    while not (shorter := names.str.replace(r"(^|/)[^/.][^/]*/\.\./", "${1}")).equals(names):
        names = shorter
    return names


def _fingerprint(uri: str) -> str | None:
    """Of a file's size, start, middle and end, so that a long video costs no more than a short one."""
    try:
        with storage.open_input(uri) as file:
            size = file.size()
            starts = (0, size // 2, max(size - SAMPLE_BYTES, 0))
            parts = [file.read_at(min(SAMPLE_BYTES, size - start), start) for start in starts]
    except OSError:  # the decoder will name the cause
        return None
    return f"{size}:{hashlib.sha256(b''.join(parts)).hexdigest()}"
