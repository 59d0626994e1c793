import random
from types import SimpleNamespace

import polars as pl
import pytest

from avforensics import audit
from avforensics.datasets.folder import Folder
from avforensics.datasets.manifest import conform, load

SPELLINGS = ["{}", "./{}", ".\\{}", "other/../{}", "{root}/{}"]


def linked_clips(rng, root):
    """A table of clips with files, and the pairs of rows that must share a split."""
    rows, pairs = [], []
    for i in range(60):
        row = {"id": f"real/{i}.mp4", "identity": None, "original": None, "content": f"{i:03d}"}
        kind = rng.choice(["identity", "original", "namesake", "copy", "twice", *[None] * 4]) if i else None
        other = rows[j := rng.randrange(i)] if kind else {}
        if kind == "identity":
            row["identity"] = (other.update(identity=other["identity"] or f"p{j}") or other)[
                "identity"
            ].upper()
        elif kind == "original":
            name = other["id"].replace("/", rng.choice("/\\"))
            row["original"] = rng.choice(SPELLINGS).format(name, root=root)
            row["original"] = other["id"] if other["path"] != f"{root}/{other['id']}" else row["original"]
        elif kind == "namesake":
            row["id"] = f"Fake/{other['id'][5:].partition('.')[0]}.v{i}"
        elif kind in ("copy", "twice"):
            row["content"] = other["content"]
        row["path"] = other["path"] if kind == "twice" else f"{root}/{row['id']}"
        (file := root / row["path"]).parent.mkdir(exist_ok=True)
        file.write_text(row["content"])
        rows.append(row)
        pairs += [(i, j)] if kind else []
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.String)), pairs


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("given", [None, "train"])
def test_no_made_split_parts_two_linked_clips(tmp_path, seed, given):
    table, pairs = linked_clips(random.Random(seed), tmp_path)
    table = table.with_columns(split=pl.lit(given, pl.String))
    split = load(SimpleNamespace(manifest=lambda: table), split_seed=seed)["split"]
    assert split.n_unique() > 1 and all(split[i] == split[j] for i, j in pairs)
    assert load(SimpleNamespace(manifest=table.reverse), split_seed=seed)["split"].reverse().equals(split)


def test_a_folders_namesakes_share_a_split(tmp_path):
    for label in ("real", "fake"):
        (tmp_path / label).mkdir()
        for i in range(20):
            (tmp_path / label / f"{i}.mp4").write_text(f"{label} {i}")
    split = load(Folder(str(tmp_path)))["split"]
    assert split[:20].equals(split[20:]) and split.n_unique() == 3


def test_audit_finds_every_kind_of_link_across_given_splits(tmp_path):
    rows = [
        ("real/1.mp4", "train", None), ("edit.mp4", "test", ".\\real\\1.mp4"),
        ("real/2.mp4", "train", None), ("fake/2.mp4", "test", None),
        ("a.mp4", "train", None), ("a copy.mp4", "test", "gone.mp4"),
    ]  # fmt: skip
    table = pl.DataFrame(rows, ["id", "split", "original"], orient="row")
    for name in ("a.mp4", "a copy.mp4"):
        (tmp_path / name).write_text("the same")
    manifest = conform(table.with_columns(path=f"{tmp_path}/" + pl.col("id")))
    found = audit.summarise(manifest, pl.DataFrame({"id": table["id"], **dict.fromkeys(audit.MEASUREMENTS)}))
    assert [group["ids"] for group in found["linked_across_splits"]] == table["id"].reshape((3, 2)).to_list()
    assert [row["id"] for row in found["split_from_original"]] == ["edit.mp4"]
    assert found["copies"] == [{"ids": ["a.mp4", "a copy.mp4"], "splits": ["train", "test"]}]
    assert found["unknown_originals"] == [{"id": "a copy.mp4", "original": "gone.mp4"}]


def test_an_original_that_names_no_clip_is_reported(capsys):
    load(SimpleNamespace(manifest=lambda: pl.DataFrame({"path": ["a", "b"], "original": [None, "gone.mp4"]})))
    assert "gone.mp4" in capsys.readouterr().err
