"""FakeAVCeleb 1.2 (Khalid, Tariq, Kim and Woo, 2021), in the categories of Feng, Chen and Owens (2023)."""

from dataclasses import dataclass

import polars as pl

from avforensics import tables
from avforensics.datasets.manifest import conform, file_names, find_file, paths_under

COLUMNS = ("source", "method", "type", "filename", "path", tables.UNNAMED)
MODALITIES = {
    "realvideo_realaudio": "real",
    "realvideo_fakeaudio": "audio",
    "fakevideo_realaudio": "video",
    "fakevideo_fakeaudio": "both",
}
CATEGORIES = {
    "real real": "real",
    "audio rtvc": "RVFA",
    "video wav2lip": "FVRA-WL",
    "both wav2lip": "FVFA-WL",
    "both faceswap-wav2lip": "FVFA-FS",
    "both fsgan-wav2lip": "FVFA-GAN",
    "video faceswap": "FVRA-FS",
    "video fsgan": "FVRA-GAN",
}
FACE_SWAPS = ("FVRA-FS", "FVRA-GAN")
FAKE_VIDEO = ("FVRA-WL", "FVFA-WL", "FVFA-FS", "FVFA-GAN")
AVERAGES = {"AVG-FV": FAKE_VIDEO, "AVG-ALL": ("RVFA", *FAKE_VIDEO)}


@dataclass(frozen=True)
class FakeAvCeleb:
    root: str
    face_swaps: bool = True  # plain face swaps are in no average; false leaves them out altogether

    def manifest(self) -> pl.DataFrame:
        uri = find_file(str(self.root), "meta_data.csv")
        records = tables.read(uri, COLUMNS)
        with tables.reading(uri):
            table = from_records(records, str(self.root))
        return table if self.face_swaps else table.filter(~pl.col("category").is_in(FACE_SWAPS))


def from_records(records: pl.DataFrame, root: str) -> pl.DataFrame:
    if "filename" not in records.columns and {"path", tables.UNNAMED} <= set(records.columns):
        # Some copies' header is one name short.
        records = records.rename({"path": "filename", tables.UNNAMED: "path"})
    tables.require(records, "source", "method", "type", "filename", "path")
    modality = tables.choices(records["type"], MODALITIES, pl.String)
    category = (modality + " " + records["method"].str.to_lowercase()).replace_strict(
        CATEGORIES, default=None
    )
    tables.refuse(records["method"], category.is_null(), "one of FakeAVCeleb's methods for the row's type")
    # The folder starts with the set's own name, which differs between copies.
    folder = file_names(records["path"]).str.replace(r"(?i)^.*?((Real|Fake)Video-)", "${1}")
    names = folder.str.strip_suffix("/") + "/" + records["filename"]
    table = pl.DataFrame(
        {
            "id": names,
            "path": paths_under(root, names),
            "modality": modality,
            "category": category,
            "identity": records["source"],
        }
    )
    # 22 files are listed both as faceswap-wav2lip and as wav2lip; the former says more.
    swapped = table.filter(category="FVFA-FS")["id"].implode()
    return conform(table.filter(~((pl.col("category") == "FVFA-WL") & pl.col("id").is_in(swapped))))
