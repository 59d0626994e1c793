"""Corpora of real speech: LRS2, LRS3 (Afouras et al., 2018) and VoxCeleb2 (Chung et al., 2018)."""

from dataclasses import dataclass

import polars as pl

from avforensics import storage, tables
from avforensics.datasets import metadata
from avforensics.datasets.folder import list_videos
from avforensics.datasets.manifest import conform, file_names, find_file, paths_under
from avforensics.errors import InputError


@dataclass(frozen=True)
class Lrs2:
    """Speakers are not named, so a clip's programme stands in for its identity."""

    root: str  # holds the lists, and mvlrs_v1 or its two folders
    pretrain: bool = True  # train on the pretrain part too, if it is there

    def manifest(self) -> pl.DataFrame:
        root = str(self.root)
        videos = inner if storage.is_dir(inner := storage.join(root, "mvlrs_v1")) else root
        lists = videos if storage.exists(storage.join(videos, "train.txt")) else root
        find_file(lists, "train.txt", "val.txt", "test.txt", "pretrain.txt")
        parts = [("train", "main", "train"), ("val", "main", "dev"), ("test", "main", "test")]
        if self.pretrain and storage.is_dir(storage.join(videos, "pretrain")):
            parts.append(("pretrain", "pretrain", "train"))
        found = [pl.DataFrame(schema={"id": pl.String, "split": pl.String})]
        for name, folder, split in parts:
            if storage.exists(uri := storage.join(lists, f"{name}.txt")):
                stems = file_names(tables.read_lines(uri).str.extract(r"^(\S+)"))
                found.append((f"{folder}/" + stems + ".mp4").to_frame("id").with_columns(split=pl.lit(split)))
        return _real(pl.concat(found), videos, r"^[^/]+/([^/]+)/")


@dataclass(frozen=True)
class Lrs3:
    """A clip's talk stands in for its identity."""

    root: str
    pretrain: bool = True

    def manifest(self) -> pl.DataFrame:
        parts = {"trainval": "train", "test": "test"} | ({"pretrain": "train"} if self.pretrain else {})
        return _real(_walk(str(self.root), parts), str(self.root), r"([^/]+)/[^/]+$")


@dataclass(frozen=True)
class VoxCeleb2:
    """Its `dev` part is its training set."""

    root: str
    exclude: str | None = None  # a forgery corpus's metadata file: its speakers are left out

    def manifest(self) -> pl.DataFrame:
        root = str(self.root)
        parts = {"dev": "train", "test": "test"}
        if not storage.is_dir(storage.join(root, "test", "mp4")):
            parts["mp4"] = "test"  # where the test archive unpacks
        table = _real(_walk(root, parts), root, r"([^/]+)/[^/]+/[^/]+$")
        if self.exclude is None:
            return table
        speakers = metadata.read(str(self.exclude))["identity"].drop_nulls()
        if speakers.is_empty():
            raise InputError(f"{self.exclude}: names no speakers, so none can be left out")
        return table.filter(~pl.col("identity").is_in(speakers.implode()))


def _walk(root: str, splits: dict[str, str]) -> pl.DataFrame:
    """`id` and `split` of the videos in those of these subfolders that were downloaded."""
    find_file(root, *splits)
    return pl.concat(
        list_videos(folder).select(id=f"{name}/" + pl.col("id"), split=pl.lit(split))
        for name, split in splits.items()
        if storage.is_dir(folder := storage.join(root, name))
    )


def _real(table: pl.DataFrame, root: str, identity: str) -> pl.DataFrame:
    names = table["id"]
    with tables.reading(root):
        return conform(
            table.with_columns(paths_under(root, names), identity=names.str.extract(identity), label=0)
        )
