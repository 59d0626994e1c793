"""Videos with no metadata: a plain folder, or the paths given to `predict`."""

from dataclasses import dataclass

import polars as pl

from avforensics import storage, tables
from avforensics.datasets.manifest import SPLIT_NAMES, conform, file_names, one_line, paths_under
from avforensics.errors import InputError

VIDEO_SUFFIXES = "mp4 m4v mov mkv webm avi mpg mpeg mts m2ts ts flv wmv ogv 3gp mxf".split()  # noqa: SIM905
VIDEO_SUFFIX = rf"\.(?i:{'|'.join(VIDEO_SUFFIXES)})"
BY_FOLDER = "folder"


@dataclass(frozen=True)
class Folder:
    """Subfolders named real or fake give labels, and those named train, dev (or val) and test, splits."""

    root: str
    label: str | None = None  # real or fake: the label of every clip
    # A regular expression whose first group finds the speaker in a clip's name; `folder`: a folder each.
    identity: str | None = None

    def manifest(self) -> pl.DataFrame:
        table, name = list_videos(str(self.root)), pl.col("id")
        with tables.reading(str(self.root)):
            table = table.with_columns(
                label=pl.lit(self.label) if self.label is not None else _folder_named("real|fake"),
                split=_folder_named("|".join(SPLIT_NAMES)),
            )
            if self.identity == BY_FOLDER:
                rest = name.str.replace(rf"(?i)^((real|fake|{'|'.join(SPLIT_NAMES)})/)+", "")
                table = table.with_columns(identity=rest.str.extract("^([^/]+)/"))
            elif self.identity is not None:
                table = table.with_columns(identity=name.str.extract(self.identity))
                tables.refuse(table["id"], table["identity"].is_null(), f"a match for {self.identity}")
            if table["split"].has_nulls() and table["split"].is_not_null().any():
                tables.refuse(table["id"], table["split"].is_null(), "a split folder, as other clips have")
            return conform(table)


def list_videos(root: str) -> pl.DataFrame:
    """`id` and `path` of the videos under a folder. Hidden files, such as macOS's `._` twins, are not."""
    if not storage.is_dir(root):
        raise InputError(f"{root}: no such folder")
    names = pl.Series("id", storage.list_files(root), pl.String)
    is_video = names.str.contains(f"{VIDEO_SUFFIX}$") & ~names.str.contains(r"(^|/)\.")
    if not is_video.any():
        raise InputError(f"{root}: holds no videos ({', '.join(VIDEO_SUFFIXES)})")
    names = names.filter(is_video)
    return pl.DataFrame([one_line(names), paths_under(root, names)])


def find_videos(paths: list[str]) -> pl.DataFrame:
    """`id` and `path` of each video: named relative to the folder given, or by base name if given itself."""
    if not paths:
        raise InputError("no videos or folders given")
    found = []
    for path in map(storage.absolute, paths):
        if (spelled := storage.spelled_out(path)) != path or storage.info(path).is_file:
            name = pl.Series([storage.resolve(spelled)[1].rpartition("/")[2]])
            found.append(pl.DataFrame({"id": one_line(name), "path": [spelled]}))
        elif storage.is_dir(path):
            found.append(list_videos(path))
        else:
            raise InputError(f"{path}: no such file or folder")
    videos = pl.concat(found).unique(maintain_order=True)
    clashes = videos.filter(pl.col("id").is_duplicated()).sort("id", maintain_order=True)
    if clashes.height:
        first, second = clashes["path"].head(2)
        raise InputError(
            f"{first} and {second} would both be named {clashes['id'][0]}; give a folder above both"
        )
    return videos


def listed_videos(uri: str, paths: list[str]) -> pl.DataFrame:
    """`id` and `path` of the names in a list, which may have a title, quotes and further columns."""
    if len(paths) != 1 or not storage.is_dir(folder := storage.absolute(paths[0])):
        raise InputError("--list needs exactly one PATH: the folder that its names are relative to")
    lines = tables.read_lines(storage.absolute(uri))
    lines = lines.filter(~lines.str.contains(r"^[;,\s]*$"))
    cells = lines.str.extract(rf'^"?(.*?{VIDEO_SUFFIX})"?\s*(?:[;,\t].*)?$')
    if cells.null_count() == len(cells):
        raise InputError(f"{uri} lists no video ({', '.join(VIDEO_SUFFIXES)})")
    names = cells.fill_null(lines).slice(cells.is_not_null().arg_max() or 0).unique(maintain_order=True)
    return pl.DataFrame({"id": names, "path": paths_under(folder, file_names(names))})


def _folder_named(words: str) -> pl.Expr:
    return pl.col("id").str.extract(rf"(?i)(?:^|/)({words})/")
