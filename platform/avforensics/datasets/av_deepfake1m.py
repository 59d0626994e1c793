"""AV-Deepfake1M (Cai et al., 2024) and AV-Deepfake1M++ (Cai et al., 2025)."""

from dataclasses import dataclass

import polars as pl

from avforensics import storage, tables
from avforensics.datasets.manifest import conform, file_names, find_file, paths_under
from avforensics.errors import InputError

COLUMNS = ("file", "split", "original", "modify_type", "video_frames", "audio_frames")
SEGMENTS = "fake_segments"
UNLABELLED = ("test", "testA", "testB")
# A folder a speaker, but among the silent videos a folder a clip, such as subject_17_0msdhgqohe_vid_0_3.
SPEAKER = r"^(?:(?:vox_celeb_2|lrs3|silent_videos)/)?(subject_\d+|[^/]+)[^/]*/"


@dataclass(frozen=True)
class AvDeepfake1M:
    """Reads whichever of the train, val and test parts were downloaded."""

    root: str
    test: str = "test"  # test, testA or testB, which have no labels; or val, and dev is cut out of train

    def manifest(self) -> pl.DataFrame:
        if self.test not in (*UNLABELLED, "val"):
            raise InputError(f"data.test must be test, testA, testB or val, not '{self.test}'")
        lists = {"train": "train_metadata.json", "val": "val_metadata.json"}
        lists.setdefault(self.test, f"{self.test}_files.txt")
        root = str(self.root)
        find_file(root, *lists.values())
        uris = {part: storage.join(root, name) for part, name in lists.items()}
        if not storage.exists(uris[self.test]):
            self._refuse_other_test_part()
        table = pl.concat(self._part(part, uri) for part, uri in uris.items() if storage.exists(uri))
        # A name is unique only within its part. The held-out one keeps it, since submissions use it.
        held_out = table.filter(pl.col("split") != "train")["id"].implode()
        clashes = (pl.col("split") == "train") & pl.col("id").is_in(held_out)
        return table.with_columns(id=pl.when(clashes).then("train/" + pl.col("id")).otherwise("id"))

    def _refuse_other_test_part(self) -> None:
        for part in UNLABELLED:
            if storage.exists(storage.join(str(self.root), f"{part}_files.txt")):
                raise InputError(
                    f"{self.root}: has {part}_files.txt but no {self.test} part; set data.test={part}"
                )

    def _part(self, part: str, uri: str) -> pl.DataFrame:
        labelled = part not in UNLABELLED
        records = (
            tables.read(uri, COLUMNS, [SEGMENTS]) if labelled else tables.read_lines(uri).to_frame("file")
        )
        folder = storage.join(str(self.root), part)
        if storage.is_dir(inner := storage.join(folder, part)):
            folder = inner  # the archive was unpacked into a folder of its own name
        with tables.reading(uri):
            return from_records(
                records.with_columns(split=pl.lit("test" if part == self.test else part)), folder
            )


def from_records(records: pl.DataFrame, folder: str) -> pl.DataFrame:
    tables.require(records, "file")
    names = file_names(records["file"])
    segments = tables.optional(records, SEGMENTS, tables.NESTED)
    # As in the official evaluator, a clip with no forged segment is real whatever its type says.
    modality = tables.optional(records, "modify_type").set(
        (segments.list.len() == 0).fill_null(False), "real"
    )
    table = {
        "id": names,
        "path": paths_under(folder, names),
        "split": tables.optional(records, "split"),
        "segments": segments,
        "modality": modality,
        "identity": names.str.extract(SPEAKER),
        "original": file_names(tables.optional(records, "original")),
        "declared_frames": tables.optional(records, "video_frames"),
        "declared_samples": tables.optional(records, "audio_frames"),
    }
    return conform(pl.DataFrame(table))
